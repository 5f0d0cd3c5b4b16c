// The arithmetic of block floats, in 16-bit lanes. It is exact for every bit pattern.
//
// `Groups` says which lanes of which registers share an exponent:
//
//   registers             how many there are
//   reduce(get, combine)  one register that has, for each group, its lanes of all `get(i)` combined
//   spread(reduced, i)    in each lane, what `reduced` has for that lane's group in register i
#pragma once

#include <xsimd/xsimd.hpp>

#include "tt_tensor/codec/simd/casts.hpp"

namespace tt_tensor {
namespace {

// The two halves of floats. A bfloat16 is an upper half alone.
template <class U16>
struct Halves {
  U16 upper, lower;
};

template <class Ops, class Groups, class From, int code_bits, Rounding rounding>
class Quantizer {
  using U16 = typename Ops::U16;
  static constexpr int width = code_bits - 1;
  static constexpr bool has_lower = sizeof(From) == 4 && !is_chips(rounding);

 public:
  template <class Load>
  explicit Quantizer(const Load& load) {
#pragma GCC unroll 16
    for (size_t i = 0; i < Groups::registers; ++i) {
      values_[i] = load(i);
      magnitudes_[i] = values_[i].upper + values_[i].upper;
      if constexpr (rounding == Rounding::Twice) magnitudes_[i] = to_six_bits(magnitudes_[i]);
    }
    ceiling_ = Groups::reduce([&](size_t i) { return magnitudes_[i]; }, [](U16 a, U16 b) { return xsimd::max(a, b); });
    ceiling_ |= U16(0xFF);
    if constexpr (rounding == Rounding::Search) search();
  }

  // Each group's exponent, in the high byte.
  U16 exponents() const { return ceiling_; }

  // The codes of register i, in the top bits of its lanes. The bits below them are arbitrary.
  U16 codes(size_t i) const {
    constexpr int fraction = 15 - width;
    const U16 ceiling = Groups::spread(ceiling_, i);
    U16 fixed = Ops::align(significand(i), magnitudes_[i], ceiling);
    if constexpr (has_lower) {
      // A lower half can only break a tie, and ttnn drops the bits of it that aligning shifts out.
      const U16 doubled = xsimd::sadd(values_[i].lower, values_[i].lower);
      fixed |= xsimd::min(Ops::align(doubled, magnitudes_[i], ceiling), U16(1));
    }
    // The host rounds as `round_off` does. A chip adds half a step of seven bits, whatever the width.
    // Saturating as a signed number caps the magnitude, and leaves the top bit free.
    const U16 nudge = is_chips(rounding) ? U16(0x80) : U16((1 << (fraction - 1)) - 1) + (fixed >> fraction & U16(1));
    const U16 rounded = xsimd::bitwise_cast<uint16_t>(
        xsimd::sadd(xsimd::bitwise_cast<std::int16_t>(fixed), xsimd::bitwise_cast<std::int16_t>(nudge)));
    const U16 nonzero_on_top = rounded + U16(0x8000 - (1 << fraction));
    return rounded | (nonzero_on_top & values_[i].upper & U16(0x8000));
  }

 private:
  // Saturating keeps NaN from wrapping around. Of the subnormal bfloat16s, only the largest could carry.
  static U16 to_six_bits(U16 magnitude) {
    const U16 half = sizeof(From) == 2 ? xsimd::select(magnitude == U16(0xFE), U16(0), U16(2)) : U16(2);
    return xsimd::sadd(magnitude, half) & U16(0xFFFC);
  }

  // Lowers the exponent of each group that loses less that way, and clips its values to fit.
  void search() {
    const U16 lowered = ceiling_ - U16(0x100);
    const U16 total = Groups::reduce([&](size_t i) { return cost(i, Groups::spread(lowered, i)); }, std::plus{});
    const auto searched = (ceiling_ >= U16(lowest_searched_exponent << 8)) & (ceiling_ < U16(0xFF00));
    ceiling_ = xsimd::select(searched & (total < U16(group_size * 128)), lowered, ceiling_);
#pragma GCC unroll 16
    for (size_t i = 0; i < Groups::registers; ++i) {
      magnitudes_[i] = xsimd::min(magnitudes_[i], Groups::spread(ceiling_, i));
    }
  }

  U16 significand(size_t i) const { return magnitudes_[i] << 7 | U16(0x8000); }

  // 128, plus how much a value's squared error grows under the lower exponent, over 512. A fine step is 256 here.
  //
  // Within the fine range, only a value near an odd fine step gains, and the gain falls off in a straight line.
  // Past that range, the difference of two squares is a straight line too, steeper at each coarse step.
  // From four fine steps past it on, one value outweighs all that its neighbours can gain.
  U16 cost(size_t i, U16 lowered) const {
    const U16 whole = has_lower ? significand(i) | values_[i].lower >> 8 : significand(i);
    const auto fits = xsimd::min(magnitudes_[i], lowered) == magnitudes_[i];
    const U16 fixed = xsimd::select(fits, Ops::align(whole, magnitudes_[i], lowered), whole) >> (7 - width);
    const auto from_odd_step = xsimd::abs(xsimd::bitwise_cast<std::int16_t>((fixed & U16(511)) - U16(256)));
    const U16 within = xsimd::min(xsimd::bitwise_cast<uint16_t>(from_odd_step), U16(128));
    const U16 past = xsimd::min(xsimd::ssub(fixed, U16(((1 << width) - 1) << 8)), U16(1024));
    return xsimd::max(within, past + xsimd::ssub(past + past, U16(1024)));
  }

  Halves<U16> values_[Groups::registers];
  U16 magnitudes_[Groups::registers];  // shifted past the sign, so that the exponent is the high byte
  U16 ceiling_;                        // the largest such magnitude that each group's exponent allows
};

}  // namespace
}  // namespace tt_tensor
