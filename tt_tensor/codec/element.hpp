// The element types that the codec reads and writes, and what a conversion can lose.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tt_tensor {

using std::ptrdiff_t;
using std::size_t;
using Byte = std::uint8_t;

enum class Element {
  Bool,
  UInt8,
  Int8,
  Float8,
  UInt16,
  Int16,
  Float16,
  BFloat16,
  UInt32,
  Int32,
  Float32,
  UInt64,
  Int64,
  Float64
};

constexpr size_t element_count = static_cast<size_t>(Element::Float64) + 1;

constexpr size_t size_of(Element element) {
  return element <= Element::Float8 ? 1 : element <= Element::BFloat16 ? 2 : element <= Element::Float32 ? 4 : 8;
}

constexpr bool is_tuned_float(Element element) { return element == Element::Float32 || element == Element::BFloat16; }

// How a value becomes an element that cannot hold it exactly. The host takes the nearest float, with ties to even, and
// cuts toward zero for an integer. A chip takes the nearest with ties away from zero, or truncates.
enum class Narrowing { Host, Away, Truncate };

// Between any other elements, a chip gives what the host gives.
constexpr Narrowing narrowing_between(Element from, Element to, Narrowing asked) {
  const bool wide =
      from == Element::UInt16 || from == Element::UInt32 || from == Element::Int32 || from == Element::Float32;
  const bool differs =
      to == Element::BFloat16 ? wide : (to == Element::UInt16 || to == Element::Float8) && is_tuned_float(from);
  return differs ? asked : Narrowing::Host;
}

// A set of the flags below.
using Losses = unsigned;

namespace loss {
constexpr Losses none = 0;
constexpr Losses out_of_range = 1;  // the integer type has no room for a value
constexpr Losses overflow = 2;      // a value became infinite, or float8's largest
constexpr Losses not_finite = 4;    // infinity or NaN set a group's exponent
constexpr Losses padding = 8;       // padding raised the exponent of a group that holds data
}  // namespace loss

}  // namespace tt_tensor
