// From block floats to block floats with other groups, in AVX-512's lanes of one byte. A face is four registers, with a
// group in each piece. Its codes move as they are, each beside its old exponent, and are then aligned to the largest
// in their new group. It knows only ttnn's rounding, and values that a normal float holds.
#pragma once

#include <immintrin.h>

#include <xsimd/xsimd.hpp>

#include "tt_tensor/codec/simd/strips.hpp"

namespace tt_tensor {
namespace {

template <class Ops, int code_bits>
class Realigner {
  using U8 = typename Ops::U8;
  using Registers = std::array<U8, 4>;

 public:
  // Tells whether all values were ordinary, and so are right.
  TT_TENSOR_FLATTEN static bool realign(const TileBlock from, const Reading reading, const TileBlock to) {
    const size_t first_down = from.first_row / face_height, first_across = reading.inset / group_size;
    if (reading.transposed) {
      return fill(to, [&](size_t down, size_t across) {
        return transposed(face_at(from, first_down + across, first_across + down));
      });
    }
    // A new face is cut from two old ones that lie side by side.
    const size_t shift = reading.inset % group_size, last_across = 2 * to.across - 1;
    const U8 lane_columns = Ops::indices([](size_t i) { return i % group_size; });
    const U8 columns = (reading.reversed ? U8(group_size - 1) - lane_columns : lane_columns) + U8(Byte(shift));
    const U8 in_right = columns & U8(group_size), rows = Ops::indices([](size_t i) { return i / group_size; });
    const U8 code_order = (rows << 4) + (columns - in_right) + (in_right << 2), exponent_order = rows + in_right;
    return fill(to, [&](size_t down, size_t across) {
      const size_t left = first_across + (reading.reversed ? last_across - across : across);
      return cut(face_at(from, first_down + down, left), face_at(from, first_down + down, left + (shift > 0)),
                 code_order, exponent_order);
    });
  }

 private:
  static constexpr int width = code_bits - 1, lowest_exponent = 7;
  static constexpr size_t tile_groups = usual_side * usual_side / group_size, face_bytes = face_height * 2 * code_bits;

  struct Stored {
    const Byte *exponents, *codes;
    ptrdiff_t ahead;
  };

  // A code of four bits is in the upper half of its byte, and so stands for the same value.
  struct Values {
    Registers codes, exponents;
  };

  static Stored face_at(const TileBlock& tiles, size_t down, size_t across) {
    const Byte* const tile =
        tiles.data + ptrdiff_t(down / 2) * tiles.step_down + ptrdiff_t(across / 2) * tiles.step_across;
    const size_t face = down % 2 * 2 + across % 2;
    return {tile + face * face_height, tile + tile_groups + face * face_bytes, tiles.ahead};
  }

  static U8 codes_in(Stored face, size_t i) {
    return Ops::template load_codes<code_bits>(face.codes + i * face_bytes / 4);
  }

  static void prefetch_next(Stored face) {
    prefetch(face.exponents, face.ahead);
    for (size_t at = 0; at < face_bytes; at += cache_line) prefetch(face.codes + at, face.ahead);
  }

  static Values cut(Stored left, Stored right, U8 code_order, U8 exponent_order) {
    prefetch_next(left);
    const __m256i both = _mm256_set_m128i(load<__m128i>(right.exponents), load<__m128i>(left.exponents));
    Values values;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      values.codes[i] = _mm512_permutex2var_epi8(codes_in(left, i), code_order, codes_in(right, i));
      values.exponents[i] = _mm512_permutexvar_epi8(exponent_order + U8(Byte(4 * i)), _mm512_castsi256_si512(both));
    }
    return values;
  }

  // The first step makes transposed squares of eight by eight, and the second joins them.
  static Values transposed(Stored face) {
    prefetch_next(face);
    const U8 square = Ops::indices([](size_t i) { return i % 8 * 16 + i / 8; });
    const U8 joined = Ops::indices([](size_t i) { return i / 8 % 2 * 64 + i / 16 * 8 + i % 8; });
    Values values;
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      const U8 order = square + U8(Byte(8 * half));
      const __m512i upper = _mm512_permutex2var_epi8(codes_in(face, 0), order, codes_in(face, 1));
      const __m512i lower = _mm512_permutex2var_epi8(codes_in(face, 2), order, codes_in(face, 3));
      values.codes[2 * half] = _mm512_permutex2var_epi8(upper, joined, lower);
      values.codes[2 * half + 1] = _mm512_permutex2var_epi8(upper, joined + U8(32), lower);
    }
    values.exponents.fill(_mm512_broadcast_i32x4(load<__m128i>(face.exponents)));
    return values;
  }

  // Packs `values_for(faces down, faces across)` into each face of the tiles.
  static bool fill(const TileBlock to, const auto& values_for) {
    U8 furthest(0);
    for (size_t down = 0; down < to.rows / usual_side; ++down) {
      for (size_t across = 0; across < to.across; ++across) {
        Byte* const tile =
            to.data + ptrdiff_t(to.first_row / usual_side + down) * to.step_down + ptrdiff_t(across) * to.step_across;
        Byte exponents[tile_groups];
#pragma GCC unroll 1
        for (size_t face = 0; face < 4; ++face) {
          const Values values = values_for(2 * down + face / 2, 2 * across + face % 2);
          furthest = xsimd::max(furthest, above_lowest(values));
          pack(values, exponents + face * face_height, tile + tile_groups + face * face_bytes, to.streaming);
        }
        Ops::put(U8::load_unaligned(exponents), tile, to.streaming);
      }
    }
    if (to.streaming) Ops::finish_streaming();
    return xsimd::all(furthest < U8(255 - lowest_exponent));
  }

  // How far the exponents of the codes that are not zero lie above the lowest. Those below it wrap around.
  static U8 above_lowest(const Values& values) {
    U8 furthest(0);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const __mmask64 nonzero = _mm512_test_epi8_mask(values.codes[i], U8(0x7F));
      furthest = _mm512_mask_max_epu8(furthest, nonzero, furthest, values.exponents[i] - U8(lowest_exponent));
    }
    return furthest;
  }

  static void pack(const Values& values, Byte* exponents, Byte* codes, bool streaming) {
    Registers own;  // the exponent of each value as a float, which for a zero is 0
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const U8 leading_zeros = Ops::look_up(values.codes[i], [](size_t m) { return m ? 7 - std::bit_width(m) : 255; });
      own[i] = xsimd::ssub(values.exponents[i], leading_zeros);
    }
    const U8 shared = largest_in_pieces(own);
    const __m512i group_order = Ops::indices([](size_t i) { return i % 4 * 16 + i / 4 % 4; });
    store(exponents, _mm512_castsi512_si128(_mm512_permutexvar_epi8(group_order, shared)));

    const auto new_codes = [&](size_t i) {
      return aligned(values.codes[i], U8(Ops::shuffle(shared, U8(Byte(i)))) - own[i]);
    };
#pragma GCC unroll 4
    for (size_t i = 0; i < code_bits / 2; ++i) {
      Ops::put(code_bits == 8 ? new_codes(i) : Ops::low_nibbles(new_codes(2 * i), new_codes(2 * i + 1)),
               codes + i * U8::size, streaming);
    }
  }

  // Byte i of each piece gets the largest byte in that piece of `bytes[i]`.
  static U8 largest_in_pieces(const Registers& bytes) {
    const auto fold = []<class T>(T, U8 a, U8 b) {
      U8 low, high;
      Ops::template interleave<T>(a, b, low, high);
      return xsimd::max(low, high);
    };
    const U8 four = fold(uint16_t{}, fold(Byte{}, bytes[0], bytes[1]), fold(Byte{}, bytes[2], bytes[3]));
    const U8 two = xsimd::max(four, U8(_mm512_shuffle_epi32(four, _MM_PERM_BADC)));
    return xsimd::max(two, U8(_mm512_shuffle_epi32(two, _MM_PERM_CDAB)));
  }

  // The new code, in the low bits, of each value whose own exponent is `distance` below the shared one.
  static U8 aligned(U8 codes, U8 distance) {
    const U8 significand = Ops::look_up(codes, [](size_t m) { return m << (8 - std::bit_width(m)); });
    // How many of its bits reach the code, or the half step below the code.
    const U8 kept = xsimd::ssub(U8(width + 1), distance);
    const U8 kept_mask = Ops::shuffle(Ops::indices([](size_t i) { return (1 << i % 16) - 1; }), kept);
    // Each byte takes eight bits from anywhere in its 64, so those of its neighbour must go.
    const U8 starts = U8(Ops::indices([](size_t i) { return i % 8 * 8 + 8; })) - kept;
    const U8 half_steps = U8(_mm512_multishift_epi64_epi8(starts, significand)) & kept_mask;

    // A half step rounds up only if the code is odd, or if a lower bit is set.
    const U8 reasons = Ops::shuffle(Ops::indices([](size_t i) { return 0x200 >> i % 16 | 0xFF >> i % 16; }), kept);
    const __mmask64 rounds_down = _mm512_testn_epi8_mask(significand, reasons);
    const U8 magnitude = _mm512_avg_epu8(_mm512_mask_subs_epu8(half_steps, rounds_down, half_steps, U8(1)), U8(0));

    const U8 sign = codes & (magnitude + U8(0x7F)) & U8(0x80);  // a zero has none
    return magnitude | U8(_mm512_srli_epi16(sign, 8 - code_bits));
  }
};

template <class Ops>
bool realign(const TileBlock& from, Reading reading, const TileBlock& to) {
  return to.format.code_bits == 8 ? Realigner<Ops, 8>::realign(from, reading, to)
                                  : Realigner<Ops, 4>::realign(from, reading, to);
}

}  // namespace
}  // namespace tt_tensor
