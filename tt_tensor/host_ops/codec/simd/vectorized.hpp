// Groups and squares on xsimd. `Ops` names the architecture and adds the steps that xsimd lacks or does slowly:
//
//   Arch, Arch128                 the widest registers, and those of 16 bytes
//   largest(U16)                  the largest lane
//   scale(U16 x, U16 d)           x * 2^(7 - d) for an 8-bit x; where d > 7, anything below 128
//   narrow(U32, U32)              both in 16-bit lanes, which they fit
//   store_codes<bits>(U16[], to)  16 codes, as bytes or nibbles
//   load_bytes(from)              a byte in each lane of a U32
#pragma once

#include <xsimd/xsimd.hpp>

#include "tt_tensor/host_ops/codec/simd/loops.hpp"

namespace tt_tensor {
namespace {

template <class Ops>
struct Vectorized {
  using U16 = xsimd::batch<uint16_t, typename Ops::Arch>;
  using U32 = xsimd::batch<uint32_t, typename Ops::Arch>;
  using I32 = xsimd::batch<std::int32_t, typename Ops::Arch>;
  static constexpr size_t halves = group_size / U16::size, words = group_size / U32::size;

  template <class Batch>
  [[gnu::always_inline]] static Batch load_batch(const Byte* at, size_t index = 0) {
    using Bytes = xsimd::batch<Byte, typename Batch::arch_type>;
    return xsimd::bitwise_cast<typename Batch::value_type>(Bytes::load_unaligned(at + index * Bytes::size));
  }

  [[gnu::always_inline]] static U16 exponent_of(U16 bfloat) { return (bfloat + bfloat) >> 8; }

  [[gnu::always_inline]] static uint16_t shared_exponent(const U16 (&bfloats)[halves]) {
    U16 largest = exponent_of(bfloats[0]);
    for (size_t i = 1; i < halves; ++i) largest = xsimd::max(largest, exponent_of(bfloats[i]));
    return Ops::largest(largest);
  }

  // `aligned` is the significand under the shared exponent, in 15 bits; `bfloat` gives the sign and tells zeros.
  template <int width>
  [[gnu::always_inline]] static U16 code_of(U16 aligned, U16 bfloat) {
    const U16 zero(0);
    const U16 significand = xsimd::bitwise_andnot(aligned, xsimd::bitwise_cast(exponent_of(bfloat) == zero));
    const U16 magnitude = xsimd::min(round_off<15 - width>(significand), U16((1 << width) - 1));
    return magnitude | xsimd::min(bfloat >> 15, magnitude) << width;
  }

  // No bit that a bfloat16 loses in alignment could change its code, so 16-bit lanes are enough.
  template <int code_bits>
  [[gnu::always_inline]] static Byte pack(BFloat16, const Byte* values, Byte* codes) {
    U16 bfloats[halves], code[halves];
    for (size_t i = 0; i < halves; ++i) bfloats[i] = load_batch<U16>(values, i);
    const uint16_t shared = shared_exponent(bfloats);
    for (size_t i = 0; i < halves; ++i) {
      const U16 aligned = Ops::scale((bfloats[i] & U16(0x7F)) | U16(0x80), U16(shared) - exponent_of(bfloats[i]));
      code[i] = code_of<code_bits - 1>(aligned, bfloats[i]);
    }
    Ops::template store_codes<code_bits>(code, codes);
    return Byte(shared);
  }

  // Aligns in 32 bits, then folds the low nine into one: rounding only asks whether any of them is set.
  [[gnu::always_inline]] static U32 align(U32 bits, U32 shared) {
    const U32 shift = xsimd::min(shared - ((bits + bits) >> 24), U32(31));
    const U32 aligned = ((bits & U32(0x7FFFFF)) | U32(0x800000)) >> shift;
    return (aligned | ((aligned & U32(0x1FF)) + U32(0x1FF))) >> 9;
  }

  template <int code_bits>
  [[gnu::always_inline]] static Byte pack(float, const Byte* values, Byte* codes) {
    U32 bits[words];
    U16 bfloats[halves], code[halves];
    for (size_t i = 0; i < words; ++i) bits[i] = load_batch<U32>(values, i);
    for (size_t i = 0; i < halves; ++i) bfloats[i] = Ops::narrow(bits[2 * i] >> 16, bits[2 * i + 1] >> 16);
    const uint16_t shared = shared_exponent(bfloats);
    for (size_t i = 0; i < halves; ++i) {
      const U16 aligned = Ops::narrow(align(bits[2 * i], U32(shared)), align(bits[2 * i + 1], U32(shared)));
      code[i] = code_of<code_bits - 1>(aligned, bfloats[i]);
    }
    Ops::template store_codes<code_bits>(code, codes);
    return Byte(shared);
  }

  // Converting the magnitude to a float normalises it; the shared exponent is then added to the float's own.
  // Where that sum is negative, ttnn gives +0.
  template <int code_bits>
  [[gnu::always_inline]] static void unpack(int exponent, const Byte* codes, Byte* values) {
    constexpr int width = code_bits - 1;
    static constexpr uint32_t nibble_shifts[] = {0, 4, 8, 12, 16, 20, 24, 28};
    const I32 bias((exponent - 126 - width) * (1 << 23));
    for (size_t i = 0; i < words; ++i) {
      U32 code;
      if constexpr (code_bits == 8) {
        code = Ops::load_bytes(codes + i * U32::size);
      } else {
        code = U32(load<uint32_t>(codes + i * U32::size / 8 * 4)) >>
               U32::load_unaligned(nibble_shifts + i * U32::size % 8);
      }
      const I32 magnitude = xsimd::bitwise_cast<std::int32_t>(code) & I32((1 << width) - 1);
      const I32 normalised = xsimd::bitwise_cast<std::int32_t>(xsimd::to_float(magnitude));
      const I32 scaled = xsimd::bitwise_andnot(normalised + bias, xsimd::bitwise_cast(magnitude == I32(0)));
      const I32 sign = xsimd::bitwise_cast<std::int32_t>(code >> width << 31);
      xsimd::bitwise_cast<Byte>(xsimd::bitwise_andnot(scaled | sign, scaled >> 31))
          .store_unaligned(values + i * sizeof(I32));
    }
  }

  // Interleaving the upper half of the rows with the lower rotates the bits of each element's index by one.
  // After log2(side) rounds, row and column have changed places.
  template <class T>
  [[gnu::always_inline]] static void transpose(const Byte* from, ptrdiff_t from_stride, Byte* to, ptrdiff_t to_stride) {
    using Row = xsimd::batch<T, typename Ops::Arch128>;
    constexpr ptrdiff_t side = Row::size;
    std::array<Row, side> rows;
    for (ptrdiff_t i = 0; i < side; ++i) rows[i] = load_batch<Row>(from + i * from_stride);
#pragma GCC unroll 4
    for (ptrdiff_t round = 1; round < side; round *= 2) {
      const auto before = rows;
      for (ptrdiff_t i = 0; i < side / 2; ++i) {
        rows[2 * i] = xsimd::zip_lo(before[i], before[i + side / 2]);
        rows[2 * i + 1] = xsimd::zip_hi(before[i], before[i + side / 2]);
      }
    }
    for (ptrdiff_t i = 0; i < side; ++i) xsimd::bitwise_cast<Byte>(rows[i]).store_unaligned(to + i * to_stride);
  }
};

}  // namespace
}  // namespace tt_tensor
