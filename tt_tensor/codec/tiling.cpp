// Encoding to tiles and decoding from them. Memory is crossed once: whatever must be transposed, converted or
// padded on the way goes through one block that stays in the cache.
#include "tt_tensor/codec/tiling.hpp"

#include "tt_tensor/codec/padding.hpp"

namespace tt_tensor {
namespace {

// Whether the kernels that tilize and unpack can convert on the way.
bool tiling_converts(Element from, Element to, Narrowing narrowing) {
  return is_tuned_float(from) && is_tuned_float(to) && narrowing_between(from, to, narrowing) == Narrowing::Host;
}

}  // namespace

Losses encode(const Kernels& kernels, const Array& values, const Array& tiles, TileFormat format, double pad,
              const Workers& workers, Rounding rounding, Narrowing narrowing) {
  const Tiling tiling(values, tiles, format);
  Byte pad_bytes[sizeof(float)];
  const Losses pad_losses =
      kernels.convert({reinterpret_cast<Byte*>(&pad), 0, Element::Float64}, {pad_bytes, 0, format.element}, 1, 1);
  require(!(pad_losses & loss::out_of_range), "the pad value does not fit");
  const bool tuned = !format.code_bits && tiling_converts(values.element, format.element, narrowing);
  const bool direct = (tuned || values.element == format.element) && !values.table;
  const bool ties_away = !format.code_bits && values.element == Element::Float32 &&
                         format.element == Element::BFloat16 && narrowing == Narrowing::Away;
  const bool by_columns = kernels.pack_transposed && format.height == usual_side && format.width == usual_side &&
                          (format.code_bits || size_of(format.element) == 2) && tiling.runs_down();
  const bool packs_float16 = values.element == Element::Float16 && format.code_bits &&
                             format.element == Element::BFloat16 && rounding == Rounding::Ttnn &&
                             narrowing_between(values.element, format.element, narrowing) == Narrowing::Host;
  const bool streaming = worth_streaming(tiles, format);
  const auto pack = [&](const Matrix& from, const TileBlock& to) {
    if (format.code_bits) return kernels.pack(from.rows(), to);
    kernels.tilize(from.rows(), to);
    return loss::none;
  };

  return tiling.each_block(workers, [&](TiledBlock block) {
    block.tiles.rounding = rounding;
    block.tiles.ties_away = ties_away;
    // Waiting for the stores after each small block would cost more than they save.
    block.tiles.streaming = streaming && block.whole.rows * block.whole.columns >= block_capacity / 4;
    if (by_columns && block.is_full()) {
      const Matrix columns = block.values.transposed();
      if ((direct || packs_float16) && columns.has_rows()) return kernels.pack_transposed(columns.rows(), block.tiles);
      const Matrix staged = scratch(Scratch::Staged, block.whole.rows, format.element);
      const Losses converting = move_block(kernels, columns, staged, block.whole.columns, block.whole.rows, narrowing);
      return converting | kernels.pack_transposed(staged.rows(), block.tiles);
    }
    if ((direct || ties_away) && block.is_full() && block.values.has_rows()) return pack(block.values, block.tiles);
    const Matrix staged = scratch(Scratch::Staged, block.whole.columns, format.element);
    const Losses converting = move_block(kernels, block.values, staged, block.data.rows, block.data.columns, narrowing);
    if (block.is_full()) return converting | pack(staged, block.tiles);
    fill_padding(staged, block.data, block.whole, pad_bytes);
    const Losses packing = pack(staged, block.tiles);
    return converting | pad_losses |
           (format.code_bits ? padded_losses(staged, block.data, pad_bytes, packing) : packing);
  });
}

Losses decode(const Kernels& kernels, const Array& tiles, const Array& values, TileFormat format,
              const Workers& workers, std::array<size_t, 2> origin, Narrowing narrowing) {
  require(!values.swapped, "the destination is not in native byte order");
  const Tiling tiling(values, tiles, format, {origin[0], origin[1]});
  const bool direct = values.element == format.element || tiling_converts(format.element, values.element, narrowing);

  return tiling.each_block_with_values(workers, [&](const TiledBlock& block) {
    if (direct && block.is_full() && block.values.has_rows()) {
      kernels.unpack(block.tiles, block.values.rows());
      return loss::none;
    }
    const Matrix staged = scratch(Scratch::Staged, block.whole.columns, direct ? values.element : format.element);
    kernels.unpack(block.tiles, staged.rows());
    return move_block(kernels, staged.at(block.inset.rows, block.inset.columns), block.values, block.data.rows,
                      block.data.columns, narrowing);
  });
}

}  // namespace tt_tensor
