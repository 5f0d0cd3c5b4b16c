// The inner loops, once for each instruction set. They work on one block that the caller has bounds-checked.
#pragma once

#include <array>
#include <vector>

#include "tt_tensor/codec/tile_format.hpp"

namespace tt_tensor {

// Rows whose elements touch. Nothing need be aligned.
struct Rows {
  Byte* data;
  ptrdiff_t stride;
  Element element;
  // If not 0, how many bytes further on the values lie that are due next. A kernel may prefetch them.
  ptrdiff_t ahead = 0;
};

// The bfloat16 that each byte stands for.
using ByteTable = std::array<std::uint16_t, 256>;

constexpr size_t cache_line = 64;

// A result of this many bytes does not stay in the cache.
constexpr size_t streaming_from = size_t{16} << 20;

// Tiles are worked through in strips of this many rows, or whole where they are lower. Reading or writing more
// rows side by side is slower, as the processor no longer prefetches them all.
constexpr size_t packing_strip = 8, unpacking_strip = 4;

// Block floats are packed in runs of sixteen groups, which takes two strips of a narrow tile.
constexpr size_t run_height(TileFormat format) { return format.width == group_size ? face_height : packing_strip; }

// Whole strips of a grid of tiles.
struct TileBlock {
  Byte* data;
  ptrdiff_t step_down, step_across;
  size_t first_row, rows, across;
  TileFormat format;
  Rounding rounding = Rounding::Ttnn;
  // The tiles may be written past the cache, which saves reading them first. Each then starts a cache line.
  bool streaming = false;
  // Where `tilize` makes BFloat16 of Float32, it breaks ties away from zero, as a chip does.
  bool ties_away = false;
  // If not 0, how many bytes further on the tiles lie that are unpacked next.
  ptrdiff_t ahead = 0;
};

// How the values of a block of tiles are read for new ones.
struct Reading {
  size_t inset;   // the columns that are left out before the first
  bool reversed;  // each row from its end to its start
  bool transposed;
};

struct Kernels {
  const char* name;
  Losses (*convert)(Rows from, Rows to, size_t rows, size_t columns);
  // Only where `narrowing_between` the two elements is not the host's.
  Losses (*convert_as_chip)(Rows from, Rows to, size_t rows, size_t columns, Narrowing narrowing);
  // To BFloat16 from Float16 or Float32, or from bytes through `table`.
  void (*widen)(Rows from, const ByteTable* table, Rows to, size_t rows, size_t columns);
  // `from` has `rows` rows of `columns`, and `to` the other way round. Both have one element type.
  void (*transpose)(Rows from, Rows to, size_t rows, size_t columns);
  // Each row from its end to its start. Both have one element type.
  void (*reverse)(Rows from, Rows to, size_t rows, size_t columns);
  // To plain tiles. The rows hold the format's element, or else both are Float32 or BFloat16.
  void (*tilize)(Rows from, const TileBlock& to);
  // To block floats. The rows hold Float32 or BFloat16.
  Losses (*pack)(Rows from, const TileBlock& to);
  // As those two, where the rows are the columns of whole tiles of the usual size, and a plain element has two
  // bytes. It also packs float16, through bfloat16 and with ttnn's rounding. An instruction set may lack it.
  Losses (*pack_transposed)(Rows from, const TileBlock& to);
  void (*unpack)(const TileBlock& from, Rows to);
  // From codes of eight bits to four, in a column of whole tiles with nothing between exponents and codes. It does not
  // search. It returns false if a group must be unpacked for this, as its exponent may change.
  bool (*shorten)(const TileBlock& from, const TileBlock& to);
  // Between block floats of one width in the usual tile, with ttnn's rounding. `from` starts with a row of faces and,
  // if it is transposed, with a whole face that is not reversed. It returns false if the values must be unpacked for
  // this. An instruction set may lack it.
  bool (*realign)(const TileBlock& from, Reading reading, const TileBlock& to) = nullptr;
};

extern const Kernels portable_kernels, avx2_kernels, neon_kernels;
Kernels avx512_kernels();

// Those that this processor can run, fastest first.
std::vector<const Kernels*> available_kernels();

}  // namespace tt_tensor
