// Groups and squares on xsimd. `Ops` names the architecture and adds the steps that xsimd lacks or does slowly:
//
//   Arch                          xsimd's name for it
//   put(U8, to)                   a whole register
//   store_pieces(U8, to, step)    each 16 bytes of a register, `step` apart
//   interleave<T>(a, b, lo, hi)   zips elements of type T within each such piece
//   largest_of_each(get)          in lane i, the largest lane of the U16 `get(i)`
//   load_bfloat16s(from)          a register of floats
//   narrow(U32, U32)              both in 16-bit lanes, which they fit
//   narrow(I32[4])                all four in bytes, saturated
//   store_codes<bits>(U8, run, i) the codes of the groups from i on, as bytes or nibbles
//   load_bytes(from)              a byte in each lane of an I32, sign extended
//   load_byte_pairs(from)         a byte in each half of each lane of an I32, sign extended
#pragma once

#include <xsimd/xsimd.hpp>

#include "tt_tensor/codec/simd/scalar.hpp"

namespace tt_tensor {
namespace {

template <class Ops>
struct Vectorized {
  using U16 = xsimd::batch<uint16_t, typename Ops::Arch>;
  using U32 = xsimd::batch<uint32_t, typename Ops::Arch>;
  using I32 = xsimd::batch<std::int32_t, typename Ops::Arch>;
  using U8 = xsimd::batch<Byte, typename Ops::Arch>;
  using F32 = xsimd::batch<float, typename Ops::Arch>;
  static constexpr size_t words = group_size / U32::size;

  template <class Batch>
  [[gnu::always_inline]] static Batch load_batch(const Byte* at, size_t index = 0) {
    using Bytes = xsimd::batch<Byte, typename Batch::arch_type>;
    return xsimd::bitwise_cast<typename Batch::value_type>(Bytes::load_unaligned(at + index * Bytes::size));
  }

  template <class Batch>
  [[gnu::always_inline]] static void store_batch(Batch batch, Byte* at, size_t index = 0) {
    Ops::put(xsimd::bitwise_cast<Byte>(batch), at + index * sizeof(Batch));
  }

  // A register whose largest 16-bit lane is the group's largest exponent field, placed as in a bfloat16.
  template <class From>
  [[gnu::always_inline]] static U16 exponent_fields(const Byte* values) {
    const U16 mask = xsimd::bitwise_cast<uint16_t>(U32(sizeof(From) == 2 ? 0x7F807F80 : 0x7F800000));
    U16 largest = load_batch<U16>(values) & mask;
    for (size_t i = 1; i < group_size * sizeof(From) / sizeof(U16); ++i) {
      largest = xsimd::max(largest, load_batch<U16>(values, i) & mask);
    }
    return largest;
  }

  // Multiplying by a power of two is exact, and converting to an integer rounds to nearest even. A float32 is
  // first scaled to 24 bits and cut there, as ttnn does. No bit that a bfloat16 would lose so could change its code.
  template <class From, int width>
  [[gnu::always_inline]] static I32 quantize(const Byte* values, F32 scale) {
    if constexpr (sizeof(From) == 2) {
      return xsimd::nearbyint_as_int(F32(Ops::load_bfloat16s(values)) * scale);
    } else {
      return xsimd::nearbyint_as_int(xsimd::to_float(xsimd::to_int(load_batch<F32>(values) * scale)) *
                                     F32(1.0f / (1 << (24 - width))));
    }
  }

  template <int code_bits, class From, class Run>
  [[gnu::always_inline]] static Losses pack(const Run& run, Byte* exponents) {
    constexpr int width = code_bits - 1, scaled_bits = sizeof(From) == 2 ? width : 24;
    // No float is the scale of an exponent below this one, and 255 does not multiply like a number.
    constexpr uint16_t lowest = 23 << 7, not_finite = 255 << 7;

    uint16_t shared[run_length];
    for (size_t first = 0; first < run_length; first += U16::size) {
      const U16 largest = Ops::largest_of_each([&](size_t i) { return exponent_fields<From>(run.values(first + i)); });
      const auto tiny = xsimd::min(largest - U16(1), U16(lowest - 2)) == largest - U16(1);
      if (xsimd::any(tiny | (largest == U16(not_finite)))) return Scalar::pack<code_bits, From>(run, exponents);
      largest.store_unaligned(shared + first);
    }
    float scales[run_length];
#pragma GCC unroll 1
    for (size_t i = 0; i < run_length; ++i) {
      exponents[i] = Byte(shared[i] >> 7);
      // A group of zeros and subnormals comes to nothing under the lowest exponent too.
      scales[i] = float_of(uint32_t(((253 + scaled_bits) << 7) - (shared[i] < lowest ? lowest : shared[i])) << 16);
    }
#pragma GCC unroll 16
    for (size_t first = 0; first < run_length; first += U8::size / group_size) {
      I32 rounded[4];
      for (size_t i = 0; i < 4; ++i) {
        const size_t group = first + i / words;
        rounded[i] =
            quantize<From, width>(run.values(group) + i % words * F32::size * sizeof(From), F32(scales[group]));
      }
      const xsimd::batch<std::int8_t, typename Ops::Arch> numbers = Ops::narrow(rounded);
      const U8 magnitudes = xsimd::min(xsimd::bitwise_cast<Byte>(xsimd::abs(numbers)), U8((1 << width) - 1));
      const U8 signs =
          xsimd::bitwise_cast<Byte>(code_bits == 8 ? numbers : xsimd::bitwise_cast(numbers < 0)) & U8(1 << width);
      Ops::template store_codes<code_bits>(magnitudes | signs, run, first);
    }
    return loss::none;
  }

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
    U32 bits[words];
    for (size_t i = 0; i < words; ++i) {
      const U32 value = load_batch<U32>(from, i);
      const auto is_nan = xsimd::batch_bool_cast<uint32_t>(xsimd::isnan(xsimd::bitwise_cast<float>(value)));
      bits[i] = xsimd::select(is_nan, U32(0x7FC00000), value + U32(0x7FFF) + (value >> 16 & U32(1)));  // as `round_off`
    }
    store_group<BFloat16>(bits, to);
  }

  [[gnu::always_inline]] static void convert(BFloat16, const Byte* from, Byte* to) {
    for (size_t i = 0; i < words; ++i) store_batch(F32(Ops::load_bfloat16s(from + i * F32::size * 2)), to, i);
  }

  template <size_t bytes>
  [[gnu::always_inline]] static void copy(const Byte* from, Byte* to) {
    if constexpr (bytes < U8::size) std::memcpy(to, from, bytes);
    for (size_t i = 0; i < bytes / U8::size; ++i) store_batch(load_batch<U8>(from, i), to, i);
  }

  // Interleaving the upper half of the rows with the lower rotates the bits of each element's index by one.
  // After log2(side) rounds, row and column have changed places. Each 16 bytes of a register hold another square.
  static constexpr size_t squares_across = U8::size / 16;

  template <class T>
  [[gnu::always_inline]] static void transpose(const Byte* from, ptrdiff_t from_stride, Byte* to, ptrdiff_t to_stride) {
    constexpr ptrdiff_t side = 16 / sizeof(T);
    std::array<U8, side> rows;
    for (ptrdiff_t i = 0; i < side; ++i) rows[i] = load_batch<U8>(from + i * from_stride);
#pragma GCC unroll 4
    for (ptrdiff_t round = 1; round < side; round *= 2) {
      const auto before = rows;
      for (ptrdiff_t i = 0; i < side / 2; ++i) {
        Ops::template interleave<T>(before[i], before[i + side / 2], rows[2 * i], rows[2 * i + 1]);
      }
    }
    for (ptrdiff_t i = 0; i < side; ++i) Ops::store_pieces(rows[i], to + i * to_stride, side * to_stride);
  }
};

}  // namespace
}  // namespace tt_tensor
