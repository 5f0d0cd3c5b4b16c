// Packing transposed tiles of float32 with AVX-512's float arithmetic, in half the steps that `Quantizer` needs for
// them. It knows only ttnn's rounding and ordinary exponents, and leaves any other block to `Packer`.
//
// A face comes as sixteen registers, and each lane is a group. Scaled by its group's power of two, a magnitude lies
// below `limit`, and its code is the nearest whole number.
#pragma once

#include <immintrin.h>

#include "tt_tensor/codec/simd/packer.hpp"

namespace tt_tensor {
namespace {

template <class Ops, int code_bits>
class Scaler {
 public:
  // Tells whether all groups were ordinary, and so are right.
  TT_TENSOR_FLATTEN static bool pack_transposed(const Rows from, const TileBlock to) {
    __mmask16 unusual = 0;
    for_each_transposed_tile<sizeof(float)>(from, to, [&](const Byte* corner, Byte* tile) {
      Byte exponents[usual_side * usual_side / group_size];
      for (size_t right = 0; right < 2; ++right) {
        const Byte* const rows = corner + ptrdiff_t(right * group_size) * from.stride;
        prefetch_rows(rows, from, group_size, usual_side * sizeof(float));
        for (size_t lower = 0; lower < 2; ++lower) {
          const size_t group = (2 * lower + right) * face_height;
          unusual |= pack_face(rows + lower * face_height * sizeof(float), from.stride, exponents + group,
                               tile + sizeof exponents + group * 2 * code_bits, to.streaming);
        }
      }
      Ops::put(U8::load_unaligned(exponents), tile, to.streaming);
    });
    if (to.streaming) Ops::finish_streaming();
    return !unusual;
  }

 private:
  using U8 = typename Ops::U8;
  using U32 = xsimd::batch<uint32_t, xsimd::avx512bw>;
  static constexpr int width = code_bits - 1, limit = 1 << width, mantissa_bits = 23, bias = 127;
  // Below this exponent, a subnormal could get a code, though ttnn flushes it.
  static constexpr int lowest_exponent = 8;

  static U32 magnitude(U32 bits) { return bits & U32(0x7FFF'FFFF); }

  // A value's code, less `limit`. Rounding the difference down drops the very bits that ttnn's aligning shifts out.
  static __m512i lowered_code(U32 bits, __m512 scale) {
    const __m512 lowered = _mm512_fmsub_round_ps(_mm512_castsi512_ps(magnitude(bits)), scale, _mm512_set1_ps(limit),
                                                 _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_cvt_roundps_epi32(lowered, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }

  // Four registers as one of bytes. A number that does not fit keeps its sign.
  static __m512i narrowed(const auto& get) {
    return _mm512_packs_epi16(_mm512_packs_epi32(get(0), get(1)), _mm512_packs_epi32(get(2), get(3)));
  }

  // The finished codes of four registers, a byte each. A code of zero has no sign.
  static U8 codes_of(const U32* values, __m512 scale) {
    const __m512i lowered = narrowed([&](size_t i) { return lowered_code(values[i], scale); });
    const U8 magnitudes = U8(_mm512_min_epi8(lowered, _mm512_set1_epi8(-1))) + U8(limit);
    const U8 nonzero_on_top = magnitudes + U8(0x7F);
    const U8 signs = U8(narrowed([&](size_t i) { return values[i]; })) & nonzero_on_top & U8(0x80);
    return magnitudes | U8(_mm512_srli_epi16(signs, 8 - code_bits));
  }

  // Returns the groups that are not ordinary.
  static __mmask16 pack_face(const Byte* corner, ptrdiff_t stride, Byte* exponents, Byte* codes, bool streaming) {
    U32 values[group_size];
#pragma GCC unroll 16
    for (size_t i = 0; i < group_size; ++i) values[i] = _mm512_loadu_si512(corner + ptrdiff_t(i) * stride);
    const auto two = [&](size_t i) { return xsimd::max(magnitude(values[i]), magnitude(values[i + 1])); };
    const auto four = [&](size_t i) { return xsimd::max(two(i), two(i + 2)); };
    const auto eight = [&](size_t i) { return xsimd::max(four(i), four(i + 4)); };
    const U32 exponent = xsimd::max(eight(0), eight(8)) >> mantissa_bits;
    store(exponents, _mm512_cvtepi32_epi8(exponent));
    const U32 scale_exponent = U32(2 * bias + width - 1) - xsimd::max(exponent, U32(lowest_exponent));
    const __m512 scale = _mm512_castsi512_ps(scale_exponent << mantissa_bits);

    U8 rows[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) rows[i] = codes_of(values + 4 * i, scale);
    put_transposed(rows, codes, streaming);
    const __mmask16 nonzero = _mm512_test_epi32_mask(exponent, exponent);
    return _mm512_mask_cmpge_epu32_mask(nonzero, exponent - U32(lowest_exponent), U32(255 - lowest_exponent));
  }

  // Each piece of `rows` has four codes of each of four groups, code by code. A face has them group by group.
  static void put_transposed(U8* rows, Byte* codes, bool streaming) {
    Ops::transpose_pieces(rows);
    const __m512i group_order = Ops::indices([](size_t i) { return i % 16 * 4 + i / 16; });
    const auto by_group = [&](size_t i) { return U8(_mm512_permutexvar_epi8(group_order, rows[i])); };
#pragma GCC unroll 4
    for (size_t i = 0; i < code_bits / 2; ++i) {
      Ops::put(code_bits == 8 ? by_group(i) : Ops::low_nibbles(by_group(2 * i), by_group(2 * i + 1)),
               codes + i * U8::size, streaming);
    }
  }
};

template <class Ops>
Losses pack_transposed_by_scaling(Rows from, const TileBlock& to) {
  if (from.element == Element::Float32 && to.format.code_bits && to.rounding == Rounding::Ttnn) {
    const auto pack = to.format.code_bits == 8 ? Scaler<Ops, 8>::pack_transposed : Scaler<Ops, 4>::pack_transposed;
    if (pack(from, to)) return loss::none;
  }
  return Packer<Ops>::pack_transposed(from, to);
}

}  // namespace
}  // namespace tt_tensor
