#if defined(__x86_64__)
#include <immintrin.h>

#include "tt_tensor/codec/simd/vectorized.hpp"

namespace tt_tensor {
namespace {

struct Avx2 {
  using U8 = xsimd::batch<Byte, xsimd::avx2>;
  using U16 = xsimd::batch<uint16_t, xsimd::avx2>;

  static void put(__m256i bytes, Byte* to, bool streaming) {
    streaming ? _mm256_stream_si256(reinterpret_cast<__m256i*>(to), bytes) : U8(bytes).store_unaligned(to);
  }

  static void finish_streaming() { _mm_sfence(); }

  static __m256i load_halves(const Byte* first, const Byte*) { return U8::load_unaligned(first); }

  static __m256i load_float16s(const Byte* from) { return _mm256_castps_si256(_mm256_cvtph_ps(load<__m128i>(from))); }

  static __m256i shuffle(__m256i bytes, __m256i indices) { return _mm256_shuffle_epi8(bytes, indices); }

  static __m256i swap_pieces(__m256i pieces) { return _mm256_permute2x128_si256(pieces, pieces, 1); }

  static void transpose_pieces(U8* rows) {
    const __m256i a = rows[0], b = rows[1];
    rows[0] = _mm256_permute2x128_si256(a, b, 0x20), rows[1] = _mm256_permute2x128_si256(a, b, 0x31);
  }

  static Halves<U16> split(__m256i first, __m256i second) {
    const __m256i sort =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    first = shuffle(first, sort), second = shuffle(second, sort);
    return {_mm256_permute4x64_epi64(_mm256_unpackhi_epi64(first, second), 0xD8),
            _mm256_permute4x64_epi64(_mm256_unpacklo_epi64(first, second), 0xD8)};
  }

  static __m256i high_bytes(U16 first, U16 second) {
    return _mm256_permute4x64_epi64(_mm256_packus_epi16(first >> 8, second >> 8), 0xD8);
  }

  static __m256i high_nibbles(U16 a, U16 b, U16 c, U16 d) {
    const auto pairs = [](U16 first, U16 second) {
      return _mm256_maddubs_epi16(_mm256_packus_epi16(first >> 12, second >> 12), U16(0x1001));
    };
    return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pairs(a, b), pairs(c, d)),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }

  static void store_exponents(U16 reduced, Byte* to, size_t) {
    const __m128i low = _mm256_castsi256_si128(reduced >> 8);
    store(to, _mm_cvtsi128_si64(_mm_packus_epi16(low, low)));
  }

  // There is no variable shift of 16 bits, so a power of two is looked up. An index with its top bit set gives 0.
  static U16 align(__m256i bits, __m256i magnitude, __m256i ceiling) {
    const __m256i distance = _mm256_adds_epu8(_mm256_sub_epi16(ceiling, magnitude), U16(0x7080));
    const __m256i index = _mm256_or_si256(distance, _mm256_cmpeq_epi8(magnitude, _mm256_setzero_si256()));
    return _mm256_mulhi_epu16(bits, shuffle(_mm256_setr_epi64x(0x0102040810204080, 0, 0x0102040810204080, 0), index));
  }

  static void store_pieces(__m256i pieces, Byte* to, ptrdiff_t step) {
    store(to, _mm256_castsi256_si128(pieces));
    store(to + step, _mm256_extracti128_si256(pieces, 1));
  }

  template <class T>
  static void interleave(__m256i a, __m256i b, U8& low, U8& high) {
    if constexpr (sizeof(T) == 1) low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
    if constexpr (sizeof(T) == 2) low = _mm256_unpacklo_epi16(a, b), high = _mm256_unpackhi_epi16(a, b);
    if constexpr (sizeof(T) == 4) low = _mm256_unpacklo_epi32(a, b), high = _mm256_unpackhi_epi32(a, b);
    if constexpr (sizeof(T) == 8) low = _mm256_unpacklo_epi64(a, b), high = _mm256_unpackhi_epi64(a, b);
  }

  // Byte indices that put each bfloat16 above two zeros: a set top bit selects zero.
  static __m256 load_bfloat16s(const Byte* from) {
    const __m256i spread = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080, 0x0B0A8080,
                                             0x0D0C8080, 0x0F0E8080);
    const __m256i twice = _mm256_broadcastsi128_si256(load<__m128i>(from));
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(twice, spread));
  }

  // Packing stays within each half of a register, so the pieces are put in order afterwards.
  static __m256i narrow(__m256i first, __m256i second) {
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(first, second), 0xD8);
  }

  static xsimd::batch<std::int32_t, xsimd::avx2> load_byte_pairs(const Byte* from) {
    return _mm256_cvtepi8_epi16(load<__m128i>(from));
  }

  static __m256i load_bytes(const Byte* from) {
    return _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<std::int64_t>(from)));
  }
};

}  // namespace

constinit const Kernels avx2_kernels = vector_kernels<Avx2>("avx2");

}  // namespace tt_tensor
#endif
