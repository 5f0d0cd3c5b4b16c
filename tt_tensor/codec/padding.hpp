// The padding of a block that is about to become tiles.
#pragma once

#include "tt_tensor/codec/walk.hpp"

namespace tt_tensor {

// Writes the element at `pad` wherever `whole` reaches past `data`. The rows of `block` touch.
void fill_padding(const Matrix& block, Extent data, Extent whole, const Byte* pad);

// What block floats lose in a padded block of Float32 or BFloat16, where groups of padding alone do not count.
// `found` is what packing it reported.
Losses padded_losses(const Matrix& block, Extent data, const Byte* pad, Losses found);

}  // namespace tt_tensor
