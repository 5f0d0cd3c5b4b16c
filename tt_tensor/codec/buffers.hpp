// Memory for the C++ library's tensors.
#pragma once

#include <cstddef>
#include <memory>

namespace tt_tensor {

// Returns uninitialised bytes that start a cache line. Throws a `ConversionError` if the host has no room for them.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

}  // namespace tt_tensor
