#include "tt_tensor/codec/buffers.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "tt_tensor/api/strided.hpp"
#include "tt_tensor/codec/kernels.hpp"
#include "tt_tensor/codec/pages.hpp"
#include "tt_tensor/native/messages.hpp"

namespace tt_tensor {

std::shared_ptr<std::byte> allocate(size_t bytes) try {
#if defined(__linux__)
  constexpr size_t pages_from = size_t{32} << 20;  // below this, glibc reuses freed memory by itself
  if (bytes >= pages_from) {
    const auto pages = std::make_shared<Pages>(bytes);
    return {pages, static_cast<std::byte*>(pages->data())};
  }
#endif
  // An aligned `new` would leave glibc scraps around each block, which keep it from using the block again.
  const std::shared_ptr<std::byte[]> roomy(new std::byte[bytes + cache_line]);
  detail::prepare_to_fill(roomy.get(), bytes);
  return {roomy, roomy.get() + -reinterpret_cast<std::uintptr_t>(roomy.get()) % cache_line};
} catch (const std::bad_alloc&) {
  throw ConversionError(words("the host has no room for ", bytes, " bytes; convert the tensor in parts"));
}

void detail::prepare_to_fill([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(__linux__)
  constexpr size_t huge_pages_from = size_t{4} << 20;
  if (bytes < huge_pages_from) return;
  const size_t to_page = -reinterpret_cast<std::uintptr_t>(data) % size_t(getpagesize());
  madvise(static_cast<std::byte*>(data) + to_page, bytes - to_page, MADV_HUGEPAGE);
#endif
}

}  // namespace tt_tensor
