// Compares each instruction set with the reference twin, without Python, so that it can run under an emulator.
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>

#include "tests/native/reference.hpp"
#include "tt_tensor/codec/codec.hpp"

namespace {

using namespace tt_tensor;
using reference::Bytes;
using reference::Matrix;
using std::uint32_t;

std::mt19937 random_bits(0);
int passed = 0, failed = 0;

void expect(bool holds, const Kernels& kernels, const char* what, size_t rows, size_t columns, size_t detail) {
  ++(holds ? passed : failed);
  if (!holds) std::printf("%s: %s differs at %zu x %zu (%zu)\n", kernels.name, what, rows, columns, detail);
}

// Mostly values near a rounding tie; now and then any bits at all, but for NaNs, whose payloads may change.
Matrix awkward_floats(size_t rows, size_t columns, Element element) {
  Matrix values = Matrix::from_shape({rows, columns});
  for (float& value : values) {
    const uint32_t mantissa = ((random_bits() & ~0u << (8 + random_bits() % 14)) + random_bits() % 3 - 1) & 0x7FFFFF;
    const uint32_t tie = (random_bits() & 0x80000000) | (118 + random_bits() % 10) << 23 | mantissa;
    const uint32_t bits = random_bits() % 64 ? tie : uint32_t(random_bits());
    value = std::bit_cast<float>(element == Element::BFloat16 ? bits & 0xFFFF0000 : bits);
    if (value != value) value = std::bit_cast<float>(0x7FC00000);
  }
  return values;
}

// A matrix in memory of its own, row by row or column by column.
struct Owned {
  Owned(size_t rows, size_t columns, Element element, bool transposed) : bytes(rows * columns * size_of(element)) {
    const auto item = ptrdiff_t(size_of(element));
    array = {bytes.data(), {rows, columns}, {ptrdiff_t(columns) * item, item}, element};
    if (transposed) array.strides = {item, ptrdiff_t(rows) * item};
  }
  Byte* at(size_t row, size_t column) { return array.data + row * array.strides[0] + column * array.strides[1]; }

  std::vector<Byte> bytes;
  Array array;
};

Owned laid_out(const Matrix& values, size_t rows, size_t columns, Element element, bool transposed) {
  Owned owned(rows, columns, element, transposed);
  for (size_t i = 0; i < rows * columns; ++i) {
    const auto* end = reinterpret_cast<const Byte*>(&values(i / columns, i % columns) + 1);
    std::memcpy(owned.at(i / columns, i % columns), end - size_of(element), size_of(element));
  }
  return owned;
}

Array as_tiles(Bytes& stored, size_t across, TileFormat format) {
  const size_t row = across * format.bytes();
  return {stored.data(),
          {stored.size() / row, across, format.bytes()},
          {ptrdiff_t(row), ptrdiff_t(format.bytes()), 1},
          Element::UInt8};
}

void check_tiles(const Kernels& kernels, size_t rows, size_t columns, TileFormat format, Element source,
                 bool transposed, Rounding rounding) {
  const Matrix values = awkward_floats(rows, columns, source);
  const size_t across = (columns + format.width - 1) / format.width;
  if (format.code_bits) format.element = source;
  const Bytes expected = reference::encode(values, format, 0.25, rounding);
  Bytes stored(expected.shape(), 0xAA);
  encode(kernels, laid_out(values, rows, columns, source, transposed).array, as_tiles(stored, across, format), format,
         0.25, {2}, rounding);
  expect(stored == expected, kernels, "encode", rows, columns, format.bytes());

  // Random bytes reach every pair of exponent and code, even those that no encoder writes.
  if (source == Element::Float32 || format.code_bits) std::ranges::generate(stored, [] { return Byte(random_bits()); });
  Owned back(rows, columns, source, transposed);
  decode(kernels, as_tiles(stored, across, format), back.array, format, {2});
  Matrix decoded = reference::decode(stored, format, across);
  for (float& value : decoded) {
    if (source == Element::BFloat16 && value != value) value = std::bit_cast<float>(0x7FC00000);
  }
  const Owned wanted = laid_out(decoded, rows, columns, source, transposed);
  expect(back.bytes == wanted.bytes, kernels, "decode", rows, columns, format.bytes());
}

void check_transposing_copy(const Kernels& kernels, size_t rows, size_t columns, Element element) {
  Owned from(rows, columns, element, true), to(rows, columns, element, false);
  std::ranges::generate(from.bytes, [] { return Byte(random_bits()); });
  copy(kernels, from.array, to.array, {2});
  bool same = true;
  for (size_t i = 0; i < rows * columns; ++i) {
    same &= std::memcmp(from.at(i / columns, i % columns), to.at(i / columns, i % columns), size_of(element)) == 0;
  }
  expect(same, kernels, "copy", rows, columns, size_of(element));
}

// `bits` holds 16 bits of each value, or 8 that index `table`. Packs them as they are, and transposed.
void check_narrow_source(const Kernels& kernels, const std::vector<uint32_t>& bits, const Matrix& values,
                         Element source, const ByteTable* table = nullptr) {
  const size_t rows = values.shape(0), columns = values.shape(1);
  for (const size_t code_bits : {0, 4, 8}) {
    for (const Rounding rounding : {Rounding::Ttnn, Rounding::Search, Rounding::Once, Rounding::Twice}) {
      const TileFormat format{32, 32, Element::BFloat16, code_bits};
      const Bytes expected = reference::encode(values, format, 0, rounding);
      for (const bool transposed : {false, true}) {
        Owned owned(rows, columns, source, transposed);
        owned.array.table = table;
        for (size_t i = 0; i < bits.size(); ++i)
          std::memcpy(owned.at(i / columns, i % columns), &bits[i], size_of(source));
        Bytes stored(expected.shape(), 0xAA);
        encode(kernels, owned.array, as_tiles(stored, columns / 32, format), format, 0, {2}, rounding);
        expect(stored == expected, kernels, "a narrow source", rows, columns, format.bytes());
      }
    }
  }
}

float bfloat16_value(uint32_t bits) { return std::bit_cast<float>((bits & 0x7FFF) > 0x7F80 ? 0x7FC00000 : bits << 16); }

float float16_as_bfloat16(uint32_t bits) {
  const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
  if (exponent == 31) return bfloat16_value((bits & 0x8000) | 0x7F80 | (mantissa != 0));
  const float magnitude = std::ldexp(float(mantissa + (exponent ? 1024 : 0)), std::max(exponent, 1) - 25);
  return bfloat16_value((bits & 0x8000) | uint32_t(std::nearbyint(std::bit_cast<uint32_t>(magnitude) / 65536.0)));
}

// Every value, among neighbours whose bits lie `step` apart.
void check_every_value(const Kernels& kernels, uint32_t step) {
  ByteTable table;
  for (uint32_t i = 0; i < 256; ++i)
    table[i] = std::uint16_t(std::bit_cast<uint32_t>(float16_as_bfloat16(i << 8)) >> 16);
  if (step > 100) std::ranges::shuffle(table, random_bits);  // no longer float8_e5m2, or any float
  for (const Element source : {Element::BFloat16, Element::Float16, Element::UInt8}) {
    Matrix values = Matrix::from_shape({256, 256});
    std::vector<uint32_t> bits(values.size());
    for (uint32_t i = 0; i < bits.size(); ++i) {
      bits[i] = i * step & 0xFFFF;
      values.flat(i) = source == Element::Float16
                           ? float16_as_bfloat16(bits[i])
                           : bfloat16_value(source == Element::UInt8 ? table[bits[i] & 255] : bits[i]);
      if (source == Element::BFloat16) bits[i] = std::bit_cast<uint32_t>(values.flat(i)) >> 16;
    }
    check_narrow_source(kernels, bits, values, source, source == Element::UInt8 ? &table : nullptr);
  }
}

// Floats near a tie, from 0 to 65535, become bfloat16 and uint16 as on a chip.
void check_narrowing(const Kernels& kernels, size_t columns, Narrowing narrowing) {
  Matrix values = awkward_floats(1, columns, Element::Float32);
  for (float& value : values) value = std::abs(value) < 2 ? std::abs(value) * 256 : 0.5f;
  for (const Element to : {Element::BFloat16, Element::UInt16}) {
    Owned out(1, columns, to, false);
    copy(kernels, laid_out(values, 1, columns, Element::Float32, false).array, out.array, {1}, narrowing);
    bool same = true;
    for (size_t i = 0; i < columns; ++i) {
      std::uint16_t bits;
      std::memcpy(&bits, out.at(0, i), sizeof bits);
      const double found = to == Element::UInt16 ? bits : bfloat16_value(bits);
      same &= found == reference::narrow(values(0, i), Element::Float32, to, narrowing);
    }
    expect(same, kernels, "narrowing", 1, columns, size_t(to));
  }
}

void check_size(const Kernels& kernels, size_t rows, size_t columns, size_t height, size_t width) {
  for (const TileFormat format : {TileFormat{height, width, Element::BFloat16, 0},
                                  {height, width, Element::Float32, 0},
                                  {height, width, Element::Float32, 8},
                                  {height, width, Element::Float32, 4}}) {
    for (const Element source : {Element::Float32, Element::BFloat16}) {
      for (const bool transposed : {false, true}) {
        check_tiles(kernels, rows, columns, format, source, transposed, Rounding::Ttnn);
        if (!format.code_bits) continue;
        for (const Rounding rounding : {Rounding::Search, Rounding::Once, Rounding::Twice}) {
          check_tiles(kernels, rows, columns, format, source, transposed, rounding);
        }
      }
    }
  }
  for (const Element element : {Element::UInt8, Element::UInt16, Element::UInt32, Element::UInt64}) {
    check_transposing_copy(kernels, rows, columns, element);
  }
}

}  // namespace

int main() {
  for (const Kernels* kernels : available_kernels()) {
    std::printf("checking %s\n", kernels->name);
    for (const size_t rows : {1, 15, 16, 17, 31, 32, 33}) {
      for (const size_t columns : {1, 15, 16, 17, 31, 32, 33}) check_size(*kernels, rows, columns, 32, 32);
    }
    for (const size_t height : {1, 2, 4, 8, 16, 32}) {
      for (const size_t width : {16, 32}) check_size(*kernels, 37, 70, height, width);
    }
    for (const uint32_t step : {1, 17, 77, 131}) check_every_value(*kernels, step);
    for (const size_t columns : {1, 15, 16, 17, 33, 50000}) {
      for (const Narrowing narrowing : {Narrowing::Away, Narrowing::Truncate})
        check_narrowing(*kernels, columns, narrowing);
    }
    check_size(*kernels, 545, 1056, 32, 32);
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
}
