// What happens when a page of a mapped file cannot be read, because the file was cut short or its server lost it.
// The kernel sends SIGBUS, which would end the process without a word.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string>

namespace tt_tensor {

struct Watch {
  explicit Watch(std::string last_words) : last_words(std::move(last_words)) {}

  const std::string last_words;  // printed if the process must end
  // Set while somebody is sure to look at `failed` before using what was read. The mapping then reads as zeros.
  std::atomic<bool> guarded{false};
  std::atomic<bool> failed{false};
};

struct Entry;

// A read-only mapping of a whole file, which holds no descriptor. Make and destroy these on one thread at a time.
class WatchedMapping {
 public:
  WatchedMapping(int descriptor, std::size_t size, std::shared_ptr<Watch> watch);  // throws std::system_error
  WatchedMapping(const WatchedMapping&) = delete;
  WatchedMapping& operator=(const WatchedMapping&) = delete;
  ~WatchedMapping();

  const void* data() const { return data_; }
  void forget_pages() const;  // which leaves the bytes as they are, and may be called on any thread

 private:
  void* data_;
  std::size_t size_;
  std::shared_ptr<Watch> watch_;
  Entry* entry_;
};

}  // namespace tt_tensor
