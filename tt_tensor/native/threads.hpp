// How many threads the C++ library starts, by the rule of threads.py.
#pragma once

#include <cstddef>

#include "tt_tensor/native/parallel.hpp"

namespace tt_tensor {

// The threads worth starting to move `bytes`.
Workers workers_for(std::size_t bytes);

}  // namespace tt_tensor
