// Loads any bytes as a .tensorbin file. Whatever loads must decode, and have a header that can be written and read.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "tt_tensor/api/errors.hpp"
#include "tt_tensor/api/files.hpp"
#include "tt_tensor/api/strided.hpp"
#include "tt_tensor/codec/coding.hpp"
#include "tt_tensor/serialization/header.hpp"
#include "tt_tensor/serialization/replicas.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace {

using namespace tt_tensor;

void decode_all(const HostTensor& tensor) {
  const Shape shape = tensor.global_shape();
  std::vector<double> values(volume(shape));
  const Array array = contiguous(values.data(), shape, Element::Float64);
  to_strided(tensor, {array.data, array.shape, array.strides, array.element});
}

void check(Bytes file) {
  std::optional<HostTensor> tensor;
  try {
    tensor = load_tensor(file);
  } catch (const FormatError&) {
    return;
  }
  decode_all(tensor->shard(tensor->shards().rbegin()->first));
  try {
    decode_all(*tensor);
  } catch (const SpecError&) {
    // It is not certain how its shards fit together.
  }
  const Header header{tensor->spec(), tensor->mesh_shape(), loadable_topology(*tensor), {}};
  const Header again = read_header(encode_header(header));
  if (again.spec != header.spec || again.topology != header.topology) std::abort();
}

// No mutation would ever get past a trailer's seal, so the input is also tried with a seal that fits.
void check_resealed(Bytes file) {
  constexpr std::string_view magic = "TTCACHE\n";
  constexpr size_t foot_size = 16 + magic.size();  // the size of the body, and the seal
  if (file.size() < foot_size || std::memcmp(file.last(magic.size()).data(), magic.data(), magic.size()) != 0) return;
  std::vector<std::byte> copy(file.begin(), file.end());
  std::uint64_t body_size;
  std::memcpy(&body_size, &copy[copy.size() - foot_size], sizeof body_size);
  const size_t seal_at = copy.size() - foot_size + sizeof body_size;
  if (body_size > seal_at) return;
  XXH64_canonical_t seal;
  XXH64_canonicalFromHash(&seal, XXH3_64bits(&copy[body_size], seal_at - body_size));
  std::memcpy(&copy[seal_at], &seal, sizeof seal);
  check(copy);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const Bytes file = std::as_bytes(std::span(data, size));
  check(file);
  check_resealed(file);
  return 0;
}
