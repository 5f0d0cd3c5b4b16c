#if defined(__x86_64__)
#include <immintrin.h>

#include "tt_tensor/codec/simd/vectorized.hpp"

namespace tt_tensor {
namespace {

struct Avx2 {
  using Arch = xsimd::avx2;
  using U8 = xsimd::batch<Byte, Arch>;

  static void put(U8 bytes, Byte* to) { bytes.store_unaligned(to); }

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

  // Each step interleaves two registers and keeps the larger half, so that one stands for twice as many.
  template <class Get>
  [[gnu::always_inline]] static __m256i largest_of_each(const Get& get) {
    const auto two = [&](size_t i) {
      const __m256i a = get(i), b = get(i + 1);
      return _mm256_max_epu16(_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b));
    };
    const auto four = [&](size_t i) {
      const __m256i a = two(i), b = two(i + 2);
      return _mm256_max_epu16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    };
    const auto eight = [&](size_t i) {
      const __m256i a = four(i), b = four(i + 4);
      return _mm256_max_epu16(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
    };
    const __m256i a = eight(0), b = eight(8);
    return _mm256_max_epu16(_mm256_permute2x128_si256(a, b, 0x20), _mm256_permute2x128_si256(a, b, 0x31));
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

  static __m256i narrow(const xsimd::batch<std::int32_t, Arch> (&words)[4]) {
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]), _mm256_packs_epi32(words[2], words[3]));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }

  template <int code_bits, class Run>
  [[gnu::always_inline]] static void store_codes(__m256i codes, const Run& run, size_t first) {
    if constexpr (code_bits == 4) {
      const __m256i pairs = _mm256_maddubs_epi16(codes, _mm256_set1_epi16(0x1001));
      codes = _mm256_packus_epi16(pairs, pairs);
    }
    const __m128i low = _mm256_castsi256_si128(codes), high = _mm256_extracti128_si256(codes, 1);
    std::memcpy(run.codes(first), &low, 2 * code_bits);
    std::memcpy(run.codes(first + 1), &high, 2 * code_bits);
  }

  static __m256i load_byte_pairs(const Byte* from) { return _mm256_cvtepi8_epi16(load<__m128i>(from)); }

  static __m256i load_bytes(const Byte* from) {
    return _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<std::int64_t>(from)));
  }
};

// An ordinary store first reads the line that it overwrites.
struct StreamingAvx2 : Avx2 {
  static void put(U8 bytes, Byte* to) { _mm256_stream_si256(reinterpret_cast<__m256i*>(to), bytes); }
};

struct Isa : Vectorized<Avx2> {
  struct Streaming : Vectorized<StreamingAvx2> {
    static void finish() { _mm_sfence(); }
  };
};

}  // namespace

constinit const Kernels avx2_kernels = make_kernels<Isa>("avx2");

}  // namespace tt_tensor
#endif
