#include "tt_tensor/codec/kernels.hpp"

namespace tt_tensor {

std::vector<const Kernels*> available_kernels() {
#if defined(__x86_64__)
  // VBMI leaves out the first processors with AVX-512, which slow down for it.
  if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    static const Kernels avx512 = avx512_kernels();
    return {&avx512, &avx2_kernels, &portable_kernels};
  }
  // Every processor with AVX2 also has F16C.
  if (__builtin_cpu_supports("avx2")) return {&avx2_kernels, &portable_kernels};
#elif defined(__aarch64__)
  return {&neon_kernels, &portable_kernels};
#endif
  return {&portable_kernels};
}

}  // namespace tt_tensor
