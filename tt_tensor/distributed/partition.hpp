// Cuts an array into equal views. A mapper reads the views of its source, and a composer fills those of its result.
#pragma once

#include <cstddef>
#include <vector>

namespace tt_tensor {

// Returns where each view starts. Strides are in bytes, and are the views' too. Each entry of `parts` must divide its
// dimension. With parts = {2, 3}, the views come in this order:   0 1 2
//                                                                 3 4 5
std::vector<const std::byte*> partition(const void* data, const std::vector<std::size_t>& shape,
                                        const std::vector<std::ptrdiff_t>& strides,
                                        const std::vector<std::size_t>& parts);

}  // namespace tt_tensor
