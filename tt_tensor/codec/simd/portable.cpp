// For processors with neither AVX2 nor NEON.
#include "tt_tensor/codec/simd/scalar.hpp"

namespace tt_tensor {

constinit const Kernels portable_kernels = {
    "portable",    &convert, &convert_as_chip, &widen_each, &transpose<Scalar>, &reverse, &tilize<Scalar>,
    &pack<Scalar>, nullptr,  &unpack<Scalar>,  &shorten};

}  // namespace tt_tensor
