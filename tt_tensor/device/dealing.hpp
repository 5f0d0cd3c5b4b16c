// Deals a buffer's pages out to its banks, and gathers them again.
//
// Pages form an array, numbered row by row. It is cut into shards, also numbered row by row, and each shard takes a
// run of slots in one bank. A 3x4 array in 2x2 shards, dealt in turn to 3 banks:
//
//      pages                     slot   0  1  2  3    4  5  6  7
//    0  1 |  2  3              bank 0   0  1  4  5   10 11  -  -
//    4  5 |  6  7              bank 1   2  3  6  7
//   ------+------              bank 2   8  9  -  -
//    8  9 | 10 11
//
// Interleaving is the case of one dimension and shards of one page.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tt_tensor/native/parallel.hpp"

namespace tt_tensor {

class Dealer {
 public:
  // `in_turn` deals shards round-robin; otherwise each bank is filled before the next.
  // Throws std::invalid_argument unless every page then has a slot whose offset fits in 63 bits.
  Dealer(std::vector<std::size_t> shape, std::vector<std::size_t> shard, std::size_t banks, bool in_turn,
         std::size_t page_size, std::size_t stride);

  // An image is the buffer's slots in all of its banks, one bank after another. Slots are `stride` bytes apart.
  std::size_t image_size() const { return image_size_; }

  // `pages` holds whole pages, from number `first` on. Sizes that do not fit throw std::invalid_argument.
  void deal(std::span<const std::uint8_t> pages, std::size_t first, std::span<std::uint8_t> image,
            const Workers& workers) const;
  void gather(std::span<const std::uint8_t> image, std::size_t first, std::span<std::uint8_t> pages,
              const Workers& workers) const;
  // Gives where in the image each page starts.
  void locate(std::size_t first, std::span<std::int64_t> offsets) const;

 private:
  std::size_t count_pages(std::size_t bytes, std::size_t first, std::size_t image_size) const;
  void check_range(std::size_t first, std::size_t count) const;
  template <class Visit>
  void for_each_run(std::size_t begin, std::size_t end, const Visit& visit) const;

  std::vector<std::size_t> shape_, shard_, shards_along_;
  std::size_t banks_;
  bool in_turn_;
  std::size_t page_size_, stride_;
  std::size_t pages_ = 1, pages_per_shard_ = 1, shards_per_bank_ = 0, image_size_ = 0;
};

}  // namespace tt_tensor
