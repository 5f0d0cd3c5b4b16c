// The codec: whole arrays, cut into blocks and shared among threads.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tt_tensor/codec/kernels.hpp"
#include "tt_tensor/native/parallel.hpp"

namespace tt_tensor {

// Strides are in bytes. Every element that the shape and strides reach must exist.
struct Array {
  Byte* data;
  std::vector<size_t> shape;
  std::vector<ptrdiff_t> strides;
  Element element;
  bool swapped = false;
  const ByteTable* table = nullptr;  // what the elements of a source stand for, if they are bytes
};

// These throw std::invalid_argument where the shapes do not agree. The two sides must not overlap.
// `narrowing` is for the step from one plain element to another, and `rounding` for the step to block floats.
Losses copy(const Kernels& kernels, const Array& from, const Array& to, const Workers& workers,
            Narrowing narrowing = Narrowing::Host);

// `values` is [..., rows, columns], and `tiles` is bytes: [..., tiles down, tiles across, bytes of a tile].
// Where the tiles reach past the values, `encode` writes `pad`. `decode` starts at the row and column `origin`.
Losses encode(const Kernels& kernels, const Array& values, const Array& tiles, TileFormat format, double pad,
              const Workers& workers, Rounding rounding = Rounding::Ttnn, Narrowing narrowing = Narrowing::Host);
Losses decode(const Kernels& kernels, const Array& tiles, const Array& values, TileFormat format,
              const Workers& workers, std::array<size_t, 2> origin = {0, 0}, Narrowing narrowing = Narrowing::Host);

// From one block float to another. Both are [tiles, 1, bytes of a tile], in tiles of one size.
Losses repack(const Kernels& kernels, const Array& from, TileFormat from_format, const Array& to, TileFormat to_format,
              const Workers& workers, Rounding rounding = Rounding::Ttnn);

// Some values of a matrix of tiles, and the order in which to take them.
struct Crop {
  std::array<size_t, 2> origin;  // the least row and column, which lie in the first tile
  std::array<bool, 2> reversed;  // whether to start from the last row, and from the last column
  bool transposed;
};

// Fills the tiles `to` with the block floats in a crop of `from`. Both are shaped as for `encode`.
// Returns how many values were rounded, counting until there are `enough`. It gives up at NaN or infinity.
std::optional<size_t> regroup(const Kernels& kernels, const Array& from, Crop crop, const Array& to, TileFormat format,
                              const Workers& workers, Rounding rounding, size_t enough);

}  // namespace tt_tensor
