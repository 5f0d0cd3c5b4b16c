// For processors with neither AVX2 nor NEON.
#include "tt_tensor/codec/simd/scalar.hpp"

namespace tt_tensor {

constinit const Kernels portable_kernels = make_kernels<Scalar>("portable");

}  // namespace tt_tensor
