// Strided copies, which are also the whole of row-major encoding and decoding.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tt_tensor/codec/codec.hpp"
#include "tt_tensor/codec/walk.hpp"

namespace tt_tensor {
namespace {

constexpr size_t transposing_block_width = 128;
constexpr size_t tiny_matrix = 128;  // elements

Axis take(std::vector<Axis>& axes, std::vector<Axis>::iterator which) {
  const Axis axis = *which;
  axes.erase(which);
  return axis;
}

// How far apart an axis reads. One that stands still gains nothing from being walked first.
size_t source_distance(const Axis& axis) { return axis.first ? size_t(std::abs(axis.first)) : SIZE_MAX; }

}  // namespace

Losses copy(const Kernels& kernels, const Array& from, const Array& to, const Workers& workers, Narrowing narrowing) {
  if (from.shape != to.shape) throw std::invalid_argument("the two arrays differ in shape");
  if (to.swapped) throw std::invalid_argument("the destination is not in native byte order");
  if (std::ranges::count(from.shape, 0)) return loss::none;

  std::vector<Axis> axes;
  for (size_t i = 0; i < from.shape.size(); ++i) axes.push_back({from.shape[i], from.strides[i], to.strides[i]});
  std::ranges::sort(axes, std::greater{}, [](const Axis& axis) { return std::abs(axis.second); });
  axes = simplify(axes);
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 0, 0});

  // Columns run where the destination is densest, and rows where the source is if that is elsewhere.
  const Axis columns = take(axes, axes.end() - 1);
  const auto densest = std::ranges::min_element(axes, {}, source_distance);
  const bool transposing = columns.first != 0 && source_distance(*densest) < source_distance(columns);
  Axis rows = take(axes, transposing ? densest : axes.end() - 1), layers{1, 0, 0};
  // Tiny matrices are not worth a call each: take one row from many of them at a time.
  if (rows.size * columns.size < tiny_matrix && !axes.empty() && axes.back().size > rows.size) {
    layers = std::exchange(rows, take(axes, axes.end() - 1));
  }

  const Extent matrix{rows.size, columns.size};
  Extent block = block_extent(matrix, transposing ? transposing_block_width : block_capacity);
  block.rows /= layers.size;
  return walk({{from.data, to.data}, axes}, matrix, block, 1, workers, [&](const Block& at, const Block&) {
    Losses losses = loss::none;
    for (ptrdiff_t layer = 0; layer < ptrdiff_t(layers.size); ++layer) {
      const Matrix in{
          at.matrix.first + layer * layers.first, rows.first, columns.first, from.element, from.swapped, from.table};
      const Matrix out{at.matrix.second + layer * layers.second, rows.second, columns.second, to.element};
      losses |= move_block(kernels, in.at(at.row, at.column), out.at(at.row, at.column), at.extent.rows,
                           at.extent.columns, narrowing);
    }
    return losses;
  });
}

}  // namespace tt_tensor
