#if defined(__aarch64__)
#include <arm_neon.h>

#include "tt_tensor/codec/simd/vectorized.hpp"

namespace tt_tensor {
namespace {

struct Neon {
  using U8 = xsimd::batch<Byte, xsimd::neon64>;
  using U16 = xsimd::batch<uint16_t, xsimd::neon64>;

  static void put(U8 bytes, Byte* to, bool) { bytes.store_unaligned(to); }

  static void finish_streaming() {}

  static uint8x16_t load_halves(const Byte* first, const Byte*) { return vld1q_u8(first); }

  static uint8x16_t load_float16s(const Byte* from) {
    return vreinterpretq_u8_f32(vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from))));
  }

  static uint8x16_t shuffle(uint8x16_t bytes, uint8x16_t indices) { return vqtbl1q_u8(bytes, indices); }

  static void transpose_pieces(U8*) {}

  static Halves<U16> split(uint8x16_t first, uint8x16_t second) {
    const uint16x8_t a = vreinterpretq_u16_u8(first), b = vreinterpretq_u16_u8(second);
    return {vuzp2q_u16(a, b), vuzp1q_u16(a, b)};
  }

  static uint8x16_t high_bytes(uint16x8_t first, uint16x8_t second) {
    return vuzp2q_u8(vreinterpretq_u8_u16(first), vreinterpretq_u8_u16(second));
  }

  static uint8x16_t high_nibbles(uint16x8_t a, uint16x8_t b, uint16x8_t c, uint16x8_t d) {
    const uint8x16_t first = high_bytes(a, b), second = high_bytes(c, d);
    return vsriq_n_u8(vuzp2q_u8(first, second), vuzp1q_u8(first, second), 4);
  }

  static void store_exponents(uint16x8_t reduced, Byte* to, size_t) { vst1_u8(to, vshrn_n_u16(reduced, 8)); }

  // A negative count shifts down, and inverting the distance gives minus one more than it.
  static U16 align(uint16x8_t bits, uint16x8_t magnitude, uint16x8_t ceiling) {
    const uint16x8_t distance = vminq_u16(vshrq_n_u16(vsubq_u16(ceiling, magnitude), 8), vdupq_n_u16(16));
    const uint16x8_t shifted = vshlq_u16(bits, vreinterpretq_s16_u16(vmvnq_u16(distance)));
    return vandq_u16(shifted, vtstq_u16(magnitude, vdupq_n_u16(0xFF00)));
  }

  static void store_pieces(uint8x16_t piece, Byte* to, ptrdiff_t) { vst1q_u8(to, piece); }

  template <class T>
  static void interleave(U8 a, U8 b, U8& low, U8& high) {
    low = xsimd::bitwise_cast<Byte>(xsimd::zip_lo(xsimd::bitwise_cast<T>(a), xsimd::bitwise_cast<T>(b)));
    high = xsimd::bitwise_cast<Byte>(xsimd::zip_hi(xsimd::bitwise_cast<T>(a), xsimd::bitwise_cast<T>(b)));
  }

  static float32x4_t load_bfloat16s(const Byte* from) {
    return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16));
  }

  static uint16x8_t narrow(uint32x4_t first, uint32x4_t second) { return vmovn_high_u32(vmovn_u32(first), second); }

  static xsimd::batch<std::int32_t, xsimd::neon64> load_byte_pairs(const Byte* from) {
    return vreinterpretq_s32_s16(vmovl_s8(vreinterpret_s8_u8(vld1_u8(from))));
  }

  static int32x4_t load_bytes(const Byte* from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(from)))));
  }
};

}  // namespace

constinit const Kernels neon_kernels = vector_kernels<Neon>("neon");

}  // namespace tt_tensor
#endif
