// Packing and widening. The other kernels wait for memory as it is, and stay those of AVX2.
#if defined(__x86_64__)
// GCC 12 warns of the undefined values in its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "tt_tensor/codec/simd/widening.hpp"

namespace tt_tensor {
namespace {

struct Avx512 {
  using U8 = xsimd::batch<Byte, xsimd::avx512bw>;
  using U16 = xsimd::batch<uint16_t, xsimd::avx512bw>;

  // A register whose byte i is `index(i)`.
  template <class Index>
  static __m512i indices(Index) {
    static constexpr auto bytes = [] {
      std::array<Byte, U8::size> all;
      for (size_t i = 0; i < all.size(); ++i) all[i] = Byte(Index{}(i));
      return all;
    }();
    return _mm512_loadu_si512(&bytes);
  }

  static void put(__m512i bytes, Byte* to, bool streaming) {
    streaming ? _mm512_stream_si512(reinterpret_cast<__m512i*>(to), bytes) : _mm512_storeu_si512(to, bytes);
  }

  static void finish_streaming() { _mm_sfence(); }

  static __m512i load_halves(const Byte* first, const Byte* second) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(load<__m256i>(first)), load<__m256i>(second), 1);
  }

  static __m512i load_float16s(const Byte* from) { return _mm512_castps_si512(_mm512_cvtph_ps(load<__m256i>(from))); }

  template <class T>
  static void interleave(__m512i a, __m512i b, U8& low, U8& high) {
    if constexpr (sizeof(T) == 2) low = _mm512_unpacklo_epi16(a, b), high = _mm512_unpackhi_epi16(a, b);
    if constexpr (sizeof(T) == 4) low = _mm512_unpacklo_epi32(a, b), high = _mm512_unpackhi_epi32(a, b);
    if constexpr (sizeof(T) == 8) low = _mm512_unpacklo_epi64(a, b), high = _mm512_unpackhi_epi64(a, b);
  }

  static __m512i shuffle(__m512i bytes, __m512i order) { return _mm512_shuffle_epi8(bytes, order); }

  static __m512i swap_pieces(__m512i pieces) { return _mm512_shuffle_i64x2(pieces, pieces, 0xB1); }

  static void transpose_pieces(U8* rows) {
    for (int round = 0; round < 2; ++round) {
      const __m512i a = rows[0], b = rows[1], c = rows[2], d = rows[3];
      rows[0] = _mm512_shuffle_i64x2(a, b, 0x88), rows[1] = _mm512_shuffle_i64x2(c, d, 0x88);
      rows[2] = _mm512_shuffle_i64x2(a, b, 0xDD), rows[3] = _mm512_shuffle_i64x2(c, d, 0xDD);
    }
  }

  static Halves<U16> split(__m512i first, __m512i second) {
    return {_mm512_permutex2var_epi8(first, indices([](size_t i) { return i / 2 * 4 + i % 2 + 2; }), second),
            _mm512_permutex2var_epi8(first, indices([](size_t i) { return i / 2 * 4 + i % 2; }), second)};
  }

  static __m512i high_bytes(__m512i first, __m512i second) {
    return _mm512_permutex2var_epi8(first, indices([](size_t i) { return 2 * i + 1; }), second);
  }

  static __m512i high_nibbles(U16 a, U16 b, U16 c, U16 d) {
    const auto pairs = [](U16 both) { return (both & U16(0xF000)) | (both << 4 & U16(0x0F00)); };
    return high_bytes(pairs(high_bytes(a, b)), pairs(high_bytes(c, d)));
  }

  // The even groups are in the lower half of the register, and the odd ones in the upper.
  static void store_exponents(__m512i reduced, Byte* to, size_t apart) {
    const __m512i order = indices([](size_t i) { return i % 2 * 32 + i / 2 * 2 + 1; });
    const __m128i exponents = _mm512_castsi512_si128(_mm512_permutexvar_epi8(order, reduced));
    store(to, exponents[0]), store(to + apart, exponents[1]);
  }

  static U16 align(__m512i bits, U16 magnitude, U16 ceiling) {
    const __mmask32 normal = _mm512_test_epi16_mask(magnitude, U16(0xFF00));
    return _mm512_maskz_srlv_epi16(normal, bits, ((ceiling - magnitude) >> 8) + U16(1));
  }

  // The low bytes of the table fill four registers, and so do the high ones.
  struct LookUp {
    static constexpr size_t count = U8::size;
    U8 low[4], high[4];

    explicit LookUp(const ByteTable& table) {
      for (size_t i = 0; i < 4; ++i) {
        const U16 first = U16::load_unaligned(&table[64 * i]), second = U16::load_unaligned(&table[64 * i + 32]);
        low[i] = high_bytes(first << 8, second << 8), high[i] = high_bytes(first, second);
      }
    }

    void operator()(const Byte* from, Byte* to) const {
      // Interleaving stays within each piece, so the quarters of the two results are dealt out first.
      const __m512i bytes =
          _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), _mm512_loadu_si512(from));
      const auto pick = [&](const U8* plane) {
        return _mm512_mask_blend_epi8(_mm512_movepi8_mask(bytes), _mm512_permutex2var_epi8(plane[0], bytes, plane[1]),
                                      _mm512_permutex2var_epi8(plane[2], bytes, plane[3]));
      };
      const __m512i lows = pick(low), highs = pick(high);
      _mm512_storeu_si512(to, _mm512_unpacklo_epi8(lows, highs));
      _mm512_storeu_si512(to + U8::size, _mm512_unpackhi_epi8(lows, highs));
    }
  };
};

}  // namespace

Kernels avx512_kernels() {
  Kernels kernels = avx2_kernels;
  kernels.name = "avx512";
  kernels.widen = &widen_rows<Avx512, Avx512::LookUp>;
  kernels.pack = &pack<Packer<Avx512>>;
  kernels.pack_transposed = &Packer<Avx512>::pack_transposed;
  return kernels;
}

}  // namespace tt_tensor
#endif
