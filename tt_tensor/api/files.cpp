#include "tt_tensor/api/files.hpp"

#include <array>
#include <map>

#include "tt_tensor/codec/buffers.hpp"
#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/serialization/disk.hpp"
#include "tt_tensor/serialization/header.hpp"
#include "tt_tensor/serialization/replicas.hpp"
#include "tt_tensor/serialization/trailer.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

void check_name(std::string_view name) {
  if (name.find('\0') != name.npos) throw SpecError("no file's name holds a zero byte");
  if (name.ends_with(".tensorbin")) return;
  std::string message = "the name must end in .tensorbin";
  if (name.ends_with(".bin"))
    message += "; .bin is the format of ttnn 0.62 and older, which is neither read nor written";
  throw FormatError(message);
}

// The trailer's axes, if a reader would not get the tensor's true ones from a header with the topology `written`.
std::optional<Placements> corrected_axes(const HostTensor& tensor, const TensorTopology& written) {
  if (tensor.shards().size() == 1 || written != tensor.topology()) return std::nullopt;  // it claims nothing untrue
  const std::optional<Placements> believed = believable_axes(tensor);
  if (!believed) return tensor.axes();
  for (size_t axis = 0; axis < believed->size(); ++axis) {
    const Placement said = (*believed)[axis];
    if (!tensor.axes() && said) return Placements{};
    if (tensor.axes() && said != (*tensor.axes())[axis] && written.distribution_shape[axis] > 1) return tensor.axes();
  }
  return std::nullopt;
}

void write_file(const std::filesystem::path& path, const HostTensor& tensor, const DumpOptions& options) {
  static constexpr std::array<std::byte, payload_alignment> zeros{};
  const size_t size = tensor.spec().nbytes();
  const size_t stride = round_up(size, payload_alignment);
  Header header{tensor.spec(), tensor.mesh_shape(), loadable_topology(tensor), {}};
  std::vector<Bytes> parts(1);  // the header comes first, once it has the offsets
  std::map<const std::byte*, size_t> offsets;
  for (const MeshCoordinate& device : in_file_order(tensor.topology(), tensor.shards())) {
    const Bytes shard = tensor.bytes(device);
    const auto [placed, is_new] = offsets.try_emplace(shard.data(), offsets.size() * stride);
    header.offsets.emplace_back(device, placed->second);
    if (is_new) parts.insert(parts.end(), {shard, Bytes(zeros).first(stride - size)});
  }
  parts.pop_back();
  const std::vector<std::byte> start = encode_header(header);
  parts.front() = start;

  const std::optional<Placements> axes = corrected_axes(tensor, header.topology);
  if (axes && !options.checksum) {
    throw SpecError(
        "only a trailer can say that the shards do not fit together as their topology says; keep the checksum");
  }
  const auto trailer = options.checksum ? encode_trailer(parts, axes) : std::vector<std::byte>();
  parts.push_back(trailer);
  write_atomically(path, parts);
}

// Returns where the last shard ends.
size_t checked_body_size(const Header& header, size_t start, size_t file_size) {
  const size_t end = start + header.payload_size();
  if (end > file_size) {
    throw FormatError(words("it is cut short: the last shard ends at byte ", end, ", and the file at ", file_size));
  }
  if (file_size - end > max_trailer_size) refuse_stray_bytes(file_size - end);
  return end;
}

HostTensor tensor_in(const Buffer& file) {
  const size_t start = header_size(file.bytes, file.bytes.size());
  const Header header = read_header(file.bytes.first(start));
  const size_t end = checked_body_size(header, start, file.bytes.size());
  const std::optional<Placements> axes = check_trailer(file.bytes.first(end), file.bytes.subspan(end));
  Shards shards;
  for (const auto& [device, offset] : header.offsets) {
    const Buffer shard{file.bytes.subspan(start + offset, header.spec.nbytes()), file.owner};
    if (!shards.emplace(device, shard).second) throw FormatError(words("the header lists two shards at ", device));
  }
  if (axes) return {header.spec, header.mesh_shape, header.topology, std::move(shards), *axes};
  return {header.spec, header.mesh_shape, header.topology, std::move(shards)};
}

Buffer read_start(const InputFile& file, size_t count) {
  const auto block = allocate(count);
  file.read({block.get(), count});
  return {{block.get(), count}, block};
}

// What is plainly no such file is refused before the rest of it is read.
Buffer read_file(const std::filesystem::path& path) {
  const InputFile file(path);
  const size_t start = header_size(read_start(file, std::min(file.size(), header_length_size)).bytes, file.size());
  checked_body_size(read_header(read_start(file, start).bytes), start, file.size());
  return read_start(file, file.size());
}

// A header that describes no valid tensor is the fault of its file, and not of the caller.
template <class Load>
HostTensor blaming_the_file(const Load& load) {
  try {
    return load();
  } catch (const SpecError& error) {
    throw FormatError(words("the header describes no valid tensor (", error.what(), ")"));
  }
}

}  // namespace

void dump_tensor(const std::filesystem::path& path, const HostTensor& tensor, const DumpOptions& options) {
  naming("dump_tensor: " + path.native(), [&] {
    check_name(path.native());
    write_file(path, tensor, options);
  });
}

HostTensor load_tensor(const std::filesystem::path& path) {
  return naming("load_tensor: " + path.native(), [&] {
    check_name(path.native());
    return blaming_the_file([&] { return tensor_in(read_file(path)); });
  });
}

HostTensor load_tensor(std::span<const std::byte> file) {
  return naming("load_tensor", [&] { return blaming_the_file([&] { return tensor_in(Buffer::copy_of(file)); }); });
}

}  // namespace tt_tensor
