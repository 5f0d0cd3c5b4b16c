#include "tt_tensor/serialization/watch.hpp"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace tt_tensor {

// The signal handler walks the entries with no lock, so they are reused and never freed.
struct Entry {
  std::atomic<std::uintptr_t> start{0};  // 0 while it is unused
  std::atomic<std::size_t> size{0};
  std::atomic<Watch*> watch{nullptr};
  Entry* next = nullptr;
  Entry* next_unused = nullptr;
};

namespace {

std::atomic<Entry*> entries{nullptr};
Entry* unused = nullptr;
struct sigaction earlier_action;

Entry* entry_at(std::uintptr_t address) {
  for (Entry* entry = entries; entry; entry = entry->next) {
    const std::uintptr_t start = entry->start;
    // Read `start` again, since another thread may be reusing this entry.
    if (start && address - start < entry->size && entry->start == start) return entry;
  }
  return nullptr;
}

bool replace_with_zeros(const Entry& entry) {
  void* const start = reinterpret_cast<void*>(entry.start.load());
  return mmap(start, entry.size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0) == start;
}

void on_bus_error(int signal, siginfo_t* info, void*) {
  const bool is_fault = info->si_code > 0;  // and not a call of `kill`
  if (Entry* entry = is_fault ? entry_at(reinterpret_cast<std::uintptr_t>(info->si_addr)) : nullptr) {
    Watch& watch = *entry->watch;
    const bool first = !watch.failed.exchange(true);
    if (watch.guarded && replace_with_zeros(*entry)) return;
    if (first) {
      [[maybe_unused]] const auto written = write(STDERR_FILENO, watch.last_words.data(), watch.last_words.size());
    }
  }
  // On return the read is tried again, and its signal goes where it would have gone without us.
  sigaction(signal, &earlier_action, nullptr);
  if (!is_fault) raise(signal);
}

void install_handler() {
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &action, &earlier_action);
}

void add_unused_entry() {
  if (!entries) install_handler();
  unused = new Entry{.next = entries};
  entries = unused;
}

}  // namespace

WatchedMapping::WatchedMapping(int descriptor, std::size_t size, std::shared_ptr<Watch> watch)
    : size_(size), watch_(std::move(watch)) {
  if (!unused) add_unused_entry();
  data_ = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (data_ == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  entry_ = unused;
  unused = entry_->next_unused;
  entry_->watch = watch_.get();
  entry_->size = size;
  entry_->start = reinterpret_cast<std::uintptr_t>(data_);
}

void WatchedMapping::forget_pages() const { madvise(data_, size_, MADV_DONTNEED); }

WatchedMapping::~WatchedMapping() {
  entry_->start = 0;
  entry_->next_unused = unused;
  unused = entry_;
  munmap(data_, size_);
}

}  // namespace tt_tensor
