// Sixteen codes at a time with AVX2, and twice as many of the usual kinds with AVX-512. Float codes go through
// float16, which holds them all and has no slow subnormals.
#include "tt_tensor/weights/quantized/rows.hpp"

#if defined(__x86_64__)
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 says so of its own AVX-512 header
#endif
#include <immintrin.h>
#define TT_AVX2 [[gnu::target("avx2,f16c")]]
#define TT_AVX512 [[gnu::target("avx512bw,f16c")]]
#endif

namespace tt_tensor::quantized {

#ifdef TT_AVX2
namespace {

constexpr Size lanes = 16, wide = 2 * lanes;

struct Floats {
  __m256 low, high;
};

TT_AVX2 inline Floats from_halves(__m256i halves) {
  return {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

TT_AVX2 inline Floats from_int8(__m128i bytes) {
  return {_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)),
          _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_unpackhi_epi64(bytes, bytes)))};
}

// An e5m2 code is the upper byte of a float16.
TT_AVX2 inline Floats from_e5m2(__m128i bytes) {
  return from_halves(_mm256_slli_epi16(_mm256_cvtepu8_epi16(bytes), 8));
}

// All NaNs become the one that the tables hold. A block float keeps a NaN's sign, which must not depend on the decoder.
constexpr short half_nan = 0x7E00;

TT_AVX2 inline __m128i with_one_nan(__m128i e5m2) {
  return _mm_blendv_epi8(e5m2, _mm_set1_epi8(half_nan >> 8),
                         _mm_cmpgt_epi8(e5m2 & _mm_set1_epi8(0x7F), _mm_set1_epi8(0x7C)));
}

// Moved into a float16's fields, an e4m3 code is 256 times too small, and its one NaN is a number.
TT_AVX2 inline Floats from_e4m3(__m128i bytes) {
  const __m256i moved = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7), all_set = _mm256_set1_epi16(0x3F80);
  const __m256i is_nan = _mm256_cmpeq_epi16(moved & all_set, all_set);
  const __m256i number = moved & _mm256_set1_epi16(static_cast<short>(0xBF80));
  const Floats small = from_halves(_mm256_blendv_epi8(number, _mm256_set1_epi16(half_nan), is_nan));
  return {small.low * 256.0f, small.high * 256.0f};
}

template <Kind kind>
TT_AVX2 inline Floats values_at(const std::uint8_t* codes, Size column) {
  if constexpr (kind == Kind::e2m1 || kind == Kind::offset_int4) {
    const __m128i pairs = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(codes + (column >> 1)));
    const __m128i nibbles = _mm_unpacklo_epi8(pairs, _mm_srli_epi16(pairs, 4)) & _mm_set1_epi8(15);
    if constexpr (kind == Kind::offset_int4) return from_int8(_mm_sub_epi8(nibbles, _mm_set1_epi8(8)));
    // 0, 0.5, 1, 1.5, 2, 3, 4 and 6 in e5m2, from the lowest byte up, and then their negatives.
    const __m128i as_e5m2 = _mm_set_epi64x(static_cast<long long>(0xC6C4C2C0BEBCB880), 0x464442403E3C3800);
    return from_e5m2(_mm_shuffle_epi8(as_e5m2, nibbles));
  }
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(codes + column));
  if constexpr (kind == Kind::e4m3) return from_e4m3(bytes);
  if constexpr (kind == Kind::e5m2) return from_e5m2(with_one_nan(bytes));
  return from_int8(kind == Kind::int8 ? bytes : bytes ^ _mm_set1_epi8(-128));
}

TT_AVX2 inline void store(Floats values, float* out) {
  _mm256_storeu_ps(out, values.low);
  _mm256_storeu_ps(out + 8, values.high);
}

TT_AVX2 inline __m256i rounded(__m256 values) {
  const __m256i bits = _mm256_castps_si256(values), odd = _mm256_srli_epi32(bits, 16) & _mm256_set1_epi32(1);
  return _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7FFF)), 16);
}

TT_AVX2 inline void store(Floats values, std::uint16_t* out) {
  const __m256i mixed = _mm256_packus_epi32(rounded(values.low), rounded(values.high));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_permute4x64_epi64(mixed, 0b11011000));
}

// No vector may straddle two groups.
template <Kind kind, class Out>
TT_AVX2 void decode_vectors(const Row& given, Size first, Size end, Out* out) {
  const Row row = given;  // or each store could change it
  const Size start = std::min(end, (first + lanes - 1) / lanes * lanes), stop = std::max(start, end / lanes * lanes);
  if (first < start) decode_plainly(given, first, start, out);
  for (Size group = start / row.group_width, column = start; column < stop; ++group) {
    const __m256 scale = _mm256_set1_ps(tamed(row.scale(group)));
    const __m256 zero_point = _mm256_set1_ps(tamed(row.zero_point(group)));
    for (const Size edge = std::min(stop, (group + 1) * row.group_width); column < edge; column += lanes) {
      const auto [low, high] = values_at<kind>(row.codes, column);
      store({(low - zero_point) * scale, (high - zero_point) * scale}, out + (column - first));
    }
  }
  if (stop < end) decode_plainly(given, stop, end, out + (stop - first));
}

// Four bits have sixteen values, so one vector holds all that a group can decode to, and each code picks its own.
TT_AVX512 inline void store_picked(__m512 values, __m512i codes, float* out) {
  _mm512_storeu_ps(out, _mm512_permutexvar_ps(_mm512_cvtepu16_epi32(_mm512_castsi512_si256(codes)), values));
  _mm512_storeu_ps(out + 16, _mm512_permutexvar_ps(_mm512_cvtepu16_epi32(_mm512_extracti64x4_epi64(codes, 1)), values));
}

TT_AVX512 inline void store_picked(__m512 values, __m512i codes, std::uint16_t* out) {
  const __m512i bits = _mm512_castps_si512(values), odd = _mm512_srli_epi32(bits, 16) & _mm512_set1_epi32(1);
  const __m512i sums = _mm512_add_epi32(_mm512_add_epi32(bits, odd), _mm512_set1_epi32(0x7FFF));
  const __m512i upper_halves = _mm512_slli_epi16(codes, 1) | _mm512_set1_epi16(1);
  _mm512_storeu_si512(out, _mm512_permutexvar_epi16(upper_halves, sums));
}

TT_AVX512 inline __m512i nibbles_at(const std::uint8_t* codes) {
  const __m512i pairs = _mm512_cvtepu8_epi32(load<__m128i>(codes));
  return (pairs | _mm512_slli_epi32(pairs, 12)) & _mm512_set1_epi16(15);
}

// As in MXFP4, each vector has a scale of one byte and nothing else. With groups so short, a general loop would spend
// most of its time between them. The NaNs in a table of scales are tame already.
template <class Out>
TT_AVX512 void decode_short_groups(const Row& row, Size first, Size end, Out* out) {
  const Size start = std::min(end, (first + wide - 1) / wide * wide), stop = std::max(start, end / wide * wide);
  const __m512 unscaled = _mm512_loadu_ps(row.values);
  const Numbers scales = row.scales;
  const std::uint8_t* const codes = row.codes;
  if (first < start) decode_plainly(row, first, start, out);
  for (Size group = start / wide; group < stop / wide; ++group) {
    const float scale = scales.table[scales.data[group * scales.stride]];
    store_picked(unscaled * scale, nibbles_at(codes + group * lanes), out + (group * wide - first));
  }
  if (stop < end) decode_plainly(row, stop, end, out + (stop - first));
}

// Any codes of four bits, or e4m3 as in `from_e4m3`.
template <int bits, class Out>
TT_AVX512 void decode_wide_vectors(const Row& given, Size first, Size end, Out* out) {
  const Row row = given;
  const Size start = std::min(end, (first + wide - 1) / wide * wide), stop = std::max(start, end / wide * wide);
  const __m512 unscaled = _mm512_loadu_ps(row.values);
  if (first < start) decode_plainly(given, first, start, out);
  for (Size group = start / row.group_width, column = start; column < stop; ++group) {
    const float scale = tamed(row.scale(group)), zero_point = tamed(row.zero_point(group));
    for (const Size edge = std::min(stop, (group + 1) * row.group_width); column < edge; column += wide) {
      const std::uint8_t* codes = row.codes + (column >> (bits == 4));
      Out* const to = out + (column - first);
      if constexpr (bits == 4) {
        store_picked((unscaled - zero_point) * scale, nibbles_at(codes), to);
      } else {
        const __m512i bytes = _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes)));
        const __m512i moved = _mm512_slli_epi16(bytes, 7), all_set = _mm512_set1_epi16(0x3F80);
        const __m512i number = moved & _mm512_set1_epi16(static_cast<short>(0xBF80));
        const __m512i halves = _mm512_mask_blend_epi16(_mm512_cmpeq_epi16_mask(moved & all_set, all_set), number,
                                                       _mm512_set1_epi16(half_nan));
        _mm512_storeu_ps(to, (_mm512_cvtph_ps(_mm512_castsi512_si256(halves)) * 256.0f - zero_point) * scale);
        _mm512_storeu_ps(to + 16,
                         (_mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1)) * 256.0f - zero_point) * scale);
      }
    }
  }
  if (stop < end) decode_plainly(given, stop, end, out + (stop - first));
}

}  // namespace
#endif

template <class Out>
RowDecoder<Out> fastest_decoder([[maybe_unused]] const Row& row) {
#ifdef TT_AVX2
  if (__builtin_cpu_supports("avx512bw") && !row.groups && row.group_width % wide == 0) {
    const bool only_byte_scales = row.scales.item_size == 1 && !row.zero_points.item_size && row.global_scale == 1;
    if (row.bits == 4 && row.group_width == wide && only_byte_scales) return decode_short_groups<Out>;
    if (row.bits == 4) return decode_wide_vectors<4, Out>;
    if constexpr (sizeof(Out) == sizeof(float)) {
      if (row.kind == Kind::e4m3) return decode_wide_vectors<8, Out>;
    }
  }
  // Every processor with AVX2 has F16C.
  if (__builtin_cpu_supports("avx2") && !row.groups && row.group_width % lanes == 0) {
    switch (row.kind) {
      case Kind::e4m3:
        return decode_vectors<Kind::e4m3, Out>;
      case Kind::e5m2:
        return decode_vectors<Kind::e5m2, Out>;
      case Kind::e2m1:
        return decode_vectors<Kind::e2m1, Out>;
      case Kind::int8:
        return decode_vectors<Kind::int8, Out>;
      case Kind::offset_int8:
        return decode_vectors<Kind::offset_int8, Out>;
      case Kind::offset_int4:
        return decode_vectors<Kind::offset_int4, Out>;
      case Kind::other:
        break;
    }
  }
#endif
  return decode_plainly<Out>;
}

template RowDecoder<float> fastest_decoder(const Row&);
template RowDecoder<std::uint16_t> fastest_decoder(const Row&);

}  // namespace tt_tensor::quantized
