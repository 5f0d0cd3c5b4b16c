// Groups and squares on xsimd, for `loops.hpp`. Besides those for `packer.hpp`, `Ops` has these steps:
//
//   store_pieces(U8, to, step)    each piece of a register, `step` apart
//   load_bfloat16s(from)          a register of floats
//   narrow(U32, U32)              both in 16-bit lanes, which they fit
//   load_bytes(from)              a byte in each lane of an I32, sign extended
//   load_byte_pairs(from)         a byte in each half of each lane of an I32, sign extended
#pragma once

#include <xsimd/xsimd.hpp>

#include "tt_tensor/codec/simd/scalar.hpp"
#include "tt_tensor/codec/simd/widening.hpp"

namespace tt_tensor {
namespace {

template <class Ops, bool streaming = false>
struct Vectorized {
  using Streaming = Vectorized<Ops, true>;
  using U16 = xsimd::batch<uint16_t, typename Ops::U8::arch_type>;
  using U32 = xsimd::batch<uint32_t, typename Ops::U8::arch_type>;
  using I32 = xsimd::batch<std::int32_t, typename Ops::U8::arch_type>;
  using U8 = xsimd::batch<Byte, typename Ops::U8::arch_type>;
  using F32 = xsimd::batch<float, typename Ops::U8::arch_type>;
  static constexpr size_t words = group_size / U32::size;

  template <class Batch>
  [[gnu::always_inline]] static Batch load_batch(const Byte* at, size_t index = 0) {
    using Bytes = xsimd::batch<Byte, typename Batch::arch_type>;
    return xsimd::bitwise_cast<typename Batch::value_type>(Bytes::load_unaligned(at + index * Bytes::size));
  }

  template <class Batch>
  [[gnu::always_inline]] static void store_batch(Batch batch, Byte* at, size_t index = 0) {
    Ops::put(xsimd::bitwise_cast<Byte>(batch), at + index * sizeof(Batch), streaming);
  }

  static void finish() { Ops::finish_streaming(); }

  // Stores a group of floats, whole or just their upper halves.
  template <class To>
  [[gnu::always_inline]] static void store_group(const U32 (&bits)[words], Byte* to) {
    for (size_t i = 0; i < words; i += 4 / sizeof(To)) {
      if constexpr (sizeof(To) == 4) {
        store_batch(bits[i], to, i);
      } else {
        store_batch(U16(Ops::narrow(bits[i] >> 16, bits[i + 1] >> 16)), to, i / 2);
      }
    }
  }

  // Two 8-bit codes share a lane, as their bfloat16s will, so nothing need be narrowed.
  [[gnu::always_inline]] static void unpack_pairs(const Byte* codes, F32 step, Byte* values) {
    const auto scaled = [&](I32 code) {
      return xsimd::bitwise_cast<uint32_t>(xsimd::to_float(code & I32(127)) * step);
    };
    for (size_t i = 0; i < group_size / U16::size; ++i) {
      const I32 pairs = Ops::load_byte_pairs(codes + i * U16::size);
      const U32 signs = xsimd::bitwise_cast<uint32_t>(pairs) & U32(0x80008000);
      store_batch(scaled(pairs) >> 16 | scaled(pairs >> 16) | signs, values, i);
    }
  }

  // A value is its magnitude times a power of two, and has at most seven bits, so bfloat16 holds it.
  template <int code_bits, class To>
  [[gnu::always_inline]] static void unpack(int exponent, const Byte* codes, Byte* values) {
    constexpr int width = code_bits - 1;
    // Looking a step up is cheaper than moving a number into a register. Where none fits, it is zero.
    static constexpr auto steps = [] {
      std::array<float, 256> table{};
      for (uint32_t i = width; i < 255; ++i) table[i] = std::bit_cast<float>((i - width + 1) << 23);
      return table;
    }();
    if (unsigned(exponent - width) >= 255 - width) [[unlikely]] {  // subnormal or not finite, unless it is zeros
      if (load<std::uint64_t>(codes) | load<std::uint64_t>(codes + 2 * code_bits - 8)) {
        return Scalar::unpack<code_bits, To>(exponent, codes, values);
      }
    }
    const F32 step(steps[exponent]);
    if constexpr (code_bits == 8 && sizeof(To) == 2) return unpack_pairs(codes, step, values);
    static constexpr uint32_t to_top[] = {28, 24, 20, 16, 12, 8, 4, 0};
    U32 bits[words];
    for (size_t i = 0; i < words; ++i) {
      U32 sign_on_top, code;
      if constexpr (code_bits == 8) {
        sign_on_top = code = xsimd::bitwise_cast<uint32_t>(I32(Ops::load_bytes(codes + i * U32::size)));
      } else {
        sign_on_top = U32(load<uint32_t>(codes + i * U32::size / 8 * 4))
                      << U32::load_unaligned(to_top + i * U32::size % 8);
        code = sign_on_top >> 28;
      }
      const F32 magnitude = xsimd::to_float(xsimd::bitwise_cast<std::int32_t>(code & U32((1 << width) - 1)));
      bits[i] = xsimd::bitwise_cast<uint32_t>(magnitude * step) | (sign_on_top & U32(~magnitude_mask));
    }
    store_group<To>(bits, values);
  }

  [[gnu::always_inline]] static void convert(float, const Byte* from, Byte* to) {
    for (size_t i = 0; i < group_size / U16::size; ++i) {
      store_batch(Packer<Ops>::template load_bfloat16s<float>(from + i * U16::size * sizeof(float)), to, i);
    }
  }

  // Copying the half's bit into the lowest lifts a tie just above it, and changes no other rounding.
  [[gnu::always_inline]] static void convert_away(const Byte* from, Byte* to) {
    uint32_t lifted[group_size];
    for (size_t i = 0; i < words; ++i) {
      const U32 bits = load_batch<U32>(from, i);
      (bits | (bits >> 15 & U32(1))).store_unaligned(lifted + i * U32::size);
    }
    convert(float{}, reinterpret_cast<const Byte*>(lifted), to);
  }

  [[gnu::always_inline]] static void convert(BFloat16, const Byte* from, Byte* to) {
    for (size_t i = 0; i < words; ++i) store_batch(F32(Ops::load_bfloat16s(from + i * F32::size * 2)), to, i);
  }

  template <size_t bytes>
  [[gnu::always_inline]] static void copy(const Byte* from, Byte* to) {
    if constexpr (bytes < U8::size) std::memcpy(to, from, bytes);
    for (size_t i = 0; i < bytes / U8::size; ++i) store_batch(load_batch<U8>(from, i), to, i);
  }

  // Each piece of a register holds another square.
  static constexpr size_t squares_across = U8::size / 16;

  template <class T>
  [[gnu::always_inline]] static void transpose(const Byte* from, ptrdiff_t from_stride, Byte* to, ptrdiff_t to_stride) {
    constexpr ptrdiff_t side = 16 / sizeof(T);
    std::array<U8, side> rows;
    for (ptrdiff_t i = 0; i < side; ++i) rows[i] = load_batch<U8>(from + i * from_stride);
    transpose_within_pieces<Ops, T>(rows);
    for (ptrdiff_t i = 0; i < side; ++i) Ops::store_pieces(rows[i], to + i * to_stride, side * to_stride);
  }
};

template <class Ops>
constexpr Kernels vector_kernels(const char* name) {
  using Isa = Vectorized<Ops>;
  return {name,
          &convert,
          &convert_as_chip,
          &widen_rows<Ops>,
          &transpose<Isa>,
          &reverse,
          &tilize<Isa>,
          &pack<Packer<Ops>>,
          &Packer<Ops>::pack_transposed,
          &unpack<Isa>,
          &shorten};
}

}  // namespace
}  // namespace tt_tensor
