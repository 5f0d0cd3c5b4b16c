// The rules of tensor_spec.py and tensor_layout.py, for C++. Tests hold both to the same recordings of ttnn.
#include <algorithm>
#include <bit>
#include <numeric>

#include "tt_tensor/codec/dtypes.hpp"
#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

// Matches the two from the right. The shorter gains leading ones.
Shape rounded_up(const Shape& sizes, const Shape& steps) {
  Shape rounded = widened(sizes, steps.size());
  std::transform(steps.rbegin(), steps.rend(), rounded.rbegin(), rounded.rbegin(),
                 [](size_t step, size_t size) { return round_up(size, step); });
  return rounded;
}

void check_dtype(DataType dtype) {
  if (dtype < DataType::BFLOAT16 || dtype > DataType::INT8) {
    throw SpecError(words("the dtype is missing or unknown (", int(dtype), "); name one, as in {DataType::FLOAT32}"));
  }
}

void check_pages(const TensorLayout& layout) {
  const auto [height, width, transposed] = layout.tile;
  if (!std::has_single_bit(height) || height > 32 || (width != 16 && width != 32)) {
    throw SpecError(
        words("no tile is ", height, "x", width, "; heights are 1, 2, 4, 8, 16 and 32, and widths 16 and 32"));
  }
  if (transposed && height < face_height) {
    throw SpecError(words("a tile of height ", height, " cannot be transposed; use a height of 16 or 32"));
  }
  if (layout.layout == Layout::TILE) {
    if (layout.dtype == DataType::FP8_E4M3) throw SpecError("FP8_E4M3 exists only in rows; use Layout::ROW_MAJOR");
    return;
  }
  if (is_block_float(layout.dtype)) throw SpecError(words(layout.dtype, " exists only in tiles; use Layout::TILE"));
  if (layout.tile != Tile{}) throw SpecError("a row-major tensor has no tile; use Layout::TILE, or give no tile");
}

// Returns the shape of a shard in the first form that the config has, or nothing if it has none.
Shape checked_shard_shape(const TensorLayout& layout) {
  const MemoryConfig& memory = layout.memory_config;
  std::vector<Shape> forms;
  if (memory.shard_spec) forms.push_back({memory.shard_spec->shape[0], memory.shard_spec->shape[1]});
  if (memory.nd_shard_spec) forms.push_back(memory.nd_shard_spec->shard_shape);
  if (forms.empty()) {
    if (memory.is_sharded()) throw SpecError("the memory config does not say what its shards are; give it a ShardSpec");
    return {};
  }
  for (const Shape& shape : forms) {
    check_sizes(shape, "the shard shape");
    if (shape.empty() || volume(shape) == 0) {
      throw SpecError(words("the shard shape ", shape, " is empty; give sizes of at least 1"));
    }
  }
  const Shape tile{layout.tile.height, layout.tile.width};
  const Shape whole = rounded_up(forms[0], tile);
  if (layout.layout == Layout::TILE && memory.is_sharded() && whole != forms[0]) {
    throw SpecError(words("a shard of ", forms[0], " is not a whole number of tiles of ", tile, "; use ", whole));
  }
  return forms[0];
}

Shape checked_alignment(const TensorLayout& layout) {
  const Shape shard = checked_shard_shape(layout);
  const Shape least = layout.layout == Layout::TILE ? Shape{layout.tile.height, layout.tile.width}
                                                    : Shape{shard.empty() ? 1 : shard.back()};
  if (layout.alignment.empty()) return least;
  check_sizes(layout.alignment, "the alignment", 1);
  if (layout.alignment != rounded_up(layout.alignment, least)) {
    throw SpecError(words("the alignment ", layout.alignment, " must be a multiple of ", least));
  }
  return layout.alignment;
}

// The last two entries of an alignment round up the last two dimensions. Any other is a number of rows: its dimension
// grows until the rows that it spans are a multiple of that.
Shape padded_to(const Shape& shape, const Shape& alignment) {
  Shape padded = widened(shape, alignment.size());
  size_t rows = 1;  // it can wrap around only for a volume that is refused below
  for (size_t back = 1; back <= alignment.size(); ++back) {
    const size_t step = alignment[alignment.size() - back];
    size_t& size = padded[padded.size() - back];
    size = round_up(size, step / std::gcd(step, rows));
    if (back > 1) rows *= size;
  }
  check_sizes(padded, "the padded shape");
  check_volume(padded);
  return padded;
}

}  // namespace

size_t volume(Sizes sizes) {
  size_t product = 1;
  for (const size_t size : sizes) {
    if (__builtin_mul_overflow(product, size, &product)) product = SIZE_MAX;
  }
  return product;
}

Shape2d as_matrix(Sizes shape) { return {volume(shape.first(shape.size() - 1)), shape.back()}; }

Shape widened(Shape shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

void check_sizes(Sizes sizes, std::string_view name, size_t least) {
  if (sizes.size() > max_rank) {
    throw SpecError(
        words(name, " has rank ", sizes.size(), ", and the limit is ", max_rank, "; merge some dimensions"));
  }
  if (std::ranges::any_of(sizes, [&](size_t size) { return size < least || size > UINT32_MAX; })) {
    throw SpecError(words(name, " is ", sizes, "; give entries from ", least, " to ", UINT32_MAX));
  }
}

void check_volume(const Shape& padded, size_t shards) {
  Shape factors = padded;
  std::erase(factors, 0);
  factors.push_back(shards);
  if (volume(factors) >= volume_limit) {
    throw SpecError(words("the padded shape ", padded, " is too large for any array; split the tensor"));
  }
}

std::string_view name_of(DataType dtype) {
  constexpr std::array names{"BFLOAT16", "FLOAT32", "UINT32", "BFLOAT8_B", "BFLOAT4_B",
                             "UINT8",    "UINT16",  "INT32",  "FP8_E4M3",  "INT8"};
  return names.at(size_t(dtype));
}

TensorSpec::TensorSpec(Shape shape, TensorLayout tensor_layout)
    : shape_(std::move(shape)), tensor_layout_(std::move(tensor_layout)) {
  naming("TensorSpec", [&] {
    MemoryConfig& memory = tensor_layout_.memory_config;
    check_sizes(shape_, "the shape");
    check_dtype(dtype());
    check_pages(tensor_layout_);
    check_memory_config(memory);
    tensor_layout_.alignment = checked_alignment(tensor_layout_);
    padded_shape_ = padded_to(shape_, tensor_layout_.alignment);
    memory = with_both_forms(memory, padded_shape_);
    checked_alignment(tensor_layout_);  // the new form must suit it too

    const size_t columns = padded_shape_.back();
    if (layout() == Layout::TILE) {
      page_shape_ = {tile().height, tile().width};
      page_size_ = format_of(tensor_layout_).bytes();
    } else {
      page_shape_ = {1,
                     memory.is_sharded() && memory.nd_shard_spec ? memory.nd_shard_spec->shard_shape.back() : columns};
      page_size_ = page_shape_[1] * size_of(element_in(dtype()));
    }
    if (columns && columns % page_shape_[1]) {
      throw SpecError("the two forms of the shards differ in width; give only one of them");
    }
    nbytes_ = columns ? volume(padded_shape_) / volume(page_shape_) * page_size_ : 0;
  });
}

}  // namespace tt_tensor
