// From block floats to block floats. Each block is unpacked into the nearest cache, and packed again from there.
#include "tt_tensor/codec/tiling.hpp"

namespace tt_tensor {
namespace {

Extent swapped(Extent extent) { return {extent.columns, extent.rows}; }

// The strips of the matrix at `data` that hold `size` values from `corner` on.
TileBlock tiles_under(const Array& tiles, Byte* data, TileFormat format, Extent corner, Extent size) {
  const ptrdiff_t down = tiles.strides.end()[-3], across = tiles.strides.end()[-2];
  const size_t top = corner.rows / unpacking_strip * unpacking_strip, left = corner.columns / format.width;
  const size_t strips = (corner.rows - top + size.rows + unpacking_strip - 1) / unpacking_strip;
  const size_t right = (corner.columns + size.columns + format.width - 1) / format.width;
  return {data + ptrdiff_t(left) * across, down, across, top, strips * unpacking_strip, right - left, format};
}

Byte* first_tile(const TileBlock& tiles) {
  return tiles.data + ptrdiff_t(tiles.first_row / tiles.format.height) * tiles.step_down;
}

Matrix unpacked(const Kernels& kernels, const TileBlock& tiles, Scratch into) {
  const Matrix values = scratch(into, tiles.across * tiles.format.width, Element::BFloat16);
  kernels.unpack(tiles, values.rows());
  return values;
}

Matrix upside_down(const Matrix& values, size_t rows) {
  Matrix turned = values.at(rows - 1, 0);
  turned.row_stride = -values.row_stride;
  return turned;
}

Matrix in_rows(const Kernels& kernels, const Matrix& values, Extent size) {
  if (values.has_rows()) return values;
  const Matrix gathered = scratch(Scratch::Gathered, size.columns, values.element);
  move_block(kernels, values, gathered, size.rows, size.columns);
  return gathered;
}

bool can_realign(Crop crop) {
  if (crop.origin[0] % face_height != 0 || crop.reversed[0]) return false;
  return !crop.transposed || (crop.origin[1] % group_size == 0 && !crop.reversed[1]);
}

size_t differences(const Matrix& first, const Matrix& second, Extent size) {
  size_t count = 0;
  for (size_t row = 0; row < size.rows; ++row) {
    const auto* const ours = reinterpret_cast<const std::uint16_t*>(first.at(row, 0).data);
    const auto* const theirs = reinterpret_cast<const std::uint16_t*>(second.at(row, 0).data);
    std::uint16_t in_row = 0;  // as narrow as the values, which vectorizes best
    for (size_t i = 0; i < size.columns; ++i) in_row += ours[i] != theirs[i];
    count += in_row;
  }
  return count;
}

}  // namespace

Losses repack(const Kernels& kernels, const Array& from, TileFormat from_format, const Array& to, TileFormat to_format,
              const Workers& workers, Rounding rounding) {
  require(from_format.code_bits && to_format.code_bits, "both sides must be block floats");
  require(from_format.height == to_format.height && from_format.width == to_format.width, "the tiles differ in size");
  const Array nothing{nullptr, {0, 0}, {0, 0}, Element::Float32};
  check(nothing, from, from_format), check(nothing, to, to_format);
  require(from.shape[0] == to.shape[0] && from.shape[1] == 1 && to.shape[1] == 1, "the columns of tiles differ");

  const Extent block{block_capacity / from_format.height / from_format.width, 1};
  const bool shortens = from_format.code_bits > to_format.code_bits && rounding != Rounding::Search &&
                        from_format.groups() == from_format.exponent_bytes();
  return walk({{from.data, to.data}}, {from.shape[0], 1}, block, 1, workers, [&](const Block& at, const Block&) {
    const auto part = [&](const Array& tiles, TileFormat format) {
      return TileBlock{tiles.data, tiles.strides[0], 0,       at.row * format.height, at.extent.rows * format.height,
                       1,          format,           rounding};
    };
    if (shortens && kernels.shorten(part(from, from_format), part(to, to_format))) return loss::none;
    const auto through = [&](Element element) {
      const Rows staged = scratch(Scratch::Staged, from_format.width, element).rows();
      kernels.unpack(part(from, from_format), staged);
      return kernels.pack(staged, part(to, to_format));
    };
    // A bfloat16 holds every value, but unpacking to it makes all NaNs alike.
    return through(Element::BFloat16) ? through(Element::Float32) : loss::none;
  });
}

std::optional<size_t> regroup(const Kernels& kernels, const Array& from, Crop crop, const Array& to, TileFormat format,
                              const Workers& workers, Rounding rounding, size_t enough) {
  require(format.code_bits && format.height == usual_side && format.width == usual_side,
          "only block floats in the usual tile are regrouped");
  require(to.shape.size() >= 3, "the tiles need rank 3 or more");
  const Extent area{to.shape.end()[-3] * usual_side, to.shape.end()[-2] * usual_side};
  const Extent source_area = crop.transposed ? swapped(area) : area, origin{crop.origin[0], crop.origin[1]};
  Array outline{nullptr, {to.shape.begin(), to.shape.end() - 1}, {}, Element::BFloat16};
  check(outline, to, format);
  outline.shape.end()[-2] = source_area.rows;
  outline.shape.end()[-1] = source_area.columns;
  check(outline, from, format, origin);

  std::vector<Axis> axes;
  for (size_t i = 0; i + 3 < to.shape.size(); ++i) axes.push_back({to.shape[i], from.strides[i], to.strides[i]});
  const bool streaming = worth_streaming(to, format);
  const bool keeps_groups = !crop.transposed && origin.columns % group_size == 0;
  const Reading reading{origin.columns, crop.reversed[1], crop.transposed};
  const bool realigns = kernels.realign && rounding == Rounding::Ttnn && can_realign(crop);
  std::atomic<size_t> changed = 0;
  std::atomic<bool> finite = true;

  const auto source_size = [&](const Block& at) { return crop.transposed ? swapped(at.extent) : at.extent; };
  const auto source_corner = [&](const Block& at) {
    Extent corner = crop.transposed ? Extent{at.column, at.row} : Extent{at.row, at.column};
    if (crop.reversed[0]) corner.rows = source_area.rows - corner.rows - source_size(at).rows;
    if (crop.reversed[1]) corner.columns = source_area.columns - corner.columns - source_size(at).columns;
    return Extent{origin.rows + corner.rows, origin.columns + corner.columns};
  };
  const auto source_tiles = [&](const Block& at) {
    return tiles_under(from, at.matrix.first, format, source_corner(at), source_size(at));
  };
  // The values of a block, as they lie in the result.
  const auto read = [&](const Block& at, const TileBlock& tiles) {
    const Extent corner = source_corner(at), size = source_size(at);
    Matrix values =
        unpacked(kernels, tiles, Scratch::Staged).at(corner.rows % unpacking_strip, corner.columns % usual_side);
    if (crop.reversed[0]) values = upside_down(values, size.rows);
    if (crop.reversed[1]) values = upside_down(values.transposed(), size.columns).transposed();
    return crop.transposed ? values.transposed() : values;
  };

  const Extent block = block_extent(area, crop.transposed ? 2 * usual_side : block_capacity, {usual_side, usual_side});
  walk({{from.data, to.data}, simplify(axes)}, area, block, 1, workers, [&](const Block& at, const Block& next) {
    if (!finite) return loss::none;
    const bool counting = !keeps_groups && changed < enough;
    TileBlock tiles = tiles_under(to, at.matrix.second, format, {at.row, at.column}, at.extent);
    tiles.rounding = rounding;
    tiles.streaming = streaming && !counting && at.extent.rows * at.extent.columns >= block_capacity / 4;
    TileBlock source = source_tiles(at);
    source.ahead = first_tile(source_tiles(next)) - first_tile(source);
    if (realigns && !counting && kernels.realign(source, reading, tiles)) return loss::none;

    const Matrix values = read(at, source);
    const Losses losses = kernels.pack_transposed && values.transposed().has_rows()
                              ? kernels.pack_transposed(values.transposed().rows(), tiles)
                              : kernels.pack(in_rows(kernels, values, at.extent).rows(), tiles);
    if (losses) finite = false;
    if (counting) {
      const Matrix kept = unpacked(kernels, tiles, Scratch::Converted);
      changed += differences(in_rows(kernels, values, at.extent), kept, at.extent);
    }
    return losses;
  });
  return finite ? std::optional(changed.load()) : std::nullopt;
}

}  // namespace tt_tensor
