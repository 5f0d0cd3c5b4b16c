#include "tt_tensor/codec/padding.hpp"

#include <algorithm>
#include <cstring>

namespace tt_tensor {
namespace {

constexpr unsigned not_finite_exponent = 255;

template <class T>
void fill(const Matrix& block, Extent data, Extent whole, const Byte* pad) {
  T value;
  std::memcpy(&value, pad, sizeof value);
  T* const first = reinterpret_cast<T*>(block.data);
  for (size_t row = 0; row < data.rows; ++row) {
    std::fill(first + row * whole.columns + data.columns, first + (row + 1) * whole.columns, value);
  }
  std::fill(first + data.rows * whole.columns, first + whole.rows * whole.columns, value);
}

// A float's upper two bytes are a bfloat16, so one formula serves both.
unsigned exponent_at(const Byte* value, Element element) {
  const Byte* const upper = value + size_of(element) - 2;
  return (upper[1] << 1 | upper[0] >> 7) & 0xFF;
}

unsigned largest_exponent(const Matrix& block, size_t row, size_t begin, size_t end) {
  unsigned largest = 0;
  for (size_t column = begin; column < end; ++column) {
    largest = std::max(largest, exponent_at(block.at(row, column).data, block.element));
  }
  return largest;
}

}  // namespace

void fill_padding(const Matrix& block, Extent data, Extent whole, const Byte* pad) {
  const size_t item = size_of(block.element);
  (item == 1 ? fill<Byte> : item == 2 ? fill<std::uint16_t> : fill<std::uint32_t>)(block, data, whole, pad);
}

Losses padded_losses(const Matrix& block, Extent data, const Byte* pad, Losses found) {
  const unsigned pad_exponent = exponent_at(pad, block.element);
  if (pad_exponent == 0) return found;
  const bool pad_hides_data = pad_exponent == not_finite_exponent;
  Losses losses = pad_hides_data ? loss::none : found;
  for (size_t row = 0; row < data.rows; ++row) {
    // Zeros lose nothing under any exponent.
    const unsigned edge = largest_exponent(block, row, data.columns / group_size * group_size, data.columns);
    if (edge != 0 && edge < pad_exponent) losses |= loss::padding;
    if (pad_hides_data && largest_exponent(block, row, 0, data.columns) == not_finite_exponent) {
      losses |= loss::not_finite;
    }
  }
  return losses;
}

}  // namespace tt_tensor
