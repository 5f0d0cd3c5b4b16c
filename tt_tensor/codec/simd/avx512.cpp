// Packing, widening, regrouping, and unpacking to bfloat16. The other kernels wait for memory as it is, and stay those
// of AVX2.
#if defined(__x86_64__)
// GCC 12 warns of the undefined values in its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "tt_tensor/codec/simd/loops.hpp"
#include "tt_tensor/codec/simd/realigning.hpp"
#include "tt_tensor/codec/simd/scaling.hpp"
#include "tt_tensor/codec/simd/shortening.hpp"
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
    if constexpr (sizeof(T) == 1) low = _mm512_unpacklo_epi8(a, b), high = _mm512_unpackhi_epi8(a, b);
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

  // Codes of four bits, from a byte each to two in a byte.
  static U8 low_nibbles(U8 first, U8 second) {
    const auto pairs = [](U8 codes) { return _mm512_maddubs_epi16(codes, U16(0x1001)); };
    return _mm512_permutex2var_epi8(pairs(first), indices([](size_t i) { return 2 * i; }), pairs(second));
  }

  // A code of four bits stands for the same value as a byte that has it in its upper half.
  template <int code_bits>
  static U8 load_codes(const Byte* from) {
    if constexpr (code_bits == 8) return U8::load_unaligned(from);
    const U16 pairs = _mm512_cvtepu8_epi16(load<__m256i>(from));
    return xsimd::bitwise_cast<Byte>((pairs << 4 | pairs << 8) & U16(0xF0F0));
  }

  // `entry(magnitude)` for each code. The 128 entries fit two registers.
  template <class Entry>
  static U8 look_up(U8 codes, Entry entry) {
    return _mm512_permutex2var_epi8(indices(entry), codes, indices([](size_t i) { return Entry{}(i + 64); }));
  }

  // The even groups are in the lower half of the register, and the odd ones in the upper.
  static void store_exponents(__m512i reduced, Byte* to, size_t apart) {
    const __m512i order = indices([](size_t i) { return i % 2 * 32 + i / 2 * 2 + 1; });
    const __m128i exponents = _mm512_castsi512_si128(_mm512_permutexvar_epi8(order, reduced));
    store(to, exponents[0]), store(to + apart, exponents[1]);
  }

  static U16 align(__m512i bits, U16 magnitude, U16 ceiling) {
    const __mmask32 normal = _mm512_test_epi16_mask(magnitude, U16(0xFF00));
    return _mm512_maskz_srlv_epi16(normal, bits, (ceiling + U16(0x100) - magnitude) >> 8);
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

// Unpacks 64 codes at a time, by looking up a bfloat16's fields.
template <int code_bits>
struct Unpacker : Avx512 {
  static constexpr int magnitude_bits = 7;

  // Four groups, one in each piece: their first eight values in `left`, and the rest in `right`.
  // Returns which values may be subnormal or not finite. Those are wrong.
  static __mmask64 unpack_groups(const Byte* exponents, const Byte* stored, U8& left, U8& right) {
    const U8 codes = load_codes<code_bits>(stored);
    const U8 shared = shuffle(_mm512_set1_epi32(load<int>(exponents)), indices([](size_t i) { return i / 16; }));
    const __mmask64 nonzero = _mm512_test_epi8_mask(codes, U8(0x7F));
    const U8 leading_zeros = look_up(codes, [](size_t m) { return magnitude_bits - std::bit_width(m); });
    const U8 mantissa = look_up(codes, [](size_t m) { return m << (8 - std::bit_width(m)) & 0x7F; });
    const U16 exponent = _mm512_maskz_sub_epi8(nonzero, shared, leading_zeros);
    const auto with_top_bits = [](__m512i top, __m512i rest) {
      return _mm512_ternarylogic_epi32(U8(0x80), top, rest, 0xCA);  // the first chooses between the others
    };
    interleave<Byte>(with_top_bits(exponent << 7, mantissa), with_top_bits(codes, exponent >> 1), left, right);
    return _mm512_mask_cmpge_epu8_mask(nonzero, shared - U8(magnitude_bits), U8(255 - magnitude_bits));
  }

  // Tells whether all values were ordinary, and so are right.
  TT_TENSOR_FLATTEN static bool unpack_strips(const TileBlock from, const Rows to) {
    const size_t codes = from.format.exponent_bytes();
    const ptrdiff_t ahead = prefetch_distance(from);
    __mmask64 unusual = 0;
    for_each_strip<sizeof(BFloat16)>(to, from, unpacking_strip, [&](Byte* corner, const Byte* tile, size_t first) {
      U8 rows[unpacking_strip];
      for (size_t face = 0; face < 2; ++face) {
        const size_t group = first + face * face_height;
        const Byte* const stored = tile + codes + group * 2 * code_bits;
        prefetch(stored, ahead);
        unusual |= unpack_groups(tile + group, stored, rows[2 * face], rows[2 * face + 1]);
      }
      prefetch(tile, ahead);
      transpose_pieces(rows);
      for (size_t row = 0; row < unpacking_strip; ++row) rows[row].store_unaligned(corner + ptrdiff_t(row) * to.stride);
    });
    return !unusual;
  }
};

void unpack_by_look_up(const TileBlock& from, Rows to) {
  const TileFormat format = from.format;
  if (format.code_bits && format.width == usual_side && format.height >= face_height &&
      to.element == Element::BFloat16) {
    if (format.code_bits == 8 ? Unpacker<8>::unpack_strips(from, to) : Unpacker<4>::unpack_strips(from, to)) return;
  }
  avx2_kernels.unpack(from, to);
}

}  // namespace

Kernels avx512_kernels() {
  Kernels kernels = avx2_kernels;
  kernels.name = "avx512";
  kernels.widen = &widen_rows<Avx512, Avx512::LookUp>;
  kernels.pack = &pack<Packer<Avx512>>;
  kernels.pack_transposed = &pack_transposed_by_scaling<Avx512>;
  kernels.unpack = &unpack_by_look_up;
  kernels.shorten = &shorten;
  kernels.realign = &realign<Avx512>;
  return kernels;
}

}  // namespace tt_tensor
#endif
