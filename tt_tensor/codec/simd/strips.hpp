// The orders in which the kernels go through a block of tiles.
#pragma once

#include "tt_tensor/codec/simd/casts.hpp"

// Inlines all that a kernel calls. With the sanitizers' checks in it, such a kernel would take minutes to compile.
#if defined(__SANITIZE_ADDRESS__)
#define TT_TENSOR_FLATTEN
#else
#define TT_TENSOR_FLATTEN [[gnu::flatten]]
#endif

namespace tt_tensor {
namespace {

// The address may be past the array, where a prefetch is harmless but a pointer is not allowed.
template <int locality = 3>
[[gnu::always_inline]] inline void prefetch(const Byte* at, ptrdiff_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(at) + ahead), 0, locality);
}

// Asks for what lies `from.ahead` past some rows. A block would not fit the nearest cache, so it waits in the next.
[[gnu::always_inline]] inline void prefetch_rows(const Byte* corner, const Rows from, size_t rows, size_t bytes) {
  if (from.ahead == 0) return;
#pragma GCC unroll 16
  for (size_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < bytes; i += cache_line) {
      prefetch<2>(corner, from.ahead + ptrdiff_t(row) * from.stride + ptrdiff_t(i));
    }
  }
}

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

// Calls `visit(values, tile)` for each tile of the usual size, where the rows of `values` are the tile's columns.
template <size_t item, class Visit>
[[gnu::always_inline]] inline void for_each_transposed_tile(const Rows rows, const TileBlock tiles,
                                                            const Visit& visit) {
  const size_t prefetched = tiles.streaming ? 0 : tiles.format.bytes();
  for (size_t i = 0; i < tiles.across; ++i) {
    const Byte* const values = rows.data + ptrdiff_t(i * usual_side) * rows.stride;
    Byte* const first_tile = tiles.data + ptrdiff_t(i) * tiles.step_across;
    for (size_t done = 0; done < tiles.rows; done += usual_side) {
      Byte* const tile = first_tile + ptrdiff_t((tiles.first_row + done) / usual_side) * tiles.step_down;
      // A store reads its line first, and the processor does not foresee tiles that lie so far apart.
      for (size_t at = 0; at < prefetched; at += cache_line) prefetch<2>(tile, tiles.step_across + ptrdiff_t(at));
      visit(values + done * item, tile);
    }
  }
}

// Returns `use<From, code_bits, rounding>()`.
template <class Use>
inline Losses with_block_float(Element from, const TileBlock& to, const Use& use) {
  const auto with_rounding = [&]<class From, int code_bits>(From, std::integral_constant<int, code_bits>) {
    switch (to.rounding) {
      case Rounding::Search:
        return use.template operator()<From, code_bits, Rounding::Search>();
      case Rounding::Once:
        return use.template operator()<From, code_bits, Rounding::Once>();
      case Rounding::Twice:
        return use.template operator()<From, code_bits, Rounding::Twice>();
      default:
        return use.template operator()<From, code_bits, Rounding::Ttnn>();
    }
  };
  const auto with_bits = [&](auto zero) {
    return to.format.code_bits == 8 ? with_rounding(zero, std::integral_constant<int, 8>{})
                                    : with_rounding(zero, std::integral_constant<int, 4>{});
  };
  return from == Element::Float32 ? with_bits(float{}) : with_bits(BFloat16{});
}

// Tiles that are too small for a run are gathered sixteen groups at a time, packed as one face, and dealt out.
inline Losses pack_small_tiles(Rows from, const TileBlock& to, Losses (*pack_strips)(Rows, TileBlock)) {
  constexpr size_t widest = group_size * sizeof(float), header = 16;
  const size_t item = size_of(from.element), codes = to.format.exponent_bytes(), code_bytes = to.format.group_bytes();
  Byte values[face_height][widest] = {}, packed[header + face_height * group_size];
  const TileFormat face{face_height, group_size, to.format.element, to.format.code_bits};
  std::pair<Byte*, size_t> homes[face_height];
  size_t count = 0;
  Losses losses = loss::none;
  const auto flush = [&] {
    losses |= pack_strips({values[0], widest, from.element}, {packed, 0, 0, 0, face_height, 1, face, to.rounding});
    for (size_t i = 0; i < count; ++i) {
      const auto [tile, group] = homes[i];
      tile[group] = packed[i];
      for (size_t j = 0; j < code_bytes; j += 8) {
        std::memcpy(tile + codes + group * code_bytes + j, packed + header + i * code_bytes + j, 8);
      }
    }
    count = 0;
  };
  const auto gather = [&](const Byte* group_values, Byte* tile, size_t group) {
    std::memcpy(values[count], group_values, widest / 2);
    if (item == sizeof(float)) std::memcpy(values[count] + widest / 2, group_values + widest / 2, widest / 2);
    homes[count++] = {tile, group};
    if (count == face_height) flush();
  };
  item == sizeof(float) ? for_each_group<4, packing_strip>(from, to, gather)
                        : for_each_group<2, packing_strip>(from, to, gather);
  if (count) flush();
  return losses;
}

// `Packer::pack_strips<From, code_bits, rounding>` packs whole runs: strips of wide tiles, or faces of narrow ones.
template <class Packer>
Losses pack(Rows from, const TileBlock& to) {
  if (to.format.groups() < to.format.exponent_bytes()) {
    for_each_strip<0>(from, to, to.format.height, [](const Byte*, Byte* tile, size_t) { std::memset(tile, 0, 16); });
  }
  return with_block_float(from.element, to, [&]<class From, int code_bits, Rounding rounding>() {
    constexpr auto pack_strips = &Packer::template pack_strips<From, code_bits, rounding>;
    return to.format.height < run_height(to.format) ? pack_small_tiles(from, to, pack_strips) : pack_strips(from, to);
  });
}

}  // namespace
}  // namespace tt_tensor
