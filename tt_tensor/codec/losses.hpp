// What the C++ library refuses to lose, by the rules of dtypes.py and neighbours.py. A refusal is a `ConversionError`.
//
// The kernels only flag that something may be lost. The value to blame is looked for here, so sound ones never pay.
#pragma once

#include "tt_tensor/codec/coding.hpp"

namespace tt_tensor {

// Returns what is left of a pad value on the way that ttnn takes from `source`.
double routed_pad_value(double pad, Element source, const TensorSpec& spec, bool may_flatten);

// For `loss::out_of_range` and `loss::overflow`, met while `values` became `target`.
[[noreturn]] void refuse_out_of_range(const Array& values, Element target, std::string_view what = "the value");
[[noreturn]] void refuse_overflow(const Array& values, double pad, std::string_view target, std::string_view way_out);

// Refuses a value that is further off in its block float than it would be among finite values and zeros.
void check_neighbours(const Tiled& stored, double pad);

inline constexpr std::string_view accepting_losses = ". To accept the loss, set allow_flattening";

}  // namespace tt_tensor
