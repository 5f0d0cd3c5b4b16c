// The inner loops, once for each instruction set. They work on one block that the caller has bounds-checked.
#pragma once

#include <vector>

#include "tt_tensor/codec/tile_format.hpp"

namespace tt_tensor {

// Rows whose elements touch. Nothing need be aligned.
struct Rows {
  Byte* data;
  ptrdiff_t stride;
  Element element;
};

// Tiles are worked through in strips of this many rows, or whole where they are lower. Reading or writing more
// rows side by side is slower, as the processor no longer prefetches them all.
constexpr size_t packing_strip = 8, unpacking_strip = 4;

// Whole strips of a grid of tiles.
struct TileBlock {
  Byte* data;
  ptrdiff_t step_down, step_across;
  size_t first_row, rows, across;
  TileFormat format;
  // `pack` may write past the cache. Each tile then starts a cache line.
  bool streaming = false;
};

struct Kernels {
  const char* name;
  Losses (*convert)(Rows from, Rows to, size_t rows, size_t columns);
  // `from` has `rows` rows of `columns`, and `to` the other way round. Both have one element type.
  void (*transpose)(Rows from, Rows to, size_t rows, size_t columns);
  // The rows hold the format's element, or else both are Float32 or BFloat16. Block floats pack from the former only.
  Losses (*pack)(Rows from, const TileBlock& to);
  void (*unpack)(const TileBlock& from, Rows to);
};

extern const Kernels portable_kernels, avx2_kernels, neon_kernels;

// Those that this processor can run, fastest first.
std::vector<const Kernels*> available_kernels();

}  // namespace tt_tensor
