// From codes of eight bits to codes of four, in plain loops that the compiler vectorizes. A group whose largest value
// fills its code keeps its exponent, so each code is rounded by itself.
#pragma once

#include "tt_tensor/codec/simd/strips.hpp"

namespace tt_tensor {
namespace {

// Whether packing the values again would give each group the same exponent, with none subnormal or not finite.
inline bool keeps_exponents(const Byte* exponents, const Byte* codes, size_t groups) {
  constexpr std::uint64_t top_bits = 0x4040404040404040;  // of eight magnitudes
  constexpr Byte least_normal = 7;
  Byte changes = 0;
  for (size_t i = 0; i < groups; ++i) {
    const Byte* const group = codes + i * group_size;
    const auto any = load<std::uint64_t>(group) | load<std::uint64_t>(group + group_size / 2);
    const Byte is_full = (any & top_bits) != 0, is_normal = Byte(exponents[i] - least_normal) < 255 - least_normal;
    const Byte is_zeros = (any == 0) & (exponents[i] == 0);
    changes |= ((is_full & is_normal) | is_zeros) ^ 1;
  }
  return !changes;
}

// Works on two codes at once. No sum carries from one byte into the other.
template <bool as_chip>
inline Byte shortened(uint16_t codes) {
  uint16_t magnitudes = codes & 0x7F7F;
  if constexpr (!as_chip) magnitudes += 0x0707 + (magnitudes >> 4 & 0x0101);  // ties go to the even side
  magnitudes = magnitudes >> 4 & 0x0F0F;
  magnitudes -= magnitudes >> 3 & 0x0101;  // 8 becomes 7
  const uint16_t nonzero = (magnitudes + 0x0707) & 0x0808;
  const uint16_t both = magnitudes | (codes >> 4 & nonzero);
  return Byte(both | both >> 4);
}

template <bool as_chip>
inline void shorten_codes(const Byte* __restrict from, Byte* __restrict to, size_t pairs) {
  for (size_t i = 0; i < pairs; ++i) to[i] = shortened<as_chip>(load<uint16_t>(from + 2 * i));
}

inline bool shorten(const TileBlock& from, const TileBlock& to) {
  constexpr ptrdiff_t tiles_ahead = 4;
  const size_t groups = from.format.groups(), first = from.first_row / from.format.height;
  for (size_t tile = first; tile < first + from.rows / from.format.height; ++tile) {
    const Byte* const in = from.data + ptrdiff_t(tile) * from.step_down;
    Byte* const out = to.data + ptrdiff_t(tile) * to.step_down;
    for (size_t at = 0; at < from.format.bytes(); at += cache_line) prefetch(in + at, tiles_ahead * from.step_down);
    if (!keeps_exponents(in, in + groups, groups)) return false;
    std::memcpy(out, in, groups);
    const auto shorten_all = is_chips(to.rounding) ? shorten_codes<true> : shorten_codes<false>;
    shorten_all(in + groups, out + groups, groups * group_size / 2);
  }
  return true;
}

}  // namespace
}  // namespace tt_tensor
