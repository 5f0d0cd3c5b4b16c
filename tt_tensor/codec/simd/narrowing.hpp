// The conversions between plain elements in which a chip rounds otherwise than the host. As in `casts.hpp`, they have
// no branches. NaN, negative zero and subnormals come out as on the host, though a chip loses them.
#pragma once

#include "tt_tensor/codec/simd/casts.hpp"

namespace tt_tensor {
namespace {

template <class From>
inline float chip_float(From value) {
  return float(widen(value));
}

// A chip converts the low 31 bits and then adds the top one, so this rounds twice.
inline float chip_float(uint32_t value) {
  return float(std::int32_t(value & magnitude_mask)) + float_of(pick(value >> 31, bits_of(0x1p31f), 0));
}

template <class To, Narrowing narrowing>
inline To chip_narrow(float value, Losses& losses) {
  constexpr bool away = narrowing == Narrowing::Away;
  const uint32_t bits = bits_of(value);
  const bool is_nan = (bits & magnitude_mask) > infinity_bits;
  if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16(pick(is_nan, 0x7FC0, (bits + (away ? 0x8000 : 0)) >> 16));
  } else if constexpr (std::is_same_v<To, Float8>) {
    // Only the step to ten bits of mantissa rounds. The step from there to three always truncates.
    return to_float8(pick(is_nan, bits, (bits + (away ? 0x1000 : 0)) & 0xFFF00000), losses);
  } else {
    // It takes the values that the host takes. Doubling is exact, where adding a half is not.
    const bool fits = (value > -1.0f) & (value < 65536.0f);
    losses |= pick(fits, 0, loss::out_of_range);
    const auto halves = uint32_t(std::int32_t(float_of(pick(fits & (value > 0), bits, 0)) * 2));
    const uint32_t rounded = (halves + away) >> 1;
    return To(rounded - (rounded >> 16));
  }
}

template <class From, class To, Narrowing narrowing>
Losses narrow_rows(Rows from, Rows to, size_t rows, size_t columns) {
  Losses losses = loss::none;
  for (size_t row = 0; row < rows; ++row) {
    const Byte* __restrict in = from.data + ptrdiff_t(row) * from.stride;
    Byte* __restrict out = to.data + ptrdiff_t(row) * to.stride;
    for (size_t i = 0; i < columns; ++i) {
      store(out + i * sizeof(To), chip_narrow<To, narrowing>(chip_float(load<From>(in + i * sizeof(From))), losses));
    }
  }
  return losses;
}

template <Narrowing narrowing>
inline auto narrowing_loop(Element from, Element to) {
  const bool wide = from == Element::Float32;
  if (to == Element::UInt16) {
    return wide ? &narrow_rows<float, uint16_t, narrowing> : &narrow_rows<BFloat16, uint16_t, narrowing>;
  }
  if (to == Element::Float8) {
    return wide ? &narrow_rows<float, Float8, narrowing> : &narrow_rows<BFloat16, Float8, narrowing>;
  }
  if (from == Element::UInt16) return &narrow_rows<uint16_t, BFloat16, narrowing>;
  if (from == Element::UInt32) return &narrow_rows<uint32_t, BFloat16, narrowing>;
  return wide ? &narrow_rows<float, BFloat16, narrowing> : &narrow_rows<std::int32_t, BFloat16, narrowing>;
}

inline Losses convert_as_chip(Rows from, Rows to, size_t rows, size_t columns, Narrowing narrowing) {
  const auto loop = narrowing == Narrowing::Away ? narrowing_loop<Narrowing::Away>(from.element, to.element)
                                                 : narrowing_loop<Narrowing::Truncate>(from.element, to.element);
  return loop(from, to, rows, columns);
}

}  // namespace
}  // namespace tt_tensor
