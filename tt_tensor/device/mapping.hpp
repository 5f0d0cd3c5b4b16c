// Zeroed memory that costs nothing until it is written, and goes straight back to the system.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <new>

namespace tt_tensor {

class Mapping {
 public:
  // `dense` says that most of it is about to be written. Huge pages then save most of the page faults;
  // otherwise they would charge 2 MB for each scattered write.
  Mapping(std::size_t size, [[maybe_unused]] bool dense) : size_(size) {
    // One buffer may be larger than the host's memory, so no swap is set aside for it.
    data_ = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (data_ == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(data_, size, dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(data_, size_); }

  std::uint8_t* data() const { return static_cast<std::uint8_t*>(data_); }

 private:
  void* data_;
  std::size_t size_;
};

}  // namespace tt_tensor
