// The text of the C++ library's errors.
#pragma once

#include <iomanip>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tt_tensor/api/errors.hpp"

namespace tt_tensor {

// A shape is written as Python writes a list.
template <class Part>
void write_part(std::ostream& out, const Part& part) {
  if constexpr (std::is_floating_point_v<Part>) {
    out << std::setprecision(std::numeric_limits<Part>::digits10) << part;
  } else if constexpr (requires { out << part; }) {
    out << part;
  } else if constexpr (requires { name_of(part); }) {
    out << name_of(part);
  } else {
    out << '[';
    for (auto each = part.begin(); each != part.end(); ++each) out << (each == part.begin() ? "" : ", ") << *each;
    out << ']';
  }
}

template <class... Parts>
std::string words(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (write_part(out, parts), ...);
  return out.str();
}

// Spells out terminal escapes, since a file's name can hold anything.
inline std::string printable(std::string_view text) {
  constexpr char digits[] = "0123456789abcdef";
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto code = static_cast<unsigned char>(text[i]);
    const bool is_c1 = code >= 0x80 && code < 0xA0 && i > 0 && text[i - 1] == '\xC2';  // as UTF-8 writes it
    if (is_c1) shown.pop_back();
    if (code < 0x20 || code == 0x7F || is_c1) {
      shown += {'\\', 'x', digits[code / 16], digits[code % 16]};
    } else {
      shown += text[i];
    }
  }
  return shown;
}

// Returns `work()`, and puts `subject` before the message of any `Error` that it throws.
template <class Work>
auto naming(std::string_view subject, const Work& work) {
  try {
    return work();
  } catch (Error& error) {
    static_cast<std::runtime_error&>(error) = std::runtime_error(printable(subject) + ": " + error.what());
    throw;
  }
}

}  // namespace tt_tensor
