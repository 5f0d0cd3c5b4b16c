// Sixteen codes at a time, with AVX2. Float codes go through float16, which holds them all and has no slow subnormals.
#include "tt_tensor/checkpoint/quantized/rows.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#define TT_AVX2 [[gnu::target("avx2,f16c")]]
#endif

namespace tt::quantized {

#ifdef TT_AVX2
namespace {

constexpr Size lanes = 16;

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

// Moved into a float16's fields, an e4m3 code is 256 times too small, and its one NaN is a number.
TT_AVX2 inline Floats from_e4m3(__m128i bytes) {
  const __m256i moved = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7), all_set = _mm256_set1_epi16(0x3F80);
  const __m256i is_nan = _mm256_cmpeq_epi16(moved & all_set, all_set);
  const __m256i number = moved & _mm256_set1_epi16(static_cast<short>(0xBF80));
  const Floats small = from_halves(number ^ (is_nan & _mm256_set1_epi16(0x3F80 ^ 0x7E00)));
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
  if constexpr (kind == Kind::e5m2) return from_e5m2(bytes);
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

}  // namespace
#endif

template <class Out>
RowDecoder<Out> fastest_decoder([[maybe_unused]] const Row& row) {
#ifdef TT_AVX2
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

}  // namespace tt::quantized
