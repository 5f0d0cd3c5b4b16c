#if defined(__aarch64__)
#include <arm_neon.h>

#include "tt_tensor/codec/simd/vectorized.hpp"

namespace tt_tensor {
namespace {

struct Neon {
  using Arch = xsimd::neon64;
  using U8 = xsimd::batch<Byte, Arch>;

  static void put(U8 bytes, Byte* to) { bytes.store_unaligned(to); }

  static void store_pieces(uint8x16_t piece, Byte* to, ptrdiff_t) { vst1q_u8(to, piece); }

  template <class T>
  static void interleave(U8 a, U8 b, U8& low, U8& high) {
    low = xsimd::bitwise_cast<Byte>(xsimd::zip_lo(xsimd::bitwise_cast<T>(a), xsimd::bitwise_cast<T>(b)));
    high = xsimd::bitwise_cast<Byte>(xsimd::zip_hi(xsimd::bitwise_cast<T>(a), xsimd::bitwise_cast<T>(b)));
  }

  template <class Get>
  [[gnu::always_inline]] static uint16x8_t largest_of_each(const Get& get) {
    const auto four = [&](size_t i) {
      return vpmaxq_u16(vpmaxq_u16(get(i), get(i + 1)), vpmaxq_u16(get(i + 2), get(i + 3)));
    };
    return vpmaxq_u16(four(0), four(4));
  }

  static float32x4_t load_bfloat16s(const Byte* from) {
    return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16));
  }

  static uint16x8_t narrow(uint32x4_t first, uint32x4_t second) { return vmovn_high_u32(vmovn_u32(first), second); }

  static int8x16_t narrow(const xsimd::batch<std::int32_t, Arch> (&words)[4]) {
    const int16x8_t low = vmovn_high_s32(vmovn_s32(words[0]), words[1]);
    return vqmovn_high_s16(vqmovn_s16(low), vmovn_high_s32(vmovn_s32(words[2]), words[3]));
  }

  template <int code_bits, class Run>
  [[gnu::always_inline]] static void store_codes(uint8x16_t codes, const Run& run, size_t first) {
    if constexpr (code_bits == 8) {
      vst1q_u8(run.codes(first), codes);
    } else {
      const uint16x8_t pairs = vreinterpretq_u16_u8(codes);
      vst1_u8(run.codes(first), vmovn_u16(vsraq_n_u16(pairs, pairs, 4)));
    }
  }

  static int32x4_t load_byte_pairs(const Byte* from) {
    return vreinterpretq_s32_s16(vmovl_s8(vreinterpret_s8_u8(vld1_u8(from))));
  }

  static int32x4_t load_bytes(const Byte* from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(from)))));
  }
};

}  // namespace

constinit const Kernels neon_kernels = make_kernels<Vectorized<Neon>>("neon");

}  // namespace tt_tensor
#endif
