#include "tests/native/reference.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <stdexcept>
#include <xtensor/generators/xbuilder.hpp>
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/views/xview.hpp>

namespace tt_tensor::reference {
namespace {

using std::uint32_t;
using Group = std::array<float, group_size>;
using Order = xt::xtensor<size_t, 6>;

void check(TileFormat format) {
  const bool sized =
      std::has_single_bit(format.height) && format.height <= 32 && (format.width == 16 || format.width == 32);
  const bool plain =
      format.code_bits == 0 && (format.element == Element::Float32 || format.element == Element::BFloat16);
  if (!sized || !(plain || format.code_bits == 4 || format.code_bits == 8)) {
    throw std::invalid_argument("the reference knows no such tile");
  }
}

// For each stored value in turn, its position in the padded matrix.
Order stored_order(size_t down, size_t across, TileFormat format) {
  const size_t face_rows = std::min(format.height, face_height);
  Order positions = Order::from_shape({down, format.height / face_rows, face_rows, across, format.width / 16, 16});
  std::iota(positions.begin(), positions.end(), 0);
  return xt::transpose(positions, {0, 3, 1, 4, 2, 5});
}

uint32_t exponent_of(float value) { return std::bit_cast<uint32_t>(value) >> 23 & 255; }

uint32_t nearest_even(double value) { return uint32_t(std::nearbyint(value)); }

uint32_t plain_bits(float value, Element element) {
  if (element == Element::Float32) return std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 : nearest_even(std::bit_cast<uint32_t>(value) / 65536.0);
}

uint32_t code_of(float value, uint32_t shared, int width) {
  const uint32_t exponent = exponent_of(value);
  const double significand = exponent == 0 ? 0 : std::bit_cast<uint32_t>(value) % (1 << 23) + (1 << 23);
  const double aligned = std::floor(std::ldexp(significand, int(exponent) - int(shared)));
  const uint32_t magnitude = std::min(nearest_even(std::ldexp(aligned, width - 24)), (1u << width) - 1);
  return magnitude != 0 && std::signbit(value) ? magnitude + (1 << width) : magnitude;
}

// What a chip's packer keeps of a value before it looks at the neighbours.
float before_sharing(float value, Element element, Rounding rounding) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) / 65536 / 0x8000;
  uint32_t magnitude = std::bit_cast<uint32_t>(value) / 65536 % 0x8000;
  if (element == Element::BFloat16 && exponent_of(value) == 0) magnitude = 0;
  if (rounding == Rounding::Twice) magnitude = std::min(magnitude + magnitude % 2, 0x7FFEu);
  return std::bit_cast<float>((sign * 0x8000 + magnitude) * 65536);
}

uint32_t chip_code_of(float value, uint32_t shared, int width) {
  const uint32_t exponent = exponent_of(value);
  const double significand = exponent == 0 ? 0 : std::bit_cast<uint32_t>(value) % (1 << 23) + (1 << 23);
  const double seven_bits = std::min(std::round(std::ldexp(significand, int(exponent) - int(shared) - 17)), 127.0);
  const auto magnitude = uint32_t(std::ldexp(seven_bits, width - 7));
  return magnitude != 0 && std::signbit(value) ? magnitude + (1 << width) : magnitude;
}

// A float with `bits` of mantissa, whose exponents end where a float32's do.
double with_mantissa(double value, int bits, Narrowing narrowing) {
  const int step = std::max(value == 0 ? 0 : std::ilogb(value), -126) - bits;
  const double steps = std::ldexp(value, -step);
  return std::ldexp(narrowing == Narrowing::Away ? std::round(steps) : std::trunc(steps), step);
}

uint32_t bits_of_code(uint32_t code, int exponent, int width) {
  const uint32_t sign = code >> width << 31;
  uint32_t magnitude = code % (1 << width);
  if (magnitude == 0) return sign;
  for (; magnitude < 1u << (width - 1); magnitude *= 2) --exponent;
  return exponent < 0 ? 0 : sign | uint32_t(exponent) << 23 | (magnitude << (24 - width)) % (1 << 23);
}

// The squared error of a group under the exponent `shared`, against its values cut to a multiple of `grain`.
double squared_error(const Group& values, const Group& packed, uint32_t shared, int width, double grain) {
  double sum = 0;
  for (size_t i = 0; i < group_size; ++i) {
    const double back = std::bit_cast<float>(bits_of_code(code_of(packed[i], shared, width), int(shared), width));
    sum += std::pow(back / grain - std::trunc(values[i] / grain), 2);
  }
  return sum;
}

// The group, or else the group clipped to just below its highest power of two, whichever packs better.
Group searched(const Group& values, int width) {
  const uint32_t shared = exponent_of(std::ranges::max(values, {}, exponent_of));
  if (shared < lowest_searched_exponent || shared == 255) return values;
  const float limit = std::nextafter(std::ldexp(1.0f, int(shared) - 127), 0.0f);
  Group clipped = values;
  for (float& value : clipped) value = std::clamp(value, -limit, limit);
  const double grain = std::ldexp(1.0, int(shared) - 126 - width) / 512;
  const bool better =
      squared_error(values, clipped, shared - 1, width, grain) < squared_error(values, values, shared, width, grain);
  return better ? clipped : values;
}

// Where the n-th stored value is, counted in bits, and where its group's exponent is, in bytes.
struct Place {
  size_t bit, bits, exponent;
};

Place place_of(size_t n, TileFormat format) {
  const size_t area = format.height * format.width, tile = n / area * format.bytes();
  const size_t bits = format.group_bytes() * 8 / group_size;
  return {(tile + format.exponent_bytes()) * 8 + n % area * bits, bits, tile + n % area / group_size};
}

}  // namespace

Bytes encode(const Matrix& values, TileFormat format, float pad, Rounding rounding) {
  check(format);
  const size_t down = (values.shape(0) + format.height - 1) / format.height;
  const size_t across = (values.shape(1) + format.width - 1) / format.width;
  Matrix padded({down * format.height, across * format.width}, pad);
  xt::view(padded, xt::range(0, values.shape(0)), xt::range(0, values.shape(1))) = values;

  const Order order = stored_order(down, across, format);
  for (size_t n = 0; format.code_bits && rounding == Rounding::Search && n < order.size(); n += group_size) {
    float* const first = &padded.flat(order.flat(n));
    Group group;
    std::copy_n(first, group_size, group.begin());
    std::ranges::copy(searched(group, int(format.code_bits) - 1), first);
  }
  const bool as_chip = format.code_bits && (rounding == Rounding::Once || rounding == Rounding::Twice);
  if (as_chip) {
    for (float& value : padded) value = before_sharing(value, format.element, rounding);
  }
  const auto code = as_chip ? chip_code_of : code_of;
  Bytes stored = xt::zeros<Byte>({down * across * format.bytes()});
  for (size_t n = 0; format.code_bits && n < order.size(); ++n) {
    Byte& shared = stored(place_of(n, format).exponent);
    shared = std::max(shared, Byte(exponent_of(padded.flat(order.flat(n)))));
  }
  for (size_t n = 0; n < order.size(); ++n) {
    const float value = padded.flat(order.flat(n));
    const auto [bit, bits, exponent] = place_of(n, format);
    const uint32_t word =
        format.code_bits ? code(value, stored(exponent), int(bits) - 1) : plain_bits(value, format.element);
    for (size_t i = 0; i < bits; i += 4) stored((bit + i) / 8) |= (word >> i & 15) << (bit + i) % 8;
  }
  return stored;
}

double narrow(double value, Element from, Element to, Narrowing narrowing) {
  const float top = from == Element::UInt32 && value >= 0x1p31 ? 0x1p31f : 0;
  const float single = top ? float(value - top) + top : float(value);
  if (to == Element::BFloat16) return with_mantissa(single, 7, narrowing);
  if (to == Element::UInt16) {
    return std::clamp(narrowing == Narrowing::Away ? std::round(single) : std::trunc(single), 0.0f, 65535.0f);
  }
  const double cut = with_mantissa(with_mantissa(single, 10, narrowing), 3, Narrowing::Truncate);
  return std::abs(cut) < 0x1p-6 ? 0 : cut;
}

Matrix decode(const Bytes& stored, TileFormat format, size_t tiles_across) {
  check(format);
  const size_t tiles = stored.size() / format.bytes();
  if (stored.size() % format.bytes() || tiles_across == 0 || tiles_across > tiles || tiles % tiles_across) {
    throw std::invalid_argument("the bytes are no whole rows of tiles");
  }
  const Order order = stored_order(tiles / tiles_across, tiles_across, format);
  Matrix padded = Matrix::from_shape({tiles / tiles_across * format.height, tiles_across * format.width});
  for (size_t n = 0; n < order.size(); ++n) {
    const auto [bit, bits, exponent] = place_of(n, format);
    uint32_t word = 0;
    for (size_t i = 0; i < bits; i += 4) word |= uint32_t(stored((bit + i) / 8) >> (bit + i) % 8 & 15) << i;
    padded.flat(order.flat(n)) = std::bit_cast<float>(
        format.code_bits ? bits_of_code(word, stored(exponent), int(bits) - 1) : word << (32 - bits));
  }
  return padded;
}

}  // namespace tt_tensor::reference
