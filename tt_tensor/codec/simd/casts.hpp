// Conversions between element types. They have no branches, so that the compiler vectorizes their loops.
//
// Like every header in this folder, it is compiled once for each instruction set. The unnamed namespace keeps
// the linker from taking one's code for another's.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tt_tensor/codec/kernels.hpp"

namespace tt_tensor {
namespace {

using std::uint16_t;
using std::uint32_t;

enum class Bool : Byte {};
enum class Float8 : Byte {};  // e4m3: no infinity, and all ones is NaN
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

// In the order of `Element`.
using ElementTypes = std::tuple<Bool, std::uint8_t, std::int8_t, Float8, uint16_t, std::int16_t, Float16, BFloat16,
                                uint32_t, std::int32_t, float, std::uint64_t, std::int64_t, double>;

constexpr uint32_t infinity_bits = 0x7F800000, magnitude_mask = 0x7FFFFFFF;

// Through a packed struct and not `memcpy`, which turns floats into integers and so defeats GCC's vectorizer.
template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <class T>
inline T load(const Byte* at) {
  return reinterpret_cast<const Unaligned<T>*>(at)->value;
}

template <class T>
inline void store(Byte* at, T value) {
  reinterpret_cast<Unaligned<T>*>(at)->value = value;
}

inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
inline float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }

// A `?:` would let the compiler bring the branches back.
inline uint32_t pick(bool condition, uint32_t yes, uint32_t no) { return no ^ ((yes ^ no) & -uint32_t(condition)); }

// Drops the low `count` bits, to nearest with ties to even. Adding just under a half carries for anything above
// a half, and adding the lowest kept bit as well makes exactly a half carry only from an odd number.
template <int count, class Bits>
inline Bits round_off(Bits bits) {
  return (bits + Bits((1 << (count - 1)) - 1) + ((bits >> count) & Bits(1))) >> count;
}

// `widen` gives an element's exact value as a built-in number.
template <class T>
inline T widen(T value) {
  return value;
}

inline Byte widen(Bool value) { return value != Bool{}; }

inline float widen(BFloat16 value) { return float_of(uint32_t(value) << 16); }

inline float widen(Float16 value) {
  const uint32_t magnitude = uint32_t(value) & 0x7FFF, sign = (uint32_t(value) & 0x8000) << 16;
  const uint32_t subnormal = bits_of(float(int(magnitude)) * 0x1p-24f), normal = (magnitude << 13) + (112 << 23);
  const uint32_t special = (magnitude << 13) | infinity_bits | pick(magnitude > 0x7C00, 0x400000, 0);
  return float_of(sign | pick(magnitude < 0x400, subnormal, pick(magnitude < 0x7C00, normal, special)));
}

inline float widen(Float8 value) {
  const uint32_t magnitude = uint32_t(value) & 0x7F, sign = (uint32_t(value) & 0x80) << 24;
  const uint32_t subnormal = bits_of(float(int(magnitude)) * 0x1p-9f), normal = (magnitude << 20) + (120 << 23);
  return float_of(sign | pick(magnitude < 8, subnormal, pick(magnitude < 0x7F, normal, 0x7FC00000)));
}

inline BFloat16 to_bfloat16(uint32_t bits) {
  return BFloat16(pick((bits & magnitude_mask) > infinity_bits, 0x7FC0, round_off<16>(bits)));
}

inline Float16 to_float16(uint32_t bits, Losses& losses) {
  const uint32_t magnitude = bits & magnitude_mask;
  // At 0.5, a float's last bit is worth float16's smallest step, so the addition does the rounding.
  const uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
  const uint32_t rounded = pick(magnitude < (113 << 23), subnormal, round_off<13>(magnitude - (112 << 23)));
  losses |= pick((rounded >= 0x7C00) & (magnitude < infinity_bits), loss::overflow, 0);
  return Float16((bits >> 16 & 0x8000) |
                 pick(magnitude > infinity_bits, 0x7E00, pick(rounded < 0x7C00, rounded, 0x7C00)));
}

// As ttnn: it saturates at 448, flushes what is below 2^-6, and drops the sign of a NaN.
inline Float8 to_float8(uint32_t bits, Losses& losses) {
  const uint32_t magnitude = bits & magnitude_mask;
  const uint32_t rounded = pick(magnitude < (121 << 23), 0, round_off<20>(magnitude - (120 << 23)));
  losses |= pick((rounded > 0x7E) & (magnitude <= infinity_bits), loss::overflow, 0);
  return Float8(pick(magnitude > infinity_bits, 0x7F, (bits >> 24 & 0x80) | pick(rounded > 0x7E, 0x7E, rounded)));
}

template <class To, class Number>
inline To to_integer(Number value, Losses& losses) {
  bool fits;
  if constexpr (std::is_integral_v<Number>) {
    fits = std::in_range<To>(value);
  } else {
    // Both are zero or a power of two, and so exact. NaN fails every comparison.
    constexpr Number lowest = Number(std::numeric_limits<To>::min());
    constexpr Number past_highest = Number(std::numeric_limits<To>::max() / 2 + 1) * 2;
    fits = ((value > lowest - 1) | (value == lowest)) & (value < past_highest);
  }
  losses |= pick(fits, 0, loss::out_of_range);
  return To(fits ? value : Number(0));
}

template <class To, class Number>
inline To narrow(Number value, Losses& losses) {
  if constexpr (std::is_same_v<To, Bool>) {
    return Bool(value != 0);
  } else if constexpr (std::is_integral_v<To>) {
    return to_integer<To>(value, losses);
  } else if constexpr (std::is_same_v<To, double>) {
    return double(value);
  } else {
    const uint32_t bits = bits_of(float(value));
    if constexpr (std::is_same_v<Number, double>) {
      losses |= pick(((bits & magnitude_mask) == infinity_bits) & (value - value == 0), loss::overflow, 0);
    }
    if constexpr (std::is_same_v<To, float>) return float_of(bits);
    if constexpr (std::is_same_v<To, BFloat16>) return to_bfloat16(bits);
    if constexpr (std::is_same_v<To, Float16>) return to_float16(bits, losses);
    if constexpr (std::is_same_v<To, Float8>) return to_float8(bits, losses);
  }
}

template <class From, class To>
Losses convert_rows(Rows from, Rows to, size_t rows, size_t columns) {
  Losses losses = loss::none;
  for (size_t row = 0; row < rows; ++row) {
    const Byte* __restrict in = from.data + ptrdiff_t(row) * from.stride;
    Byte* __restrict out = to.data + ptrdiff_t(row) * to.stride;
    if constexpr (std::is_same_v<From, To>) {
      std::memcpy(out, in, columns * sizeof(To));
    } else {
      for (size_t i = 0; i < columns; ++i) {
        store(out + i * sizeof(To), narrow<To>(widen(load<From>(in + i * sizeof(From))), losses));
      }
    }
  }
  return losses;
}

inline Losses convert(Rows from, Rows to, size_t rows, size_t columns) {
  static constexpr auto table = []<size_t... pair>(std::index_sequence<pair...>) {
    return std::array{&convert_rows<std::tuple_element_t<pair / element_count, ElementTypes>,
                                    std::tuple_element_t<pair % element_count, ElementTypes>>...};
  }(std::make_index_sequence<element_count * element_count>{});
  return table[size_t(from.element) * element_count + size_t(to.element)](from, to, rows, columns);
}

// `Kernels::widen`, a value at a time.
inline void widen_each(Rows from, const ByteTable* table, Rows to, size_t rows, size_t columns) {
  if (!table) {
    (from.element == Element::Float16 ? convert_rows<Float16, BFloat16> : convert_rows<float, BFloat16>)(from, to, rows,
                                                                                                         columns);
    return;
  }
  for (size_t row = 0; row < rows; ++row) {
    const Byte* const in = from.data + ptrdiff_t(row) * from.stride;
    Byte* const out = to.data + ptrdiff_t(row) * to.stride;
#pragma GCC unroll 8
    for (size_t i = 0; i < columns; ++i) store(out + 2 * i, (*table)[in[i]]);
  }
}

}  // namespace
}  // namespace tt_tensor
