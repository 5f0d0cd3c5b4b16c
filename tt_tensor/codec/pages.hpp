// Memory for large results, on Linux.
//
// The system zeroes each fresh page, which takes about as long as a conversion. So the pages of one dropped result
// are kept as a spare for the next, as `malloc` does for smaller ones. The system may take them back at any time.
#pragma once

#include <cstddef>

namespace tt_tensor {

class Pages {
 public:
  // The bytes are uninitialised. Throws std::bad_alloc.
  explicit Pages(std::size_t bytes);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  void* data() const { return data_; }

  static void drop_spare();

 private:
  void* data_;
  std::size_t size_;
};

}  // namespace tt_tensor
