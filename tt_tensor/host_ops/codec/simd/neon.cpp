#if defined(__aarch64__)
#include <arm_neon.h>

#include "tt_tensor/host_ops/codec/simd/vectorized.hpp"

namespace tt_tensor {
namespace {

struct Neon {
  using Arch = xsimd::neon64;
  using Arch128 = xsimd::neon64;

  static uint16_t largest(uint16x8_t lanes) { return vmaxvq_u16(lanes); }

  // A negative count shifts right. Only the count's low byte is read, hence the cap.
  static uint16x8_t scale(uint16x8_t values, uint16x8_t distances) {
    return vshlq_u16(values, vsubq_s16(vdupq_n_s16(7), vreinterpretq_s16_u16(vminq_u16(distances, vdupq_n_u16(15)))));
  }

  static uint16x8_t narrow(uint32x4_t first, uint32x4_t second) { return vmovn_high_u32(vmovn_u32(first), second); }

  template <int code_bits>
  static void store_codes(const xsimd::batch<uint16_t, Arch> (&codes)[2], Byte* to) {
    const uint8x16_t bytes = vmovn_high_u16(vmovn_u16(codes[0]), codes[1]);
    if constexpr (code_bits == 8) {
      vst1q_u8(to, bytes);
    } else {
      const uint16x8_t pairs = vreinterpretq_u16_u8(bytes);
      vst1_u8(to, vmovn_u16(vsraq_n_u16(pairs, pairs, 4)));
    }
  }

  static uint32x4_t load_bytes(const Byte* from) {
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<uint32_t>(from)))));
  }
};

}  // namespace

constinit const Kernels neon_kernels = make_kernels<Vectorized<Neon>>("neon");

}  // namespace tt_tensor
#endif
