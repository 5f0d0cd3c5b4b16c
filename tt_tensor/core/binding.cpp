// Moves groups of 16 values between tiles of one format without decoding them. tile_format.hpp draws a tile.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "tt_tensor/codec/stack.hpp"
#include "tt_tensor/codec/tile_format.hpp"
#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::core_binding {

constexpr size_t rows_at_once = 32;
constexpr size_t matrices_at_once = 1024;

// Where the groups of one matrix of tiles are, in a plane that has `size` bytes for each.
struct Plane {
  Byte* data;
  ptrdiff_t down, across;
  TileFormat format;
  size_t size;

  Byte* row(size_t at) const {
    return data + ptrdiff_t(at / format.height) * down + format.first_group(at % format.height) * size;
  }
  ptrdiff_t group(size_t at) const {
    const size_t per_tile = format.width / group_size;
    return ptrdiff_t(at / per_tile) * across + ptrdiff_t(at % per_tile * format.face_rows() * size);
  }
};

struct Move {
  std::vector<size_t> rows;  // of the source, one for each row of the target from `first_row` on
  size_t from_column, first_row, first_group, groups;
};

// Rows that follow each other within a face on both sides. In the source they may run backwards from `from`.
struct Run {
  const Byte* from;
  Byte* to;
  size_t bytes;
  bool backwards = false;

  // Takes in `row` if it comes next. The second row sets the direction.
  bool extend(Run row, bool may_go_backwards) {
    const bool goes_back = bytes == row.bytes ? may_go_backwards && row.from < from : backwards;
    const ptrdiff_t distance = goes_back ? from - row.from : row.from - from;
    if (row.to != to + bytes || distance != ptrdiff_t(bytes)) return false;
    bytes += row.bytes;
    backwards = goes_back;
    return true;
  }
};

// A group that starts `shift` bytes into `first` has its rest at the start of `second`. Both are read whole, as if
// they went on, which stays between the two, and a mask chooses.
template <size_t size>
void splice(const Byte* __restrict first, const Byte* __restrict second, Byte* __restrict to, size_t bytes,
            size_t shift, const std::array<Byte, size> mask) {
  first += shift;
  second -= size - shift;
  for (size_t row = 0; row < bytes; row += size) {
    for (size_t i = 0; i < size; ++i) to[row + i] = (first[row + i] & mask[i]) | (second[row + i] & ~mask[i]);
  }
}

template <size_t size>
void copy_backwards(const Byte* __restrict last, Byte* __restrict to, size_t bytes) {
  for (size_t at = 0; at < bytes; at += size) std::memcpy(to + at, last - at, size);
}

template <size_t size>
void move_plane(const Plane from, const Plane to, const Move& move) {
  const size_t shift = move.from_column % group_size * size / group_size, from_group = move.from_column / group_size;
  std::array<Byte, size> mask{};
  std::fill_n(mask.begin(), size - shift, 0xFF);
  std::vector<std::array<ptrdiff_t, 3>> groups;
  for (size_t g = 0; g < move.groups; ++g) {
    groups.push_back({from.group(from_group + g), from.group(from_group + g + 1), to.group(move.first_group + g)});
  }
  std::vector<Run> runs;
  for (size_t top = 0; top < move.rows.size(); top += rows_at_once) {
    runs.clear();
    for (size_t r = top; r < std::min(top + rows_at_once, move.rows.size()); ++r) {
      const Run row{from.row(move.rows[r]), to.row(move.first_row + r), size};
      if (runs.empty() || !runs.back().extend(row, !shift)) runs.push_back(row);
    }
    for (const auto [source, next, target] : groups) {
      for (const Run run : runs) {
        if (shift) {
          splice<size>(run.from + source, run.from + next, run.to + target, run.bytes, shift, mask);
        } else if (run.backwards) {
          copy_backwards<size>(run.from + source, run.to + target, run.bytes);
        } else if (run.bytes == size) {
          std::memcpy(run.to + target, run.from + source, size);  // a constant size needs no call
        } else {
          std::memcpy(run.to + target, run.from + source, run.bytes);
        }
      }
    }
  }
}

void move_matrix(Plane from, Plane to, const Move& move) {
  if (from.format.code_bits) move_plane<1>(from, to, move);
  for (Plane* plane : {&from, &to}) {
    plane->data += plane->format.exponent_bytes();
    plane->size = plane->format.group_bytes();
  }
  if (from.size == 8) return move_plane<8>(from, to, move);
  if (from.size == 16) return move_plane<16>(from, to, move);
  if (from.size == 32) return move_plane<32>(from, to, move);
  move_plane<64>(from, to, move);
}

void require(bool holds, const char* otherwise) {
  if (!holds) throw py::value_error(otherwise);
}

void check(const py::array& tiles, TileFormat format, size_t rows, size_t columns) {
  const auto rank = tiles.ndim();
  require(tiles.itemsize() == 1 && size_t(tiles.shape(rank - 1)) == format.bytes() && tiles.strides(rank - 1) == 1,
          "the tiles are of another size");
  require(rows <= tiles.shape(rank - 3) * format.height && columns <= tiles.shape(rank - 2) * format.width,
          "the groups lie outside the tiles");
  require(tiles.shape(rank - 2) == 1 || tiles.strides(rank - 2) >= tiles.shape(rank - 1), "the tiles are out of order");
}

// Both arrays are bytes: [..., tiles down, tiles across, bytes of a tile].
void move_groups(const py::array& from, std::vector<size_t> rows, std::uint32_t from_column, py::array to,
                 std::array<std::uint32_t, 2> corner, std::uint32_t columns, std::array<size_t, 4> numbers) {
  const TileFormat format{numbers[0], numbers[1], Element(numbers[2]), numbers[3]};
  require(format.height && format.height <= 32 && (format.width == 16 || format.width == 32), "no tile has this shape");
  require(
      numbers[2] < element_count && format.code_bits % 4 == 0 && format.code_bits <= 8 && format.group_bytes() <= 64,
      "no tile stores this element");
  require(corner[1] % group_size == 0 && columns % group_size == 0, "only whole groups can be written");
  require(!format.code_bits || from_column % group_size == 0, "block floats move in whole groups only");
  const auto outer = from.ndim() - 3;
  require(outer >= 0 && to.ndim() == from.ndim() && std::equal(from.shape(), from.shape() + outer, to.shape()),
          "the leading sizes differ");
  if (rows.empty() || !columns || !to.size()) return;
  check(from, format, std::min<size_t>(std::ranges::max(rows), UINT32_MAX) + 1, size_t{from_column} + columns);
  check(to, format, corner[0] + rows.size(), size_t{corner[1]} + columns);

  const Move move{std::move(rows), from_column, corner[0], corner[1] / group_size, columns / group_size};
  Plane source{static_cast<Byte*>(const_cast<void*>(from.data())), from.strides(outer), from.strides(outer + 1), format,
               1};
  Plane target{static_cast<Byte*>(to.mutable_data()), to.strides(outer), to.strides(outer + 1), format, 1};
  Stack stack{{source.data, target.data}};
  for (py::ssize_t dim = 0; dim < outer; ++dim) {
    if (from.shape(dim) > 1) stack.axes.push_back({size_t(from.shape(dim)), from.strides(dim), to.strides(dim)});
  }
  const WithoutGil released;
  for (size_t begin = 0; begin < stack.size(); begin += matrices_at_once) {
    for (const Starts matrix : stack.matrices(begin, std::min(begin + matrices_at_once, stack.size()))) {
      source.data = matrix.first;
      target.data = matrix.second;
      move_matrix(source, target, move);
    }
  }
}

const Binder binder([](py::module_& module) { module.def("move_groups", &move_groups); });

}  // namespace tt_tensor::core_binding
