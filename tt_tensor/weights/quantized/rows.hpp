// Decodes a run of one row of a quantized matrix: value = (code - zero point) * (scale / global scale).
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tt_tensor::quantized {

using Size = std::ptrdiff_t;

// Codes whose values vector instructions can work out. Any others are only looked up.
enum class Kind { other, e4m3, e5m2, e2m1, int8, offset_int8, offset_int4 };

template <class T>
T load(const std::uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// A row of scales or of zero points. Those of one or two bytes are looked up in `table`, and the rest are floats.
struct Numbers {
  const std::uint8_t* data;
  Size stride;
  Size item_size;
  const float* table;

  float operator[](Size index) const {
    const std::uint8_t* at = data + index * stride;
    return item_size == 1 ? table[*at] : item_size == 2 ? table[load<std::uint16_t>(at)] : load<float>(at);
  }
};

// Codes lie end to end, each starting at the lowest free bit. With four bits:
//   byte      0        1
//   column  1 | 0    3 | 2
struct Row {
  const std::uint8_t* codes;
  Kind kind;
  int bits;
  const float* values;  // of each code
  Numbers scales;
  Numbers zero_points;  // all zero if there are none
  float global_scale;
  Size group_width;
  const std::int32_t* groups;  // of each column, or null if the groups follow each other

  float scale(Size group) const { return global_scale == 1 ? scales[group] : scales[group] / global_scale; }
  float zero_point(Size group) const { return zero_points.data ? zero_points[group] : 0; }

  float value(Size column) const {
    if (bits == 8) return values[codes[column]];
    const Size byte = column * bits >> 3, shift = column * bits & 7;
    const unsigned both = codes[byte] | (shift + bits > 8 ? codes[byte + 1] << 8 : 0);
    return values[both >> shift & ((1 << bits) - 1)];
  }
};

inline void store(float value, float* out) { *out = value; }

// To bfloat16. Adding just under half a step, and the lowest bit that is kept, sends a tie to the even side.
// No NaN overflows: callers let none through whose upper seven mantissa bits are all set.
inline void store(float value, std::uint16_t* out) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  *out = static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// A NaN with no payload in place of any, since products inherit payloads.
inline float tamed(float value) { return value == value ? value : std::bit_cast<float>(0x7FC00000); }

// The plain twin of the vector code, which also does the columns that fill no vector.
template <class Out>
void decode_plainly(const Row& row, Size first, Size end, Out* out) {
  if (row.groups) {
    for (Size column = first; column < end; ++column) {
      const Size group = row.groups[column];
      store(tamed((row.value(column) - row.zero_point(group)) * row.scale(group)), out++);
    }
    return;
  }
  for (Size group = first / row.group_width, column = first; column < end; ++group) {
    const float scale = tamed(row.scale(group)), zero_point = tamed(row.zero_point(group));
    const Size stop = std::min(end, (group + 1) * row.group_width);
    for (; column < stop; ++column) store((row.value(column) - zero_point) * scale, out++);
  }
}

template <class Out>
using RowDecoder = void (*)(const Row&, Size first, Size end, Out* out);

// The fastest decoder that this processor has for rows like `row`.
template <class Out>
RowDecoder<Out> fastest_decoder(const Row& row);

}  // namespace tt_tensor::quantized
