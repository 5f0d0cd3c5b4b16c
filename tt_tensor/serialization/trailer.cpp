#include "tt_tensor/serialization/trailer.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "tt_tensor/native/messages.hpp"

namespace tt_tensor {
namespace {

static_assert(std::endian::native == std::endian::little, "a file's numbers are copied as they lie");

using Magic = std::array<char, 8>;
using Checksum = std::array<std::byte, 16>;
using Seal = std::array<std::byte, 8>;

constexpr Magic trailer_magic{'T', 'T', 'C', 'A', 'C', 'H', 'E', '\n'};
constexpr std::uint32_t latest_trailer = 2;  // it adds the axes, and a trailer with none is written as version 1
constexpr std::int8_t replicas_axis = -1;
constexpr size_t provenance_texts = 3;

struct TrailerHead {
  Magic magic;
  std::uint32_t version;
  Checksum checksum;
};

struct TrailerFoot {
  std::uint64_t body_size;
  Seal seal;  // the checksum of the trailer up to here
  Magic magic;
};

constexpr size_t unsealed_size = sizeof(Seal) + sizeof(Magic);

Checksum checksum_of(const std::vector<Bytes>& body) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (const Bytes part : body) XXH3_128bits_update(&state, part.data(), part.size());
  XXH128_canonical_t digest;
  XXH128_canonicalFromHash(&digest, XXH3_128bits_digest(&state));
  return std::bit_cast<Checksum>(digest);
}

Seal seal_of(Bytes sealed) {
  XXH64_canonical_t digest;
  XXH64_canonicalFromHash(&digest, XXH3_64bits(sealed.data(), sealed.size()));
  return std::bit_cast<Seal>(digest);
}

template <class Field>
void append(std::vector<std::byte>& bytes, const Field& field) {
  bytes.resize(bytes.size() + sizeof field);
  std::memcpy(bytes.data() + bytes.size() - sizeof field, &field, sizeof field);
}

template <class Field>
Field field_at(Bytes bytes) {
  Field field;
  std::memcpy(&field, bytes.data(), sizeof field);
  return field;
}

// Takes a length, and then as many bytes, off the front of `rest`.
Bytes take_counted(Bytes& rest, const char* otherwise) {
  using Length = std::uint32_t;
  if (rest.size() < sizeof(Length) || field_at<Length>(rest) > rest.size() - sizeof(Length))
    throw FormatError(otherwise);
  const Bytes taken = rest.subspan(sizeof(Length), field_at<Length>(rest));
  rest = rest.subspan(sizeof(Length) + taken.size());
  return taken;
}

// No axes can be right if one of them is below `replicas_axis`.
Placements take_axes(Bytes& rest) {
  Placements axes;
  for (const std::byte code : take_counted(rest, "the trailer's axes are cut short")) {
    const auto dim = std::int8_t(code);
    if (dim < replicas_axis) return {};
    axes.push_back(dim == replicas_axis ? replicate : dim);
  }
  return axes;
}

void check_provenance(Bytes rest) {
  constexpr auto malformed = "the trailer's provenance is not three texts";
  if (rest.empty()) return;
  for (size_t text = 0; text < provenance_texts; ++text) take_counted(rest, malformed);
  if (!rest.empty()) throw FormatError(malformed);
}

bool looks_like_trailer(Bytes tail) {
  const size_t compared = std::min(tail.size(), sizeof(Magic));
  return std::memcmp(tail.data(), trailer_magic.data(), compared) == 0 ||
         (compared == sizeof(Magic) && field_at<Magic>(tail.last(compared)) == trailer_magic);
}

bool is_sealed(Bytes tail) {
  if (tail.size() < sizeof(TrailerHead) + sizeof(TrailerFoot) || tail.size() > max_trailer_size) return false;
  const auto foot = field_at<TrailerFoot>(tail.last(sizeof(TrailerFoot)));
  return foot.magic == trailer_magic && foot.seal == seal_of(tail.first(tail.size() - unsealed_size));
}

}  // namespace

std::vector<std::byte> encode_trailer(const std::vector<Bytes>& body, const std::optional<Placements>& axes) {
  std::vector<std::byte> trailer;
  append(trailer, TrailerHead{trailer_magic, axes ? latest_trailer : 1, checksum_of(body)});
  if (axes) {
    append(trailer, std::uint32_t(axes->size()));
    for (const Placement dim : *axes) append(trailer, std::int8_t(dim.value_or(replicas_axis)));
  }
  std::uint64_t body_size = 0;
  for (const Bytes part : body) body_size += part.size();
  append(trailer, body_size);
  append(trailer, seal_of(trailer));
  append(trailer, trailer_magic);
  return trailer;
}

std::optional<Placements> check_trailer(Bytes body, Bytes tail) {
  if (tail.empty()) return std::nullopt;
  if (!looks_like_trailer(tail)) refuse_stray_bytes(tail.size());
  if (!is_sealed(tail)) throw FormatError(words("the trailer at byte ", body.size(), " is cut short or damaged"));
  const auto head = field_at<TrailerHead>(tail);
  if (head.magic != trailer_magic || field_at<TrailerFoot>(tail.last(sizeof(TrailerFoot))).body_size != body.size()) {
    throw FormatError(words("the trailer at byte ", body.size(), " belongs to another file"));
  }
  if (head.version < 1 || head.version > latest_trailer) {
    throw FormatError(words("the trailer has version ", head.version, ", and this tt_tensor reads up to ",
                            latest_trailer, "; upgrade it"));
  }
  Bytes rest = tail.subspan(sizeof(TrailerHead), tail.size() - sizeof(TrailerHead) - sizeof(TrailerFoot));
  std::optional<Placements> axes;
  if (head.version > 1) axes = take_axes(rest);
  check_provenance(rest);
  if (head.checksum != checksum_of({body})) {
    throw FormatError("it is damaged: its bytes do not match the checksum in its trailer");
  }
  return axes;
}

void refuse_stray_bytes(size_t count) {
  throw FormatError(words("it is damaged: ", count, " bytes follow the last shard and are no trailer"));
}

}  // namespace tt_tensor
