#include "tt_tensor/codec/kernels.hpp"

namespace tt_tensor {

std::vector<const Kernels*> available_kernels() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return {&avx2_kernels, &portable_kernels};
#elif defined(__aarch64__)
  return {&neon_kernels, &portable_kernels};
#endif
  return {&portable_kernels};
}

}  // namespace tt_tensor
