// Sources that become bfloat16 before they are packed. `Ops` may have a `LookUp`, which is made from a `ByteTable`
// and turns a register of bytes into two of bfloat16s.
#pragma once

#include "tt_tensor/codec/simd/packer.hpp"

namespace tt_tensor {
namespace {

// Calls `step(from, to)` for each `count` values of each row, and `widen_each` for what is left.
template <size_t item, size_t count>
[[gnu::flatten]] void widen_in_steps(const Rows from, const ByteTable* table, const Rows to, size_t rows,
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

template <class Ops>
void widen_rows(Rows from, const ByteTable* table, Rows to, size_t rows, size_t columns) {
  const auto round = [&]<class From>(From) {
    widen_in_steps<sizeof(From), Ops::U16::size>(from, nullptr, to, rows, columns, [](const Byte* in, Byte* out) {
      xsimd::bitwise_cast<Byte>(Packer<Ops>::template load_bfloat16s<From>(in)).store_unaligned(out);
    });
  };
  if (!table) return from.element == Element::Float16 ? round(Float16{}) : round(float{});
  if constexpr (requires { typename Ops::LookUp; }) {
    widen_in_steps<1, Ops::U8::size>(from, table, to, rows, columns, typename Ops::LookUp(*table));
  } else {
    widen_each(from, table, to, rows, columns);
  }
}

}  // namespace
}  // namespace tt_tensor
