#include "tt_tensor/device/dealing.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace tt_tensor {
namespace {

void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

std::size_t times(std::size_t a, std::size_t b) {
  std::int64_t product;
  require(!__builtin_mul_overflow(a, b, &product), "the buffer is too large");
  return static_cast<std::size_t>(product);
}

std::size_t divide_up(std::size_t a, std::size_t b) { return a / b + (a % b != 0); }

// For longer copies glibc turns to `rep movsb`, which some CPUs run several times slower when the two addresses are
// a few bytes out of step, as those of a NumPy array and a mapping are.
void copy_bytes(const std::uint8_t* from, std::uint8_t* to, std::size_t size) {
  constexpr std::size_t piece = 2048;
  for (std::size_t done = 0; done < size; done += piece) {
    std::size_t length = std::min(piece, size - done);
    asm("" : "+r"(length));  // Hides the bound, or the compiler would inline a `rep movs` of its own.
    std::memcpy(to + done, from + done, length);
  }
}

void copy_pages(const std::uint8_t* from, std::size_t from_stride, std::uint8_t* to, std::size_t to_stride,
                std::size_t count, std::size_t page_size) {
  if (from_stride == to_stride) {
    copy_bytes(from, to, count * page_size);
    return;
  }
  for (std::size_t i = 0; i < count; ++i) copy_bytes(from + i * from_stride, to + i * to_stride, page_size);
}

}  // namespace

Dealer::Dealer(std::vector<std::size_t> shape, std::vector<std::size_t> shard, std::size_t banks, bool in_turn,
               std::size_t page_size, std::size_t stride)
    : shape_(std::move(shape)),
      shard_(std::move(shard)),
      banks_(banks),
      in_turn_(in_turn),
      page_size_(page_size),
      stride_(stride) {
  require(!shape_.empty() && shape_.size() == shard_.size(), "the shape and the shard need the same rank, at least 1");
  require(banks > 0, "there must be a bank");
  require(page_size > 0 && page_size <= stride, "a page must have bytes, and fit its slot");
  std::size_t shards = 1;
  for (std::size_t dim = 0; dim < shape_.size(); ++dim) {
    require(shard_[dim] > 0, "a shard cannot be empty");
    shards_along_.push_back(divide_up(shape_[dim], shard_[dim]));
    shards = times(shards, shards_along_[dim]);
    pages_ = times(pages_, shape_[dim]);
    pages_per_shard_ = times(pages_per_shard_, shard_[dim]);
  }
  shards_per_bank_ = divide_up(shards, banks);
  image_size_ = times(times(times(shards_per_bank_, pages_per_shard_), stride), banks);
}

// Calls `visit(page, count, offset)` for each run of pages in [begin, end) that also follow each other in the image.
template <class Visit>
void Dealer::for_each_run(std::size_t begin, std::size_t end, const Visit& visit) const {
  const std::size_t width = shape_.back(), shard_width = shard_.back();
  for (std::size_t page = begin; page < end;) {
    // The shard in which this row of pages starts, and the row's first slot within each shard that it crosses.
    std::size_t shard = 0, row_slot = 0;
    std::size_t shard_step = shards_along_.back(), slot_step = shard_width;
    for (std::size_t dim = shape_.size() - 1, rest = page / width; dim-- > 0; rest /= shape_[dim]) {
      const std::size_t index = rest % shape_[dim];
      shard += index / shard_[dim] * shard_step;
      row_slot += index % shard_[dim] * slot_step;
      shard_step *= shards_along_[dim];
      slot_step *= shard_[dim];
    }

    const std::size_t column = page % width, row_end = std::min(end, page - column + width);
    shard += column / shard_width;
    for (std::size_t skipped = column % shard_width; page < row_end; ++shard, skipped = 0) {
      const std::size_t count = std::min(shard_width - skipped, row_end - page);
      const std::size_t place = in_turn_ ? shard % banks_ * shards_per_bank_ + shard / banks_ : shard;
      visit(page, count, (place * pages_per_shard_ + row_slot + skipped) * stride_);
      page += count;
    }
  }
}

void Dealer::check_range(std::size_t first, std::size_t count) const {
  require(first <= pages_ && count <= pages_ - first, "the pages run past the end of the buffer");
}

std::size_t Dealer::count_pages(std::size_t bytes, std::size_t first, std::size_t image_size) const {
  require(image_size == image_size_, "the image has the wrong size");
  require(bytes % page_size_ == 0, "the bytes are not whole pages");
  check_range(first, bytes / page_size_);
  return bytes / page_size_;
}

void Dealer::deal(std::span<const std::uint8_t> pages, std::size_t first, std::span<std::uint8_t> image,
                  const Workers& workers) const {
  parallel_for(count_pages(pages.size(), first, image.size()), workers, [&](std::size_t begin, std::size_t end) {
    for_each_run(first + begin, first + end, [&](std::size_t page, std::size_t count, std::size_t offset) {
      copy_pages(&pages[(page - first) * page_size_], page_size_, &image[offset], stride_, count, page_size_);
    });
  });
}

void Dealer::gather(std::span<const std::uint8_t> image, std::size_t first, std::span<std::uint8_t> pages,
                    const Workers& workers) const {
  parallel_for(count_pages(pages.size(), first, image.size()), workers, [&](std::size_t begin, std::size_t end) {
    for_each_run(first + begin, first + end, [&](std::size_t page, std::size_t count, std::size_t offset) {
      copy_pages(&image[offset], stride_, &pages[(page - first) * page_size_], page_size_, count, page_size_);
    });
  });
}

void Dealer::locate(std::size_t first, std::span<std::int64_t> offsets) const {
  check_range(first, offsets.size());
  for_each_run(first, first + offsets.size(), [&](std::size_t page, std::size_t count, std::size_t offset) {
    for (std::size_t i = 0; i < count; ++i) offsets[page - first + i] = static_cast<std::int64_t>(offset + i * stride_);
  });
}

}  // namespace tt_tensor
