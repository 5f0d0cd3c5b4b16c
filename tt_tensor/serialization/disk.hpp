// Reading and replacing files. Whatever the system refuses is a `FileAccessError`.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace tt_tensor {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }

 private:
  int number_;
};

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::size_t size() const { return std::size_t(status_.st_size); }
  // Fills `into` from the start of the file. Throws a `FormatError` if the file has changed since it was opened.
  void read(std::span<std::byte> into) const;

 private:
  Descriptor descriptor_;
  struct stat status_;
};

// Makes `parts`, joined, the content of `path`, in the steps of atomic.py: it is the old file or the new one, and never
// a part of either. Python's writers delete the hidden sibling that a killed writer leaves.
void write_atomically(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts);

}  // namespace tt_tensor
