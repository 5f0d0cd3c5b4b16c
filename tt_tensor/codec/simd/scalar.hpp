// Groups and squares in plain loops, vectorized as far as the compiler manages.
#pragma once

#include "tt_tensor/codec/simd/loops.hpp"

namespace tt_tensor {
namespace {

struct Scalar {
  template <int code_bits, class From>
  static Byte pack_group(const Byte* values, Byte* codes) {
    constexpr int width = code_bits - 1;
    constexpr uint32_t largest = (1 << width) - 1;
    uint32_t bits[group_size], shared = 0;
    for (size_t i = 0; i < group_size; ++i) {
      bits[i] = bits_of(widen(load<From>(values + i * sizeof(From))));
      shared = (bits[i] >> 23 & 0xFF) > shared ? bits[i] >> 23 & 0xFF : shared;
    }
    Byte code[group_size];
    for (size_t i = 0; i < group_size; ++i) {
      const uint32_t exponent = bits[i] >> 23 & 0xFF, distance = shared - exponent;
      const uint32_t aligned = ((bits[i] & 0x7FFFFF) | 0x800000) >> (distance < 31 ? distance : 31);
      const uint32_t rounded = exponent ? round_off<24 - width>(aligned) : 0;
      code[i] = Byte(rounded ? bits[i] >> 31 << width | (rounded < largest ? rounded : largest) : 0);
    }
    for (size_t i = 0; i < 2 * code_bits; ++i) {
      codes[i] = code_bits == 8 ? code[i] : code[2 * i] | code[2 * i + 1] << 4;
    }
    return Byte(shared);
  }

  template <int code_bits, class From, class Run>
  [[gnu::noinline]] static Losses pack(const Run run, Byte* exponents) {
    Losses losses = loss::none;
    for (size_t i = 0; i < run_length; ++i) {
      exponents[i] = pack_group<code_bits, From>(run.values(i), run.codes(i));
      if (exponents[i] == 255) losses = loss::not_finite;
    }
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
