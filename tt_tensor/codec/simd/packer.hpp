// Packing, on registers of 16-bit lanes. A piece is 16 bytes of a register. `Ops` adds the steps that xsimd lacks:
//
//   U8, U16                           xsimd's registers
//   put(U8, to, streaming)            stores a register, if `streaming` past the cache
//   finish_streaming()                waits for such stores
//   load_halves(first, second)        the two halves of a register; if it has one group or less, they touch
//   load_float16s(from)               a register of floats
//   interleave<T>(a, b, low, high)    zips elements of type T within each piece
//   shuffle(U8, indices)              picks bytes within each piece
//   swap_pieces(U16)                  each piece changes places with its neighbour
//   transpose_pieces(U8*)             among as many registers as one has pieces
//   split(U8, U8)                     the upper and the lower halves of two registers of floats
//   high_bytes(U16, U16)              those of both, in one register
//   high_nibbles(U16, U16, U16, U16)  those of all four, the earlier of two in the low half of a byte
//   store_exponents(U16, to, apart)   the high bytes of what `RowGroups` reduced, eight for each half of a run
//   align(bits, magnitude, ceiling)   `bits` shifted down by one more than the two exponents differ; 0 where
//                                     `magnitude` has none; any number below 128 where they differ by 8 or more
#pragma once

#include "tt_tensor/codec/simd/quantizer.hpp"
#include "tt_tensor/codec/simd/strips.hpp"

namespace tt_tensor {
namespace {

// Interleaving the upper half of the rows with the lower rotates the bits of each element's index by one.
// After log2(count) rounds, each piece's elements run column by column through the registers.
template <class Ops, class T, size_t count>
[[gnu::always_inline]] inline void transpose_within_pieces(std::array<typename Ops::U8, count>& rows) {
#pragma GCC unroll 4
  for (size_t round = 1; round < count; round *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (size_t i = 0; i < count / 2; ++i) {
      Ops::template interleave<T>(before[i], before[i + count / 2], rows[2 * i], rows[2 * i + 1]);
    }
  }
}

// Sixteen groups in two halves of eight rows: side by side, or in a narrow tile one above the other.
struct Run {
  Run(Rows from, TileFormat format) {
    if (format.width == group_size) {
      groups_apart = packing_strip, bytes_apart = ptrdiff_t(packing_strip) * from.stride;
    } else {
      groups_apart = format.face_rows(), bytes_apart = group_size * size_of(from.element);
    }
  }
  size_t groups_apart;
  ptrdiff_t bytes_apart;
};

template <class Ops>
struct Packer {
  using U8 = typename Ops::U8;
  using U16 = typename Ops::U16;
  static constexpr size_t lanes = U16::size, pieces = U8::size / 16;

  static U8 as_bytes(auto batch) { return xsimd::bitwise_cast<Byte>(batch); }
  static U16 as_words(auto batch) { return xsimd::bitwise_cast<uint16_t>(batch); }

  // Groups one after the other. Fewer than eight registers would leave the processor waiting for results.
  struct RowGroups {
    static constexpr size_t halves = pieces == 4 ? 2 : 1, registers = halves * packing_strip * group_size / lanes;

    // Each step interleaves two registers and combines the results, so that one stands for twice as many.
    static U16 reduce(const auto& get, const auto& combine) {
      const auto fold = [&]<class T>(T, U16 a, U16 b) {
        U8 low, high;
        Ops::template interleave<T>(as_bytes(a), as_bytes(b), low, high);
        return combine(as_words(low), as_words(high));
      };
      const auto one = [&](size_t i) { return pieces == 1 ? combine(get(2 * i), get(2 * i + 1)) : get(i); };
      const auto two = [&](size_t i) { return fold(uint16_t{}, one(i), one(i + 1)); };
      const auto four = [&](size_t i) { return fold(uint32_t{}, two(i), two(i + 2)); };
      const U16 eight = fold(std::uint64_t{}, four(0), four(4));
      if constexpr (pieces > 1) return combine(eight, U16(Ops::swap_pieces(eight)));
      return eight;
    }

    static U16 spread(U16 reduced, size_t i) {
      const auto lane = uint16_t(pieces == 1 ? i / 2 : i);
      return as_words(U8(Ops::shuffle(as_bytes(reduced), as_bytes(U16(0x0100 + 0x0202 * lane)))));
    }
  };

  // A group in each lane, down sixteen registers.
  struct ColumnGroups {
    static constexpr size_t registers = group_size;

    static U16 reduce(const auto& get, const auto& combine) {
      U16 all = get(0);
#pragma GCC unroll 16
      for (size_t i = 1; i < registers; ++i) all = combine(all, get(i));
      return all;
    }

    static U16 spread(U16 reduced, size_t) { return reduced; }
  };

  template <class From>
  static Halves<U16> load_floats(const Byte* first, const Byte* second) {
    if constexpr (std::is_same_v<From, BFloat16>) {
      return {as_words(U8(Ops::load_halves(first, second))), U16(0)};
    } else if constexpr (std::is_same_v<From, Float16>) {
      return Ops::split(Ops::load_float16s(first), Ops::load_float16s(second));
    } else {
      return Ops::split(U8::load_unaligned(first), U8::load_unaligned(second));
    }
  }

  template <class From>
  static Halves<U16> load_floats(const Byte* from) {
    if constexpr (std::is_same_v<From, BFloat16>) return {as_words(U8::load_unaligned(from)), U16(0)};
    return load_floats<From>(from, from + lanes / 2 * sizeof(From));
  }

  // As `to_bfloat16`. Any other type of two bytes passes as a bfloat16.
  template <class From>
  static U16 load_bfloat16s(const Byte* from) {
    const auto [upper, lower] = load_floats<From>(from);
    if constexpr (std::is_same_v<From, BFloat16>) return upper;
    const U16 carry = xsimd::min(xsimd::ssub(lower | (upper & U16(1)), U16(0x8000)), U16(1));
    // Widening a float16 makes its NaN quiet, which shows in the upper half.
    const U16 payload = std::is_same_v<From, Float16> ? U16(0) : xsimd::min(lower, U16(1));
    const U16 past_infinity = xsimd::ssub((upper & U16(0x7FFF)) | payload, U16(0x7F80));
    return xsimd::select(past_infinity == U16(0), upper + carry, U16(0x7FC0));
  }

  // The top bits of `later`, and below them those of `earlier`.
  template <int bits>
  static U16 merge(U16 earlier, U16 later) {
    return (later & U16(uint16_t(0xFFFF0000 >> bits))) | earlier >> bits;
  }

  // Packs one half of a run, or both where the registers are wide enough.
  template <class From, int code_bits, Rounding rounding>
  static U16 pack_rows(const Byte* values, ptrdiff_t stride, const Run& run, Byte* exponents, Byte* codes,
                       bool streaming) {
    const auto at = [&](size_t n) {
      const auto half = ptrdiff_t(n / group_size / packing_strip), row = ptrdiff_t(n / group_size % packing_strip);
      return values + half * run.bytes_apart + row * stride + n % group_size * sizeof(From);
    };
    Quantizer<Ops, RowGroups, From, code_bits, rounding> groups(
        [&](size_t i) { return load_floats<From>(at(i * lanes), at(i * lanes + lanes / 2)); });
    Ops::store_exponents(groups.exponents(), exponents, run.groups_apart);

#pragma GCC unroll 8
    for (size_t i = 0; i < RowGroups::registers * code_bits / 16; ++i) {
      const U8 packed = code_bits == 8 ? Ops::high_bytes(groups.codes(2 * i), groups.codes(2 * i + 1))
                                       : Ops::high_nibbles(groups.codes(4 * i), groups.codes(4 * i + 1),
                                                           groups.codes(4 * i + 2), groups.codes(4 * i + 3));
      constexpr size_t half_bytes = packing_strip * 2 * code_bits;
      const size_t half = i * U8::size / half_bytes, offset = i * U8::size % half_bytes;
      Ops::put(packed, codes + half * run.groups_apart * 2 * code_bits + offset, streaming);
    }
    return groups.exponents();
  }

  // Stores the groups that run down `rows`, one to a lane, as rows of the faces from `face` down.
  template <size_t count>
  static void put_columns(std::array<U8, count> rows, Byte* face, bool streaming) {
    constexpr size_t face_bytes = face_height * count * 2;
    transpose_within_pieces<Ops, uint16_t>(rows);
#pragma GCC unroll 16
    for (size_t i = 0; i < count; i += pieces) Ops::transpose_pieces(&rows[i]);
#pragma GCC unroll 16
    for (size_t i = 0; i < count; ++i) {
      const size_t offset = i * U8::size, per_piece = count / pieces;
      Ops::put(rows[i % per_piece * pieces + i / per_piece], face + offset + offset / face_bytes * face_bytes,
               streaming);
    }
  }

  // Packs the groups that run down sixteen rows. Only the finished codes are transposed.
  template <class From, int code_bits, Rounding rounding>
  static U16 pack_columns(const Byte* values, ptrdiff_t stride, Byte* exponents, Byte* codes, bool streaming) {
    constexpr bool is_float16 = std::is_same_v<From, Float16>;  // which becomes a bfloat16 first
    Quantizer<Ops, ColumnGroups, std::conditional_t<is_float16, BFloat16, From>, code_bits, rounding> groups(
        [&](size_t i) {
          const Byte* const row = values + ptrdiff_t(i) * stride;
          return is_float16 ? Halves<U16>{load_bfloat16s<From>(row), U16(0)} : load_floats<From>(row);
        });
    Byte shared[U8::size];
    U8(Ops::high_bytes(groups.exponents(), groups.exponents())).store_unaligned(shared);
    for (size_t i = 0; i < lanes; i += face_height) {
      std::memcpy(exponents + 2 * i, shared + i, std::min(lanes, face_height));
    }

    const auto byte = [&](size_t i) {
      return code_bits == 8 ? groups.codes(i) : merge<4>(groups.codes(2 * i), groups.codes(2 * i + 1));
    };
    std::array<U8, code_bits> words;
#pragma GCC unroll 8
    for (size_t i = 0; i < code_bits; ++i) words[i] = as_bytes(merge<8>(byte(2 * i), byte(2 * i + 1)));
    put_columns(words, codes, streaming);
    return groups.exponents();
  }

  static Losses finish(U16 exponents, bool streaming) {
    if (streaming) Ops::finish_streaming();
    return xsimd::any(exponents >= U16(0xFF00)) ? loss::not_finite : loss::none;
  }

  template <class From, int code_bits, Rounding rounding>
  TT_TENSOR_FLATTEN static Losses pack_strips(const Rows from, const TileBlock to) {
    const size_t codes = to.format.exponent_bytes();
    const Run run(from, to.format);
    U16 largest(0);
    for_each_strip<sizeof(From)>(from, to, run_height(to.format), [&](const Byte* corner, Byte* tile, size_t first) {
      prefetch_rows(corner, from, packing_strip, 2 * group_size * sizeof(From));
      if (to.format.width == group_size) prefetch_rows(corner + run.bytes_apart, from, packing_strip, 1);
#pragma GCC unroll 1
      for (size_t half = 0; half < 2; half += RowGroups::halves) {
        const size_t group = first + half * run.groups_apart;
        largest = xsimd::max(largest, pack_rows<From, code_bits, rounding>(
                                          corner + ptrdiff_t(half) * run.bytes_apart, from.stride, run, tile + group,
                                          tile + codes + group * 2 * code_bits, to.streaming));
      }
    });
    return finish(largest, to.streaming);
  }

  // Calls `visit(values, group number)` for each part of a transposed tile that is sixteen rows of a register each.
  template <class From>
  static void for_each_part(const Byte* corner, const Rows from, const auto& visit) {
#pragma GCC unroll 1
    for (size_t part = 0; part < 2 * usual_side / lanes; ++part) {
      const size_t face = part / (usual_side / lanes), row = part % (usual_side / lanes) * lanes;
      const Byte* const values = corner + ptrdiff_t(face * group_size) * from.stride + row * sizeof(From);
      if (row == 0) prefetch_rows(values, from, group_size, usual_side * sizeof(From));
      visit(values, row / face_height * usual_side + row % face_height + face * face_height);
    }
  }

  template <class From, int code_bits, Rounding rounding>
  TT_TENSOR_FLATTEN static Losses pack_transposed_tiles(const Rows from, const TileBlock to) {
    U16 largest(0);
    for_each_transposed_tile<sizeof(From)>(from, to, [&](const Byte* corner, Byte* tile) {
      Byte exponents[usual_side * usual_side / group_size];
      for_each_part<From>(corner, from, [&](const Byte* values, size_t group) {
        Byte* const codes = tile + sizeof exponents + group * 2 * code_bits;
        largest = xsimd::max(largest, pack_columns<From, code_bits, rounding>(values, from.stride, exponents + group,
                                                                              codes, to.streaming));
      });
      for (size_t i = 0; i < sizeof exponents; i += U8::size) {
        Ops::put(U8::load_unaligned(exponents + i), tile + i, to.streaming);
      }
    });
    return finish(largest, to.streaming);
  }

  template <class From>
  TT_TENSOR_FLATTEN static Losses tilize_transposed(const Rows from, const TileBlock to) {
    for_each_transposed_tile<sizeof(From)>(from, to, [&](const Byte* corner, Byte* tile) {
      for_each_part<From>(corner, from, [&](const Byte* values, size_t group) {
        std::array<U8, group_size> rows;
#pragma GCC unroll 16
        for (size_t i = 0; i < group_size; ++i) {
          rows[i] = as_bytes(load_bfloat16s<From>(values + ptrdiff_t(i) * from.stride));
        }
        put_columns(rows, tile + group * group_size * 2, to.streaming);
      });
    });
    return finish(U16(0), to.streaming);
  }

  static Losses pack_transposed(Rows from, const TileBlock& to) {
    if (from.element == Element::Float16) {
      return to.format.code_bits == 8 ? pack_transposed_tiles<Float16, 8, Rounding::Ttnn>(from, to)
                                      : pack_transposed_tiles<Float16, 4, Rounding::Ttnn>(from, to);
    }
    if (to.format.code_bits == 0) {
      return from.element == Element::Float32 ? tilize_transposed<float>(from, to)
                                              : tilize_transposed<BFloat16>(from, to);
    }
    return with_block_float(from.element, to, [&]<class From, int code_bits, Rounding rounding>() {
      return pack_transposed_tiles<From, code_bits, rounding>(from, to);
    });
  }
};

}  // namespace
}  // namespace tt_tensor
