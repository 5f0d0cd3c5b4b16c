// The slow, obvious twin of the fused kernels, for the four float dtypes. It shares no code with them.
#pragma once

#include <xtensor/containers/xtensor.hpp>

#include "tt_tensor/codec/tile_format.hpp"

namespace tt_tensor::reference {

using Matrix = xt::xtensor<float, 2>;
using Bytes = xt::xtensor<Byte, 1>;

// A chip's roundings take `format.element` as the type that the values had.
Bytes encode(const Matrix& values, TileFormat format, float pad, Rounding rounding = Rounding::Ttnn);

// What a chip makes of one value in BFloat16, UInt16 or Float8, as a number. It must be finite, and within that range.
double narrow(double value, Element from, Element to, Narrowing narrowing);

// Gives the padded matrix, which is `tiles_across` tiles wide.
Matrix decode(const Bytes& stored, TileFormat format, size_t tiles_across);

}  // namespace tt_tensor::reference
