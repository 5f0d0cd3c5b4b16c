#include "tt_tensor/codec/losses.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "tt_tensor/codec/dtypes.hpp"
#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

constexpr size_t checked_at_once = 1 << 16;
constexpr double largest_bfloat16 = 0x1.FEp127;

// Cuts `values` at multiples of `grain` into bands that fit the cache, and calls `visit(band, where it starts)`.
void each_band(const Array& values, const Shape& grain, const std::function<void(const Array&, const Shape&)>& visit,
               Shape start = {}) {
  start.resize(grain.size());
  if (volume(values.shape) <= checked_at_once) return visit(values, start);
  size_t dim = 0;
  while (values.shape[dim] <= grain[dim]) ++dim;
  Array front = values;
  front.shape[dim] = round_up(values.shape[dim] / 2, grain[dim]);
  each_band(front, grain, visit, start);
  start[dim] += front.shape[dim];
  each_band(rest_of(values, dim, front.shape[dim]), grain, visit, start);
}

void each_value(const Array& values, const std::function<void(double)>& visit) {
  each_band(values, Shape(values.shape.size(), 1), [&](const Array& band, const Shape&) {
    std::vector<double> read(volume(band.shape));
    copy(fastest_kernels(), band, contiguous(read.data(), band.shape, Element::Float64), {});
    std::ranges::for_each(read, visit);
  });
}

Losses converted(double value, Element target, void* result) {
  return copy(fastest_kernels(), repeated(value, {}), contiguous(result, {}, target), {});
}

bool holds(Element integer, double value) {
  std::uint64_t result;
  return !(converted(value, integer, &result) & loss::out_of_range);
}

std::vector<float> decoded(const Array& tiles, TileFormat format, const Shape& shape) {
  std::vector<float> values(volume(shape));
  decode(fastest_kernels(), tiles, contiguous(values.data(), shape, Element::Float32), format, {});
  return values;
}

// What `values` become with zeros for padding.
std::vector<float> rounded_alone(std::vector<float>& values, const Shape& shape, const Tiled& like) {
  std::vector<Byte> bytes(volume(like.tiles.shape));
  const Array tiles = contiguous(bytes.data(), like.tiles.shape, Element::UInt8);
  encode(fastest_kernels(), contiguous(values.data(), shape, Element::Float32), tiles, like.format, 0, {});
  return decoded(tiles, like.format, shape);
}

[[noreturn]] void refuse_flattened(std::span<const float> group, float value, float kept, double pad) {
  const std::string example = words(" (", value, " would become ", kept, "); ");
  if (std::ranges::all_of(group, [](float neighbour) { return std::abs(neighbour) < largest_bfloat16; })) {
    throw ConversionError(words("the pad_value ", pad, " raises the exponent that it shares with the data of a block ",
                                "float, which loses precision", example,
                                "pad with 0, make the width a multiple of 16, ", "or store the tensor as BFLOAT16",
                                accepting_losses));
  }
  throw ConversionError(words("NaN or infinity in a block float zeroes the finite values among its 15 neighbours",
                              example, "replace it with a finite value, or store the tensor as BFLOAT16",
                              accepting_losses));
}

void check_band(const Tiled& band, double pad) {
  const Shape& shape = band.values.shape;
  const std::vector<float> kept = decoded(band.tiles, band.format, shape);
  std::vector<float> values(kept.size());
  copy(fastest_kernels(), band.values, contiguous(values.data(), shape, Element::Float32), {});
  std::vector<float> ordinary = values;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (!std::isfinite(kept[i])) ordinary[i] = 0;
  }
  const std::vector<float> usual = rounded_alone(ordinary, shape, band);
  for (size_t i = 0; i < kept.size(); ++i) {
    if (std::isfinite(kept[i]) && std::abs(kept[i] - values[i]) > std::abs(usual[i] - values[i])) {
      const auto row = std::span(values).subspan(i - i % shape.back(), shape.back());
      const auto rest = row.subspan(i % shape.back() / group_size * group_size);
      refuse_flattened(rest.first(std::min(rest.size(), group_size)), values[i], kept[i], pad);
    }
  }
}

}  // namespace

double routed_pad_value(double pad, Element source, const TensorSpec& spec, bool may_flatten) {
  if (pad == 0) return pad;
  const Element target = element_in(spec.dtype());
  if (is_integer(target)) {
    if (!holds(target, pad)) refuse_out_of_range(repeated(pad, {}), target, "pad_value");
    return pad;
  }
  const Element via = route(source, spec);
  if (via == Element::BFloat16 && std::abs(pad) < largest_bfloat16) {
    std::uint16_t bits;
    converted(pad, via, &bits);
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }
  if (!is_integer(via) || !holds(via, pad) || std::trunc(pad) == pad) return pad;
  if (may_flatten) return std::trunc(pad) + 0.0;  // an integer has no negative zero
  throw ConversionError(words("a source of integers drops the fraction of its pad_value (", pad, " would become ",
                              std::int64_t(pad), "); pass floats", accepting_losses));
}

void refuse_out_of_range(const Array& values, Element target, std::string_view what) {
  double least = INFINITY;
  double greatest = -INFINITY;
  each_value(values, [&](double value) {
    if (value < least || std::isnan(value)) least = value;
    if (value > greatest) greatest = value;
  });
  using enum Element;
  // The narrowest dtype that holds these values may not hold the next batch.
  constexpr std::array others{UInt8, Int8, UInt16, UInt32};
  const std::array integers{std::ranges::count(others, values.element) ? values.element : Int32, Int32, UInt32};
  const auto holder =
      std::ranges::find_if(integers, [&](Element one) { return holds(one, least) && holds(one, greatest); });
  const std::string way_out = holder == integers.end()
                                  ? "no integer dtype holds every value, so clip them or use float32"
                                  : words("use ", *holder, ", which holds every value");
  throw ConversionError(
      words(target, " cannot hold ", what, " ", holds(target, least) ? greatest : least, "; ", way_out));
}

void refuse_overflow(const Array& values, double pad, std::string_view target, std::string_view way_out) {
  double largest = 0;
  each_value(values, [&](double value) {
    if (std::abs(value) > std::abs(largest)) largest = value;
  });
  const std::string example =
      std::abs(pad) > std::abs(largest) ? words("pad_value is ", pad) : words("largest is ", largest);
  throw ConversionError(words("values are too large for ", target, " (the ", example, "); ", way_out));
}

void check_neighbours(const Tiled& stored, double pad) {
  const Shape tile = widened({stored.format.height, stored.format.width}, stored.values.shape.size());
  each_band(stored.values, tile, [&](const Array& values, const Shape& start) {
    Array tiles = stored.tiles;
    for (size_t dim = 0; dim < tile.size(); ++dim) {
      tiles = rest_of(tiles, dim, start[dim] / tile[dim]);
      tiles.shape[dim] = ceil_div(values.shape[dim], tile[dim]);
    }
    check_band({values, tiles, stored.format}, pad);
  });
}

}  // namespace tt_tensor
