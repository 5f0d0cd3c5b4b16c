// Builds the kernels of one instruction set from its `Isa`, which says how to handle one group or one square:
//
//   Losses pack<code_bits, From>(run, exponents)     a run of 16 groups of floats or bfloat16s to block floats
//   void unpack<code_bits, To>(exponent, codes, to)  one group back to floats or bfloat16s
//   void convert(From{}, from, to)                   a group of floats to bfloat16s, or the other way
//   void copy<bytes>(from, to)                       a group as it is
//   void transpose<T>(from, stride, to, stride)      `squares_across` squares side by side, each 16 bytes wide
//
// It may have a `Streaming` twin, which stores past the cache, and whose `finish()` waits for those stores.
#pragma once

#include "tt_tensor/codec/simd/casts.hpp"

namespace tt_tensor {
namespace {

// Calls `visit(values, tile, group number)` with the top left group of each tile's part of each strip.
template <size_t item, class Visit>
[[gnu::always_inline]] inline void for_each_strip(const Rows rows, const TileBlock tiles, size_t strip,
                                                  const Visit& visit) {
  const int height_bits = std::countr_zero(tiles.format.height);
  for (size_t done = 0; done < tiles.rows; done += strip) {
    const size_t row = tiles.first_row + done, group = tiles.format.first_group(row & (tiles.format.height - 1));
    Byte* const values = rows.data + ptrdiff_t(done) * rows.stride;
    Byte* const first_tile = tiles.data + ptrdiff_t(row >> height_bits) * tiles.step_down;
    for (size_t i = 0; i < tiles.across; ++i) {
      visit(values + i * tiles.format.width * item, first_tile + ptrdiff_t(i) * tiles.step_across, group);
    }
  }
}

struct Silent {
  void operator()(const Byte*, size_t) const {}
};

// Calls `visit(values, tile, group number)` for each group, and `announce(tile, group number)` before each face's
// part of a strip.
template <size_t item, size_t strip, class Visit, class Announce = Silent>
[[gnu::always_inline]] inline void for_each_group(const Rows rows, const TileBlock tiles, const Visit& visit,
                                                  const Announce& announce = {}) {
  const auto run = [&](const size_t height, const size_t faces, const size_t face_rows) __attribute__((always_inline)) {
    for_each_strip<item>(rows, tiles, height,
                         [=](Byte* corner, Byte* tile, size_t first) __attribute__((always_inline)) {
                           for (size_t face = 0; face < faces; ++face) announce(tile, first + face * face_rows);
#pragma GCC unroll 4
                           for (size_t row = 0; row < height; ++row) {
                             Byte* const values = corner + ptrdiff_t(row) * rows.stride;
                             for (size_t face = 0; face < faces; ++face) {
                               visit(values + face * group_size * item, tile, first + face * face_rows + row);
                             }
                           }
                         });
  };
  // The usual tile gets loops of known length.
  if (tiles.format.width == 2 * group_size && tiles.format.height >= face_height) return run(strip, 2, face_height);
  run(tiles.format.height < strip ? tiles.format.height : strip, tiles.format.width / group_size,
      tiles.format.face_rows());
}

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

// Groups are packed sixteen at a time, which shares the work of finding their exponents.
constexpr size_t run_length = 16;

// The run that a strip of a tile of two faces across is: eight groups of the left face, then eight of the right.
template <class From, int code_bits>
struct Strip {
  const Byte* corner;
  ptrdiff_t stride;
  Byte* first_codes;
  const Byte* values(size_t i) const {
    return corner + ptrdiff_t(i % packing_strip) * stride + i / packing_strip * group_size * sizeof(From);
  }
  Byte* codes(size_t i) const {
    return first_codes + (i / packing_strip * face_height + i % packing_strip) * 2 * code_bits;
  }
};

// The run that a whole face of a narrow tile is.
template <int code_bits>
struct Face {
  const Byte* corner;
  ptrdiff_t stride;
  Byte* first_codes;
  const Byte* values(size_t i) const { return corner + ptrdiff_t(i) * stride; }
  Byte* codes(size_t i) const { return first_codes + i * 2 * code_bits; }
};

// A run gathered from smaller tiles.
struct Gathered {
  struct Group {
    const Byte* values;
    Byte *codes, *exponent;
  } groups[run_length];
  const Byte* values(size_t i) const { return groups[i].values; }
  Byte* codes(size_t i) const { return groups[i].codes; }
};

template <class Isa, class From, int code_bits>
Losses pack_small_tiles(Rows from, const TileBlock& to) {
  Gathered run;
  size_t count = 0;
  Losses losses = loss::none;
  const auto flush = [&] {
    for (; count < run_length; ++count) run.groups[count] = run.groups[0];  // packing a group again does no harm
    Byte exponents[run_length];
    losses |= Isa::template pack<code_bits, From>(run, exponents);
    for (size_t i = 0; i < run_length; ++i) *run.groups[i].exponent = exponents[i];
    count = 0;
  };
  const size_t codes = to.format.exponent_bytes();
  const bool pads_exponents = to.format.groups() < codes;
  for_each_group<sizeof(From), packing_strip>(from, to, [&](const Byte* values, Byte* tile, size_t group) {
    if (group == 0 && pads_exponents) std::memset(tile, 0, 16);
    run.groups[count++] = {values, tile + codes + group * 2 * code_bits, tile + group};
    if (count == run_length) flush();
  });
  if (count) flush();
  return losses;
}

template <class Isa, class From, int code_bits>
Losses pack_block_floats(const Rows from, const TileBlock& to) {
  const bool narrow = to.format.width == group_size, whole_faces = (to.first_row | to.rows) % face_height == 0;
  if (to.format.height < face_height || (narrow && !whole_faces))
    return pack_small_tiles<Isa, From, code_bits>(from, to);
  const size_t codes = to.format.exponent_bytes();
  Losses losses = loss::none;
  if (narrow) {
    for_each_strip<sizeof(From)>(from, to, face_height, [&](const Byte* corner, Byte* tile, size_t first) {
      const Face<code_bits> run{corner, from.stride, tile + codes + first * 2 * code_bits};
      losses |= Isa::template pack<code_bits, From>(run, tile + first);
    });
    return losses;
  }
  for_each_strip<sizeof(From)>(from, to, packing_strip, [&](const Byte* corner, Byte* tile, size_t first) {
    const Strip<From, code_bits> run{corner, from.stride, tile + codes + first * 2 * code_bits};
    Byte exponents[run_length];
    losses |= Isa::template pack<code_bits, From>(run, exponents);
    std::memcpy(tile + first, exponents, packing_strip);
    std::memcpy(tile + first + face_height, exponents + packing_strip, packing_strip);
  });
  return losses;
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
  with_types(from.element, to.format.element, [&]<class From, class To>(From, To) {
    for_each_group<sizeof(From), packing_strip>(from, to, [](const Byte* values, Byte* tile, size_t group) {
      move_group<Isa, From, To>(values, tile + group * group_size * sizeof(To));
    });
  });
}

template <class Isa>
Losses pack(Rows from, const TileBlock& to) {
  const bool wide = from.element == Element::Float32;
  if (to.format.code_bits == 8) {
    return wide ? pack_block_floats<Isa, float, 8>(from, to) : pack_block_floats<Isa, BFloat16, 8>(from, to);
  }
  if (to.format.code_bits == 4) {
    return wide ? pack_block_floats<Isa, float, 4>(from, to) : pack_block_floats<Isa, BFloat16, 4>(from, to);
  }
  if constexpr (requires { typename Isa::Streaming; }) {
    if (to.streaming) {
      pack_values<typename Isa::Streaming>(from, to);
      Isa::Streaming::finish();
      return loss::none;
    }
  }
  pack_values<Isa>(from, to);
  return loss::none;
}

// A strip reads a little of every tile, which the processor does not foresee.
// This is the way to the tile that is due when memory has had time to answer: further right or, if narrow, below.
inline ptrdiff_t prefetch_distance(const TileBlock& tiles) {
  constexpr ptrdiff_t tiles_ahead = 12;
  const auto across = ptrdiff_t(tiles.across);
  return across > 8 * tiles_ahead ? tiles_ahead * tiles.step_across : (2 * tiles_ahead / across + 1) * tiles.step_down;
}

// The address may be past the array, where a prefetch is harmless but a pointer is not allowed.
[[gnu::always_inline]] inline void prefetch(const Byte* at, ptrdiff_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(at) + ahead));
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

template <class Isa>
constexpr Kernels make_kernels(const char* name) {
  return {name, &convert, &transpose<Isa>, &pack<Isa>, &unpack<Isa>};
}

}  // namespace
}  // namespace tt_tensor
