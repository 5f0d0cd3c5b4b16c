// The slow, obvious twin of the fused kernels, for the four float dtypes. It shares no code with them.
#pragma once

#include <xtensor/containers/xtensor.hpp>

#include "tt_tensor/codec/tile_format.hpp"

namespace tt_tensor::reference {

using Matrix = xt::xtensor<float, 2>;
using Bytes = xt::xtensor<Byte, 1>;

Bytes encode(const Matrix& values, TileFormat format, float pad, Rounding rounding = Rounding::Ttnn);

// Gives the padded matrix, which is `tiles_across` tiles wide.
Matrix decode(const Bytes& stored, TileFormat format, size_t tiles_across);

}  // namespace tt_tensor::reference
