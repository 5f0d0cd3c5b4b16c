// Tilizing, unpacking and transposing. An instruction set's `Isa` says how to handle one group or one square:
//
//   void unpack<code_bits, To>(exponent, codes, to)  one group back to floats or bfloat16s
//   void convert(From{}, from, to)                   a group of floats to bfloat16s, or the other way
//   void convert_away(from, to)                      floats to bfloat16s, with ties away from zero
//   void copy<bytes>(from, to)                       a group as it is
//   void transpose<T>(from, stride, to, stride)      `squares_across` squares side by side, each 16 bytes wide
//
// It may have a `Streaming` twin, which stores past the cache, and whose `finish()` waits for those stores.
#pragma once

#include "tt_tensor/codec/simd/strips.hpp"

namespace tt_tensor {
namespace {

// Calls `use` with a zero of the unsigned type that is as wide as `element`.
template <class Use>
inline void with_unsigned(Element element, const Use& use) {
  switch (size_of(element)) {
    case 1:
      return use(Byte{});
    case 2:
      return use(uint16_t{});
    case 4:
      return use(uint32_t{});
    default:
      return use(std::uint64_t{});
  }
}

template <class Isa, class From, class To>
[[gnu::always_inline]] inline void move_group(const Byte* from, Byte* to) {
  if constexpr (std::is_same_v<From, To>) {
    Isa::template copy<group_size * sizeof(To)>(from, to);
  } else {
    Isa::convert(From{}, from, to);
  }
}

// Calls `use(From{}, To{})` with the types that move one element to another: the two floats, or one unsigned type.
template <class Use>
inline void with_types(Element from, Element to, const Use& use) {
  if (from == to) return with_unsigned(from, [&](auto zero) { use(zero, zero); });
  from == Element::Float32 ? use(float{}, BFloat16{}) : use(BFloat16{}, float{});
}

template <class Isa>
void pack_values(Rows from, const TileBlock& to) {
  if (to.ties_away && from.element == Element::Float32) {
    return for_each_group<sizeof(float), packing_strip>(
        from, to, [=](const Byte* values, Byte* tile, size_t group) __attribute__((always_inline)) {
          prefetch<2>(values, from.ahead);
          Isa::convert_away(values, tile + group * group_size * sizeof(BFloat16));
        });
  }
  with_types(from.element, to.format.element, [&]<class From, class To>(From, To) {
    for_each_group<sizeof(From), packing_strip>(
        from, to, [=](const Byte* values, Byte* tile, size_t group) __attribute__((always_inline)) {
          prefetch<2>(values, from.ahead);
          move_group<Isa, From, To>(values, tile + group * group_size * sizeof(To));
        });
  });
}

template <class Isa>
void tilize(Rows from, const TileBlock& to) {
  if constexpr (requires { typename Isa::Streaming; }) {
    if (to.streaming) {
      pack_values<typename Isa::Streaming>(from, to);
      return Isa::Streaming::finish();
    }
  }
  pack_values<Isa>(from, to);
}

// A strip reads a little of every tile, which the processor does not foresee.
// This is the way to the tile that is due when memory has had time to answer: further right or, if narrow, below.
inline ptrdiff_t prefetch_distance(const TileBlock& tiles) {
  constexpr ptrdiff_t tiles_ahead = 12;
  if (tiles.ahead) return tiles.ahead;
  const auto across = ptrdiff_t(tiles.across);
  return across > 8 * tiles_ahead ? tiles_ahead * tiles.step_across : (2 * tiles_ahead / across + 1) * tiles.step_down;
}

template <class Isa, class To, int code_bits>
void unpack_block_floats(const TileBlock& from, Rows to) {
  const size_t codes = from.format.exponent_bytes();
  const ptrdiff_t ahead = prefetch_distance(from);
  const auto visit = [=](Byte* values, const Byte* tile, size_t group) __attribute__((always_inline)) {
    Isa::template unpack<code_bits, To>(tile[group], tile + codes + group * 2 * code_bits, values);
  };
  const auto announce = [=](const Byte* tile, size_t group) __attribute__((always_inline)) {
    prefetch(tile, ahead), prefetch(tile + codes + group * 2 * code_bits, ahead);
  };
  for_each_group<sizeof(To), unpacking_strip>(to, from, visit, announce);
}

template <class Isa>
void unpack(const TileBlock& from, Rows to) {
  const bool wide = to.element == Element::Float32;
  if (from.format.code_bits == 8) {
    return wide ? unpack_block_floats<Isa, float, 8>(from, to) : unpack_block_floats<Isa, BFloat16, 8>(from, to);
  }
  if (from.format.code_bits == 4) {
    return wide ? unpack_block_floats<Isa, float, 4>(from, to) : unpack_block_floats<Isa, BFloat16, 4>(from, to);
  }
  const ptrdiff_t ahead = prefetch_distance(from);
  with_types(from.format.element, to.element, [&]<class From, class To>(From, To) {
    for_each_group<sizeof(To), unpacking_strip>(to, from, [=](Byte* values, const Byte* tile, size_t group) {
      const Byte* const stored = tile + group * group_size * sizeof(From);
      prefetch(stored, ahead);
      move_group<Isa, From, To>(stored, values);
    });
  });
}

template <class Isa>
void transpose(const Rows from, const Rows to, size_t rows, size_t columns) {
  with_unsigned(from.element, [=]<class T>(T) {
    constexpr size_t side = 16 / sizeof(T), width = side * Isa::squares_across;
    const auto at = [](Rows in, size_t row, size_t column) {
      return in.data + ptrdiff_t(row) * in.stride + column * sizeof(T);
    };
    const size_t square_rows = rows / side * side, square_columns = columns / width * width;
    for (size_t row = 0; row < square_rows; row += side) {
      for (size_t column = 0; column < square_columns; column += width) {
        Isa::template transpose<T>(at(from, row, column), from.stride, at(to, column, row), to.stride);
      }
    }
    for (size_t column = square_columns; column < columns; ++column) {
      for (size_t row = 0; row < square_rows; ++row) store(at(to, column, row), load<T>(at(from, row, column)));
    }
    for (size_t row = square_rows; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) store(at(to, column, row), load<T>(at(from, row, column)));
    }
  });
}

inline void reverse(const Rows from, const Rows to, size_t rows, size_t columns) {
  with_unsigned(from.element, [=]<class T>(T) {
    for (ptrdiff_t row = 0; row < ptrdiff_t(rows); ++row) {
      const Byte* __restrict const last = from.data + row * from.stride + (columns - 1) * sizeof(T);
      Byte* __restrict const out = to.data + row * to.stride;
      for (size_t i = 0; i < columns; ++i) store(out + i * sizeof(T), load<T>(last - i * sizeof(T)));
    }
  });
}

}  // namespace
}  // namespace tt_tensor
