// For processors with neither AVX2 nor NEON: plain loops, vectorized as far as the compiler manages.
#include <algorithm>

#include "tt_tensor/host_ops/codec/simd/loops.hpp"

namespace tt_tensor {
namespace {

struct Portable {
  template <int code_bits, class From>
  static Byte pack(From, const Byte* values, Byte* codes) {
    constexpr int width = code_bits - 1;
    uint32_t bits[group_size], shared = 0;
    for (size_t i = 0; i < group_size; ++i) {
      bits[i] = bits_of(widen(load<From>(values + i * sizeof(From))));
      shared = std::max(shared, bits[i] >> 23 & 0xFF);
    }
    Byte code[group_size];
    for (size_t i = 0; i < group_size; ++i) {
      const uint32_t exponent = bits[i] >> 23 & 0xFF;
      const uint32_t aligned = ((bits[i] & 0x7FFFFF) | 0x800000) >> std::min(shared - exponent, 31u);
      const uint32_t magnitude = exponent ? std::min(round_off<24 - width>(aligned), (1u << width) - 1) : 0;
      code[i] = Byte(magnitude ? bits[i] >> 31 << width | magnitude : 0);
    }
    for (size_t i = 0; i < 2 * code_bits; ++i) codes[i] = code_bits == 8 ? code[i] : code[2 * i] | code[2 * i + 1] << 4;
    return Byte(shared);
  }

  template <int code_bits>
  static void unpack(int exponent, const Byte* codes, Byte* values) {
    constexpr int width = code_bits - 1;
    for (size_t i = 0; i < group_size; ++i) {
      const uint32_t code = code_bits == 8 ? codes[i] : codes[i / 2] >> (i % 2 * 4) & 15;
      const int magnitude = code & ((1 << width) - 1);
      const int scaled = magnitude ? int(bits_of(float(magnitude))) + (exponent - 126 - width) * (1 << 23) : 0;
      store(values + i * sizeof(float), scaled < 0 ? 0 : code >> width << 31 | uint32_t(scaled));
    }
  }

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

constinit const Kernels portable_kernels = make_kernels<Portable>("portable");

}  // namespace tt_tensor
