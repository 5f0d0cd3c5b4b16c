// Everything that the library throws on purpose. A message names the value and a way out.
#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace tt_tensor {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A shape, tile, memory config or other argument describes no valid tensor.
struct SpecError : Error {
  using Error::Error;
};

// Values cannot be stored in, or read from, the form that was asked for.
struct ConversionError : Error {
  using Error::Error;
};

// A file is cut short, damaged or of another format.
struct FormatError : Error {
  using Error::Error;
};

// The operating system refused to read or write a file.
struct FileAccessError : Error {
  FileAccessError(const std::string& message, std::error_code cause) : Error(message), code(cause) {}

  std::error_code code;
};

}  // namespace tt_tensor
