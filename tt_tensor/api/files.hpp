// Tensors to and from `.tensorbin` files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "tt_tensor/api/host_tensor.hpp"

namespace tt_tensor {

struct DumpOptions {
  // Without the trailer that holds the checksum, the file is ttnn's very own.
  bool checksum = true;
};

// Writes the file that ttnn would write, and then a trailer, which ttnn ignores. The name must end in `.tensorbin`.
// A write that fails leaves any old file as it was, and one that succeeds keeps its permissions. A link at
// `path` is replaced, and the file that it led to stays as it was.
void dump_tensor(const std::filesystem::path& path, const HostTensor& tensor, const DumpOptions& options = {});

// Reads a file of ttnn 0.63.0 or later. Every size is checked, and so is the checksum if there is one. A damaged file
// throws a `FormatError` that names the defect. The tensor owns its bytes, so nothing that befalls the file changes it.
HostTensor load_tensor(const std::filesystem::path& path);
// The same, from a file's content.
HostTensor load_tensor(std::span<const std::byte> file);

}  // namespace tt_tensor
