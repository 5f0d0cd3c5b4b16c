#if defined(__linux__)
#include "tt_tensor/codec/pages.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <initializer_list>
#include <mutex>
#include <new>

namespace tt_tensor {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20, largest_spare = std::size_t{256} << 20;

// Nobody waits for the lock, which a `fork` could leave held for ever. Whoever misses it does without the spare.
std::mutex spare_mutex;
void* spare = nullptr;
std::size_t spare_size = 0;

void unmap_spare() {
  if (spare_size) munmap(spare, spare_size);
  spare_size = 0;
}

// These limits count addresses, which the system cannot take back.
bool addresses_are_limited() {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit; getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return true;
  }
  return false;
}

}  // namespace

// The spare is resized or dropped, and never left beside the new pages.
Pages::Pages(std::size_t bytes) : size_((bytes + huge_page - 1) / huge_page * huge_page) {
  if (size_ < bytes) throw std::bad_alloc();
  if (const std::unique_lock lock{spare_mutex, std::try_to_lock}) {
    if (spare_size && (data_ = mremap(spare, spare_size, size_, MREMAP_MAYMOVE)) != MAP_FAILED) {
      spare_size = 0;
      return;
    }
    unmap_spare();
  }
  data_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data_ == MAP_FAILED) throw std::bad_alloc();
  madvise(data_, size_, MADV_HUGEPAGE);
}

Pages::~Pages() {
  const std::unique_lock lock(spare_mutex, std::try_to_lock);
  if (lock && size_ > spare_size && size_ <= largest_spare && !addresses_are_limited() &&
      madvise(data_, size_, MADV_FREE) == 0) {
    unmap_spare();
    spare = data_;
    spare_size = size_;
  } else {
    munmap(data_, size_);
  }
}

void Pages::drop_spare() {
  if (const std::unique_lock lock{spare_mutex, std::try_to_lock}) unmap_spare();
}

}  // namespace tt_tensor
#endif
