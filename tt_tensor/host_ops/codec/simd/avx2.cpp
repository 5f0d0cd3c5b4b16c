#if defined(__x86_64__)
#include <immintrin.h>

#include "tt_tensor/host_ops/codec/simd/vectorized.hpp"

namespace tt_tensor {
namespace {

struct Avx2 {
  using Arch = xsimd::avx2;
  using Arch128 = xsimd::sse2;

  // The one horizontal instruction finds a minimum, so flip the lanes around it.
  static uint16_t largest(__m256i lanes) {
    const __m128i half = _mm_max_epu16(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
    const __m128i ones = _mm_set1_epi16(-1);
    return uint16_t(_mm_cvtsi128_si32(_mm_xor_si128(_mm_minpos_epu16(_mm_xor_si128(half, ones)), ones)));
  }

  // There is no 16-bit shift by lane, so look up a factor. The saturating addition sets the top bit, which
  // makes the lookup give zero, in every high byte and for every distance past the table.
  static __m256i scale(__m256i values, __m256i distances) {
    const __m256i factors = _mm256_broadcastsi128_si256(_mm_set_epi64x(0, 0x0102040810204080));
    const __m256i indices = _mm256_adds_epu8(distances, _mm256_set1_epi16(short(0x8070)));
    return _mm256_mullo_epi16(values, _mm256_shuffle_epi8(factors, indices));
  }

  static __m256i narrow(__m256i first, __m256i second) {
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(first, second), 0xD8);
  }

  template <int code_bits>
  static void store_codes(const xsimd::batch<uint16_t, Arch> (&codes)[1], Byte* to) {
    const __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(codes[0]), _mm256_extracti128_si256(codes[0], 1));
    if constexpr (code_bits == 8) {
      std::memcpy(to, &bytes, 16);
    } else {
      const __m128i pairs = _mm_maddubs_epi16(bytes, _mm_set1_epi16(0x1001));
      store(to, _mm_cvtsi128_si64(_mm_packus_epi16(pairs, pairs)));
    }
  }

  static __m256i load_bytes(const Byte* from) {
    return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<std::int64_t>(from)));
  }
};

}  // namespace

constinit const Kernels avx2_kernels = make_kernels<Vectorized<Avx2>>("avx2");

}  // namespace tt_tensor
#endif
