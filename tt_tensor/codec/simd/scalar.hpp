// Groups and squares in plain loops, vectorized as far as the compiler manages.
#pragma once

#include "tt_tensor/codec/simd/loops.hpp"
#include "tt_tensor/codec/simd/narrowing.hpp"
#include "tt_tensor/codec/simd/shortening.hpp"

namespace tt_tensor {
namespace {

struct Scalar {
  using Group = std::array<uint32_t, group_size>;

  static uint32_t exponent_of(uint32_t bits) { return bits >> 23 & 0xFF; }

  // A float's significand under the exponent `shared`, in 24 bits.
  static uint32_t aligned(uint32_t bits, uint32_t shared) {
    const uint32_t distance = shared - exponent_of(bits);
    return exponent_of(bits) ? ((bits & 0x7FFFFF) | 0x800000) >> (distance < 31 ? distance : 31) : 0;
  }

  template <int width>
  static uint32_t magnitude(uint32_t bits, uint32_t shared) {
    constexpr uint32_t largest = (1 << width) - 1;
    const uint32_t rounded = round_off<24 - width>(aligned(bits, shared));
    return rounded < largest ? rounded : largest;
  }

  // The bits of a float that a chip's packer takes into account. NaN stays NaN.
  template <class From, Rounding rounding>
  static uint32_t chip_bits(uint32_t bits) {
    const uint32_t upper = bits & 0xFFFF0000;
    const bool flushed = sizeof(From) == 2 && exponent_of(bits) == 0;
    if (rounding == Rounding::Once || flushed || (upper & magnitude_mask) == 0x7FFF0000) return upper;
    return (upper + 0x10000) & 0xFFFE0000;
  }

  template <int width>
  static uint32_t chip_magnitude(uint32_t bits, uint32_t shared) {
    const uint32_t rounded = (aligned(bits, shared) + (1 << 16)) >> 17;
    return (rounded < 127 ? rounded : 127) >> (7 - width);
  }

  // Lowers the exponent if the group loses less that way, and clips its values to fit.
  template <int width>
  static void search(Group& bits, uint32_t& shared) {
    if (shared < lowest_searched_exponent || shared == 255) return;
    Group clipped;
    std::int64_t growth = 0;
    for (size_t i = 0; i < group_size; ++i) {
      clipped[i] = exponent_of(bits[i]) == shared ? (bits[i] | 0x7FFFFF) - 0x800000 : bits[i];
      const std::int64_t value = aligned(bits[i], shared) >> (15 - width);  // a step is 512
      const std::int64_t coarse = value - 512 * magnitude<width>(bits[i], shared);
      const std::int64_t fine = value - 256 * magnitude<width>(clipped[i], shared - 1);
      growth += fine * fine - coarse * coarse;
    }
    if (growth < 0) bits = clipped, --shared;
  }

  template <class From, int code_bits, Rounding rounding>
  [[gnu::noinline]] static Byte pack_group(const Byte* values, Byte* codes) {
    constexpr int width = code_bits - 1;
    Group bits;
    uint32_t shared = 0;
    for (size_t i = 0; i < group_size; ++i) {
      bits[i] = bits_of(widen(load<From>(values + i * sizeof(From))));
      if constexpr (is_chips(rounding)) bits[i] = chip_bits<From, rounding>(bits[i]);
      shared = exponent_of(bits[i]) > shared ? exponent_of(bits[i]) : shared;
    }
    if constexpr (rounding == Rounding::Search) search<width>(bits, shared);
    Byte code[group_size];
    for (size_t i = 0; i < group_size; ++i) {
      const uint32_t rounded =
          is_chips(rounding) ? chip_magnitude<width>(bits[i], shared) : magnitude<width>(bits[i], shared);
      code[i] = Byte(rounded ? bits[i] >> 31 << width | rounded : 0);
    }
    for (size_t i = 0; i < 2 * code_bits; ++i) {
      codes[i] = code_bits == 8 ? code[i] : code[2 * i] | code[2 * i + 1] << 4;
    }
    return Byte(shared);
  }

  template <class From, int code_bits, Rounding rounding>
  static Losses pack_strips(const Rows from, const TileBlock to) {
    const size_t codes = to.format.exponent_bytes();
    Losses losses = loss::none;
    for_each_group<sizeof(From), packing_strip>(from, to, [&](const Byte* values, Byte* tile, size_t group) {
      tile[group] = pack_group<From, code_bits, rounding>(values, tile + codes + group * 2 * code_bits);
      if (tile[group] == 255) losses = loss::not_finite;
    });
    return losses;
  }

  template <int code_bits, class To>
  [[gnu::noinline]] static void unpack(int exponent, const Byte* codes, Byte* values) {
    constexpr int width = code_bits - 1;
    for (size_t i = 0; i < group_size; ++i) {
      const uint32_t code = code_bits == 8 ? codes[i] : codes[i / 2] >> (i % 2 * 4) & 15;
      const int magnitude = code & ((1 << width) - 1);
      const int scaled = magnitude ? int(bits_of(float(magnitude))) + (exponent - 126 - width) * (1 << 23) : 0;
      Losses none = loss::none;
      store(values + i * sizeof(To),
            narrow<To>(float_of(scaled < 0 ? 0 : code >> width << 31 | uint32_t(scaled)), none));
    }
  }

  static void convert(float, const Byte* from, Byte* to) {
    for (size_t i = 0; i < group_size; ++i) store(to + 2 * i, to_bfloat16(load<uint32_t>(from + 4 * i)));
  }

  static void convert_away(const Byte* from, Byte* to) {
    Losses none = loss::none;
    for (size_t i = 0; i < group_size; ++i) {
      store(to + 2 * i, chip_narrow<BFloat16, Narrowing::Away>(load<float>(from + 4 * i), none));
    }
  }

  static void convert(BFloat16, const Byte* from, Byte* to) {
    for (size_t i = 0; i < group_size; ++i) store(to + 4 * i, widen(load<BFloat16>(from + 2 * i)));
  }

  template <size_t bytes>
  static void copy(const Byte* from, Byte* to) {
    std::memcpy(to, from, bytes);
  }

  static constexpr size_t squares_across = 1;

  template <class T>
  static void transpose(const Byte* from, ptrdiff_t from_stride, Byte* to, ptrdiff_t to_stride) {
    constexpr ptrdiff_t item = sizeof(T), side = 16 / item;
    for (ptrdiff_t row = 0; row < side; ++row) {
      for (ptrdiff_t column = 0; column < side; ++column) {
        store(to + column * to_stride + row * item, load<T>(from + row * from_stride + column * item));
      }
    }
  }
};

}  // namespace
}  // namespace tt_tensor
