// Sources that become bfloat16 before they are packed. A `LookUp` is made from a `ByteTable`, and widens `count`
// bytes at a time.
#pragma once

#include "tt_tensor/codec/simd/packer.hpp"

namespace tt_tensor {
namespace {

// A `LookUp` for registers that are too small to hold the table. Past its first eight magnitudes, the bits of an fp8
// grow in a straight line with those of its bfloat16. Only where the table leaves that line is each byte looked up.
template <class Ops>
class LookUpByLine {
  using U8 = typename Ops::U8;
  using U16 = typename Ops::U16;
  using I16 = xsimd::batch<std::int16_t, typename U8::arch_type>;
  static constexpr int small = 8;

 public:
  static constexpr size_t count = U16::size;

  explicit LookUpByLine(const ByteTable& table) : table_(table) {
    const auto slope = uint16_t(table[small + 1] - table[small]), offset = uint16_t(table[small] - small * slope);
    const auto fits = [&](int code) {
      const int magnitude = code & 127;
      return table[code] ==
             uint16_t((magnitude < small ? table[magnitude] : magnitude * slope + offset) | (code & 128) << 8);
    };
    int last = 0;
    while (last < 127 && fits(last + 1) && fits(last + 129)) ++last;
    slope_ = slope, offset_ = offset, last_ = std::int16_t(last), odd_zero_ = std::int16_t(fits(128) ? 128 : -128);
    uint16_t repeated[count];
    for (size_t i = 0; i < count; ++i) repeated[i] = table[i % small];
    smallest_ = xsimd::bitwise_cast<Byte>(U16::load_unaligned(repeated));
  }

  void operator()(const Byte* from, Byte* to) const {
    const I16 codes = xsimd::bitwise_cast<std::int16_t>(Ops::load_byte_pairs(from)), magnitudes = codes & I16(127);
    if (xsimd::any((magnitudes > last_) | (codes == odd_zero_))) [[unlikely]] {
      for (size_t i = 0; i < count; ++i) store(to + 2 * i, table_[from[i]]);
      return;
    }
    const U8 indices = xsimd::bitwise_cast<Byte>(magnitudes * I16(0x0202) + I16(0x0100));
    const U16 on_line = xsimd::bitwise_cast<uint16_t>(magnitudes) * slope_ + offset_;
    const I16 bits =
        xsimd::select(magnitudes < I16(small), xsimd::bitwise_cast<std::int16_t>(U8(Ops::shuffle(smallest_, indices))),
                      xsimd::bitwise_cast<std::int16_t>(on_line));
    xsimd::bitwise_cast<Byte>(bits | (codes & I16(-0x8000))).store_unaligned(to);
  }

 private:
  const ByteTable& table_;
  U16 slope_, offset_;
  I16 last_, odd_zero_;  // the largest magnitude that fits, and the code of minus zero if it means something else
  U8 smallest_;
};

// Calls `step(from, to)` for each `count` values of each row, and `widen_each` for what is left.
template <size_t item, size_t count>
TT_TENSOR_FLATTEN void widen_in_steps(const Rows from, const ByteTable* table, const Rows to, size_t rows,
                                      size_t columns, const auto step) {
  const size_t whole = columns / count * count;
  for (size_t row = 0; row < rows; ++row) {
    const Byte* const in = from.data + ptrdiff_t(row) * from.stride;
    Byte* const out = to.data + ptrdiff_t(row) * to.stride;
    for (size_t i = 0; i < whole; i += count) {
      prefetch_rows(in + i * item, from, 1, count * item);
      step(in + i * item, out + i * 2);
    }
  }
  if (whole == columns) return;
  widen_each({from.data + whole * item, from.stride, from.element}, table, {to.data + whole * 2, to.stride, to.element},
             rows, columns - whole);
}

template <class Ops, class LookUp = LookUpByLine<Ops>>
void widen_rows(Rows from, const ByteTable* table, Rows to, size_t rows, size_t columns) {
  const auto round = [&]<class From>(From) {
    widen_in_steps<sizeof(From), Ops::U16::size>(from, nullptr, to, rows, columns, [](const Byte* in, Byte* out) {
      xsimd::bitwise_cast<Byte>(Packer<Ops>::template load_bfloat16s<From>(in)).store_unaligned(out);
    });
  };
  if (!table) return from.element == Element::Float16 ? round(Float16{}) : round(float{});
  widen_in_steps<1, LookUp::count>(from, table, to, rows, columns, LookUp(*table));
}

}  // namespace
}  // namespace tt_tensor
