// Builds the kernels of one instruction set from its `Isa`, which says how to handle one group or one square:
//
//   Byte pack<code_bits>(From{}, values, codes)      16 floats or bfloat16s to codes; returns their exponent
//   void unpack<code_bits>(exponent, codes, values)  the way back, to floats
//   void transpose<T>(from, stride, to, stride)      a square whose rows are 16 bytes long
#pragma once

#include "tt_tensor/host_ops/codec/simd/casts.hpp"

namespace tt_tensor {
namespace {

constexpr size_t cache_line = 64;

// Calls `visit(values, tile, group number)` for each group, one row of faces at a time.
template <size_t item, size_t faces_across, class Visit>
inline void visit_groups(const Rows rows, const TileBlock tiles, const Visit& visit) {
  constexpr size_t tile_row_bytes = faces_across * group_size * item;
  const size_t height = tiles.format.height, face_rows = height < face_height ? height : face_height;
  for (size_t down = 0; down < tiles.down; ++down) {
    for (size_t top = 0; top < height; top += face_rows) {
      for (size_t across = 0; across < tiles.across; ++across) {
        Byte* const tile = tiles.data + ptrdiff_t(down) * tiles.step_down + ptrdiff_t(across) * tiles.step_across;
        Byte* const corner = rows.data + ptrdiff_t(down * height + top) * rows.stride + across * tile_row_bytes;
        for (size_t row = 0; row < face_rows; ++row) {
          Byte* const values = corner + ptrdiff_t(row) * rows.stride;
          for (size_t face = 0; face < faces_across; ++face) {
            visit(values + face * group_size * item, tile, top * faces_across + face * face_rows + row);
          }
        }
      }
    }
  }
}

template <size_t item, class Visit>
inline void for_each_group(Rows rows, const TileBlock& tiles, const Visit& visit) {
  if (tiles.format.width == group_size) return visit_groups<item, 1>(rows, tiles, visit);
  visit_groups<item, 2>(rows, tiles, visit);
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

template <class Isa, class From, int code_bits>
Losses pack_block_floats(Rows from, const TileBlock& to) {
  const size_t codes = to.format.exponent_bytes();
  unsigned seen = 0;
  for_each_group<sizeof(From)>(from, to, [&seen, codes](const Byte* values, Byte* tile, size_t group) {
    if (group == 0) std::memset(tile, 0, 16);  // a small tile has fewer exponents than that
    const Byte exponent = Isa::template pack<code_bits>(From{}, values, tile + codes + group * 2 * code_bits);
    tile[group] = exponent;
    seen |= exponent + 1u;
  });
  return seen > 255 ? loss::not_finite : loss::none;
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
  with_unsigned(from.element, [&]<class T>(T) {
    for_each_group<sizeof(T)>(from, to, [](const Byte* values, Byte* tile, size_t group) {
      std::memcpy(tile + group * group_size * sizeof(T), values, group_size * sizeof(T));
    });
  });
  return loss::none;
}

template <class Isa, int code_bits>
void unpack_block_floats(const TileBlock& from, Rows to) {
  const size_t codes = from.format.exponent_bytes();
  for_each_group<sizeof(float)>(to, from, [codes](Byte* values, const Byte* tile, size_t group) {
    Isa::template unpack<code_bits>(tile[group], tile + codes + group * 2 * code_bits, values);
  });
}

template <class Isa>
void unpack(const TileBlock& from, Rows to) {
  if (from.format.code_bits == 8) return unpack_block_floats<Isa, 8>(from, to);
  if (from.format.code_bits == 4) return unpack_block_floats<Isa, 4>(from, to);
  with_unsigned(to.element, [&]<class T>(T) {
    for_each_group<sizeof(T)>(to, from, [](Byte* values, const Byte* tile, size_t group) {
      std::memcpy(values, tile + group * group_size * sizeof(T), group_size * sizeof(T));
    });
  });
}

template <class Isa>
void transpose(const Rows from, const Rows to, size_t rows, size_t columns) {
  with_unsigned(from.element, [=]<class T>(T) {
    constexpr size_t side = 16 / sizeof(T);
    const auto at = [](Rows in, size_t row, size_t column) {
      return in.data + ptrdiff_t(row) * in.stride + column * sizeof(T);
    };
    const size_t square_rows = rows / side * side, square_columns = columns / side * side;
    for (size_t row = 0; row < square_rows; row += side) {
      for (size_t column = 0; column < square_columns; column += side) {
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
