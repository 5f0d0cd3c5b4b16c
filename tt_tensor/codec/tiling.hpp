// Values and the tiles that hold them, cut into blocks.
#pragma once

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "tt_tensor/codec/codec.hpp"
#include "tt_tensor/codec/walk.hpp"

namespace tt_tensor {

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

inline void check(const Array& values, const Array& tiles, TileFormat format, Extent origin = {0, 0}) {
  constexpr size_t tallest_tile = 64;
  require(std::has_single_bit(format.height) && format.height <= tallest_tile, "no tile has this height");
  require(format.width == group_size || format.width == 2 * group_size, "no tile has this width");
  require(format.code_bits == 0 || format.code_bits == 4 || format.code_bits == 8, "no block float has this width");
  require(size_of(format.element) <= sizeof(float), "no tile stores this element");
  require(!format.code_bits || is_tuned_float(format.element), "no block float is packed from this element");
  const size_t rank = values.shape.size();
  require(rank >= 2 && tiles.shape.size() == rank + 1, "the values need rank 2 or more, and the tiles one more");
  require(std::equal(values.shape.begin(), values.shape.end() - 2, tiles.shape.begin()), "the leading sizes differ");
  require(tiles.shape[rank] == format.bytes(), "the tiles are of another size");
  require(tiles.strides[rank] == 1 || std::ranges::count(tiles.shape, 0), "a tile's bytes must touch");
  require(origin.rows < format.height && origin.columns < format.width, "the values must start in the first tile");
  require((origin.rows + values.shape[rank - 2] + format.height - 1) / format.height <= tiles.shape[rank - 2] &&
              (origin.columns + values.shape[rank - 1] + format.width - 1) / format.width <= tiles.shape[rank - 1],
          "the values do not fit the tiles");
}

// Whether the result that the tiles lie in is too large for the cache, and each starts a line of it, as do its codes.
inline bool worth_streaming(const Array& tiles, TileFormat format) {
  size_t bytes = tiles.shape.back(), offsets = reinterpret_cast<std::uintptr_t>(tiles.data) | format.exponent_bytes();
  for (size_t i = 0; i + 1 < tiles.shape.size(); ++i) {
    if (tiles.shape[i] > 1) bytes = std::max(bytes, tiles.shape[i] * size_t(std::abs(tiles.strides[i])));
    offsets |= size_t(tiles.strides[i]);
  }
  return bytes >= streaming_from && offsets % cache_line == 0;
}

struct TiledBlock {
  Matrix values;
  TileBlock tiles;
  Extent whole;        // what the tiles cover
  Extent inset, data;  // where the values start within that, and how far they reach

  bool is_full() const { return data.rows == whole.rows && data.columns == whole.columns; }
};

class Tiling {
 public:
  Tiling(const Array& values, const Array& tiles, TileFormat format, Extent origin = {0, 0}) : origin_(origin) {
    check(values, tiles, format, origin);
    const size_t row = values.shape.size() - 2, column = row + 1;
    values_ = {values.data, values.strides[row], values.strides[column], values.element, values.swapped, values.table};
    tiles_ = {
        tiles.data, tiles.strides[row], tiles.strides[column], 0, tiles.shape[row] * format.height, tiles.shape[column],
        format};
    data_ = {values.shape[row], values.shape[column]};
    for (size_t i = 0; i < row; ++i) stack_.push_back({values.shape[i], values.strides[i], tiles.strides[i]});
    stack_ = simplify(stack_);
    fold_stack_into_rows();
  }

  bool runs_down() const { return values_.runs_down(); }

  // Every tile, padding included.
  template <class Visit>
  Losses each_block(const Workers& workers, const Visit& visit) const {
    return each_block_of(0, {tiles_.rows, tiles_.across * tiles_.format.width}, run_height(tiles_.format), workers,
                         visit);
  }

  // Only the strips that hold values.
  template <class Visit>
  Losses each_block_with_values(const Workers& workers, const Visit& visit) const {
    const auto round_up = [](size_t size, size_t step) { return (size + step - 1) / step * step; };
    const size_t strip = std::min(tiles_.format.height, unpacking_strip), top = origin_.rows / strip * strip;
    const Extent area{round_up(origin_.rows + data_.rows, strip) - top,
                      round_up(origin_.columns + data_.columns, tiles_.format.width)};
    return each_block_of(top, area, unpacking_strip, workers, visit);
  }

 private:
  // Blocks are long in the direction in which the values lie in memory, and a few follow each other that way.
  // Still each thread gets rows of tiles to itself, or two would fault on the same fresh pages.
  template <class Visit>
  Losses each_block_of(size_t top, Extent area, size_t strip, const Workers& workers, const Visit& visit) const {
    constexpr size_t transposing_width = 32, transposing_panel = 8;
    const size_t height = tiles_.format.height, width = tiles_.format.width;
    const Extent size = values_.runs_down()
                            ? evened(block_extent(area, transposing_width, {height, width}), area, height)
                            : block_extent(area, block_capacity, {std::min(height, strip), width});
    const size_t blocks_per_thread = area.rows / size.rows / std::max<size_t>(workers.threads, 1);
    const size_t panel = values_.runs_down() ? std::clamp<size_t>(blocks_per_thread, 1, transposing_panel) : 1;
    return walk({{values_.data, tiles_.data}, stack_}, area, size, panel, workers,
                [&](const Block& at, const Block& next) {
                  TiledBlock block{values_, tiles_, at.extent, {0, 0}, {0, 0}};
                  block.tiles.data = at.matrix.second + ptrdiff_t(at.column / width) * tiles_.step_across;
                  block.tiles.first_row = top + at.row, block.tiles.rows = at.extent.rows,
                  block.tiles.across = at.extent.columns / width;

                  const Extent begin{std::max(top + at.row, origin_.rows), std::max(at.column, origin_.columns)};
                  const Extent end{std::min(top + at.row + at.extent.rows, origin_.rows + data_.rows),
                                   std::min(at.column + at.extent.columns, origin_.columns + data_.columns)};
                  if (begin.rows < end.rows && begin.columns < end.columns) {
                    block.values.data = at.matrix.first;
                    block.values = block.values.at(begin.rows - origin_.rows, begin.columns - origin_.columns);
                    block.values.ahead = next.matrix.first - at.matrix.first +
                                         ptrdiff_t(next.row - at.row) * values_.row_stride +
                                         ptrdiff_t(next.column - at.column) * values_.column_stride;
                    block.inset = {begin.rows - top - at.row, begin.columns - at.column};
                    block.data = {end.rows - begin.rows, end.columns - begin.columns};
                  }
                  return visit(block);
                });
  }

  // Many small matrices that follow each other without padding are one tall one.
  void fold_stack_into_rows() {
    if (stack_.empty() || data_.rows != tiles_.rows) return;
    const Axis last = stack_.back();
    const auto down = ptrdiff_t(tiles_.rows / tiles_.format.height);
    if (data_.rows == 1) values_.row_stride = last.first;
    if (down == 1) tiles_.step_down = last.second;
    if (last.first != values_.row_stride * ptrdiff_t(data_.rows) || last.second != tiles_.step_down * down) return;
    data_.rows = tiles_.rows *= last.size;
    stack_.pop_back();
  }

  Matrix values_;
  TileBlock tiles_;
  Extent origin_, data_;
  std::vector<Axis> stack_;
};

}  // namespace tt_tensor
