// Encoding to tiles and decoding from them. Memory is crossed once: whatever must be transposed, converted or
// padded on the way goes through one block that stays in the cache.
#include <algorithm>
#include <bit>
#include <stdexcept>

#include "tt_tensor/host_ops/codec/codec.hpp"
#include "tt_tensor/host_ops/codec/padding.hpp"
#include "tt_tensor/host_ops/codec/walk.hpp"

namespace tt_tensor {
namespace {

// Blocks are long in the direction in which the values lie in memory.
constexpr size_t transposing_block_width = 32;
constexpr size_t tallest_tile = 64;

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

void check(const Array& values, const Array& tiles, TileFormat format) {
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
  require((values.shape[rank - 2] + format.height - 1) / format.height <= tiles.shape[rank - 2] &&
              (values.shape[rank - 1] + format.width - 1) / format.width <= tiles.shape[rank - 1],
          "the values do not fit the tiles");
}

// Values and their tiles as one stack of matrices.
class Tiling {
 public:
  Tiling(const Array& values, const Array& tiles, TileFormat format) {
    check(values, tiles, format);
    const size_t row = values.shape.size() - 2, column = row + 1;
    values_ = {values.data, values.strides[row], values.strides[column], values.element, values.swapped};
    tiles_ = {
        tiles.data, tiles.strides[row], tiles.strides[column], 0, tiles.shape[row] * format.height, tiles.shape[column],
        format};
    data_ = {values.shape[row], values.shape[column]};
    for (size_t i = 0; i < row; ++i) stack_.push_back({values.shape[i], values.strides[i], tiles.strides[i]});
    stack_ = simplify(stack_);
    fold_stack_into_rows();
  }

  // Calls `visit(values, how far they reach, tiles, how far they reach)` for each block.
  template <class Visit>
  Losses each_block(size_t strip, const Workers& workers, const Visit& visit) const {
    const Extent unit{std::min(tiles_.format.height, strip), tiles_.format.width};
    const Extent padded{tiles_.rows, tiles_.across * unit.columns};
    const Extent block = values_.runs_down()
                             ? block_extent(padded, transposing_block_width, {tiles_.format.height, unit.columns})
                             : block_extent(padded, block_capacity, unit);
    return walk(stack_, padded, block, workers, [&](const Block& at) {
      TileBlock tiles = tiles_;
      tiles.data += at.second + ptrdiff_t(at.column / unit.columns) * tiles.step_across;
      tiles.first_row = at.row, tiles.rows = at.extent.rows, tiles.across = at.extent.columns / unit.columns;
      if (at.row >= data_.rows || at.column >= data_.columns) return visit(values_, Extent{0, 0}, tiles, at.extent);
      Matrix values = values_.at(at.row, at.column);
      values.data += at.first;
      const Extent data{std::min(at.extent.rows, data_.rows - at.row),
                        std::min(at.extent.columns, data_.columns - at.column)};
      return visit(values, data, tiles, at.extent);
    });
  }

 private:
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
  Extent data_;
  std::vector<Axis> stack_;
};

bool both_tuned(Element one, Element other) { return is_tuned_float(one) && is_tuned_float(other); }

bool fills(Extent data, Extent whole) { return data.rows == whole.rows && data.columns == whole.columns; }

}  // namespace

Losses encode(const Kernels& kernels, const Array& values, const Array& tiles, TileFormat format, double pad,
              const Workers& workers) {
  const Tiling tiling(values, tiles, format);
  const Element staged_as = format.element;
  Byte pad_bytes[sizeof(float)];
  const Losses pad_losses =
      kernels.convert({reinterpret_cast<Byte*>(&pad), 0, Element::Float64}, {pad_bytes, 0, staged_as}, 1, 1);
  require(!(pad_losses & loss::out_of_range), "the pad value does not fit");
  const bool direct = values.element == staged_as || (!format.code_bits && both_tuned(values.element, staged_as));

  return tiling.each_block(
      packing_strip, workers, [&](const Matrix& from, Extent data, const TileBlock& to, Extent whole) {
        if (fills(data, whole) && from.has_rows() && direct) return kernels.pack(from.rows(), to);
        const Matrix staged = scratch(Scratch::Staged, whole.columns, staged_as);
        const Losses converting = move_block(kernels, from, staged, data.rows, data.columns);
        if (fills(data, whole)) return converting | kernels.pack(staged.rows(), to);
        fill_padding(staged, data, whole, pad_bytes);
        const Losses packing = kernels.pack(staged.rows(), to);
        return converting | (format.code_bits ? padded_losses(staged, data, pad_bytes, packing) : packing);
      });
}

Losses decode(const Kernels& kernels, const Array& tiles, const Array& values, TileFormat format,
              const Workers& workers) {
  require(!values.swapped, "the destination is not in native byte order");
  const Element staged_as = both_tuned(values.element, format.element) ? values.element : format.element;

  return Tiling(values, tiles, format)
      .each_block(unpacking_strip, workers, [&](const Matrix& to, Extent data, const TileBlock& from, Extent whole) {
        if (fills(data, whole) && to.has_rows() && to.element == staged_as) {
          kernels.unpack(from, to.rows());
          return loss::none;
        }
        const Matrix staged = scratch(Scratch::Staged, whole.columns, staged_as);
        kernels.unpack(from, staged.rows());
        return move_block(kernels, staged, to, data.rows, data.columns);
      });
}

Losses repack(const Kernels& kernels, const Array& from, TileFormat from_format, const Array& to, TileFormat to_format,
              const Workers& workers) {
  require(from_format.code_bits && to_format.code_bits, "both sides must be block floats");
  require(from_format.height == to_format.height && from_format.width == to_format.width, "the tiles differ in size");
  const Array nothing{nullptr, {0, 0}, {0, 0}, Element::Float32};
  check(nothing, from, from_format), check(nothing, to, to_format);
  require(from.shape[0] == to.shape[0] && from.shape[1] == 1 && to.shape[1] == 1, "the columns of tiles differ");

  const Extent block{block_capacity / from_format.height / from_format.width, 1};
  return walk({}, {from.shape[0], 1}, block, workers, [&](const Block& at) {
    const auto part = [&](const Array& tiles, TileFormat format) {
      return TileBlock{tiles.data, tiles.strides[0], 0, at.row * format.height, at.extent.rows * format.height, 1,
                       format};
    };
    const Rows staged = scratch(Scratch::Staged, from_format.width, Element::Float32).rows();
    kernels.unpack(part(from, from_format), staged);
    return kernels.pack(staged, part(to, to_format));
  });
}

}  // namespace tt_tensor
