// Compares each instruction set with the reference twin, without Python, so that it can run under an emulator.
#include <bit>
#include <cstdio>
#include <cstring>
#include <random>

#include "tt_tensor/codec/codec.hpp"
#include "tt_tensor/codec/reference.hpp"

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
                 bool transposed) {
  const Matrix values = awkward_floats(rows, columns, source);
  const size_t across = (columns + format.width - 1) / format.width;
  const Bytes expected = reference::encode(values, format, 0.25);
  Bytes stored(expected.shape(), 0xAA);
  if (format.code_bits) format.element = source;
  encode(kernels, laid_out(values, rows, columns, source, transposed).array, as_tiles(stored, across, format), format,
         0.25, {2});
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

void check_size(const Kernels& kernels, size_t rows, size_t columns, size_t height, size_t width) {
  for (const TileFormat format : {TileFormat{height, width, Element::BFloat16, 0},
                                  {height, width, Element::Float32, 0},
                                  {height, width, Element::Float32, 8},
                                  {height, width, Element::Float32, 4}}) {
    for (const Element source : {Element::Float32, Element::BFloat16}) {
      for (const bool transposed : {false, true}) check_tiles(kernels, rows, columns, format, source, transposed);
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
    check_size(*kernels, 545, 1056, 32, 32);
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
}
