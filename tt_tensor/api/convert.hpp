// Converts between host tensors and xtensor's expressions.
//
// These templates only find out where the values lie. No type of xtensor's crosses into the compiled library, so a
// program may bring its own release of xtensor.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <type_traits>
#include <utility>
#include <xtensor/containers/xarray.hpp>
#include <xtensor/views/xstrided_view.hpp>

#include "tt_tensor/api/errors.hpp"
#include "tt_tensor/api/strided.hpp"

namespace tt_tensor {

// The upper half of a float. It only stores a value, and does no arithmetic.
struct BFloat16 {
  std::uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
  bool operator==(const BFloat16&) const = default;
};

namespace detail {

template <class T>
constexpr Element builtin_element() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "specialize tt_tensor::element_of for this type");
  using enum Element;
  constexpr Element signed_integers[] = {Int8, Int16, Int32, Int64};
  constexpr Element unsigned_integers[] = {UInt8, UInt16, UInt32, UInt64};
  if (std::is_same_v<T, bool>) return Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Float32 : Float64;
  return (std::is_signed_v<T> ? signed_integers : unsigned_integers)[std::countr_zero(sizeof(T))];
}

}  // namespace detail

// How values of `T` are stored. Specialize it for a 16-bit float of your own, such as Metal's `bfloat16`.
template <class T>
inline constexpr Element element_of = detail::builtin_element<T>();
template <>
inline constexpr Element element_of<BFloat16> = Element::BFloat16;

namespace detail {

// Whether the elements lie in memory, evenly spaced along each dimension. Strides do not show that, since they count
// steps through the storage, and that of `xt::flatten` is an iterator over whatever it views.
template <class E>
concept InMemory = xt::has_data_interface<E>::value && xt::has_strides<E>::value &&
                   std::is_lvalue_reference_v<typename E::reference> &&
                   std::contiguous_iterator<decltype(std::declval<E&>().storage().begin())>;

// The strides are measured, since those that a view reports may count in the units of what it views.
template <class Void, class E>
Strided<Void> strided(E& values) {
  using Value = std::remove_cv_t<typename E::value_type>;
  static_assert(sizeof(Value) == size_of(element_of<Value>));
  const Shape shape(values.shape().begin(), values.shape().end());
  Strided<Void> found{nullptr, shape, std::vector<std::ptrdiff_t>(shape.size()), element_of<Value>};
  if (values.size() == 0) return found;
  Shape index(shape.size());
  const auto address = [&]() -> Void* { return &values.element(index.cbegin(), index.cend()); };
  found.data = address();
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    index[dim] = shape[dim] > 1 ? 1 : 0;
    found.strides[dim] = static_cast<const char*>(address()) - static_cast<const char*>(found.data);
    index[dim] = 0;
  }
  return found;
}

}  // namespace detail

// Returns `values` as a host tensor. A container or a strided view of one is read where it lies. Any other expression
// is evaluated first.
//
//   from_xtensor(xt::transpose(weight), {DataType::BFLOAT8_B}, {.mesh_mapper = shard_tensor_to_mesh({1, 2}, -1)})
template <class E>
HostTensor from_xtensor(const xt::xexpression<E>& values, const TensorLayout& layout,
                        const EncodeOptions& options = {}) {
  if constexpr (detail::InMemory<E>) {
    return from_strided(detail::strided<const void>(values.derived_cast()), layout, options);
  } else {
    return from_xtensor(xt::xarray<std::remove_cv_t<typename E::value_type>>(values), layout, options);
  }
}

// Fills a container, or a strided view of one, that has the tensor's global shape.
template <class E>
  requires detail::InMemory<std::remove_reference_t<E>>
void to_xtensor(const HostTensor& tensor, E&& values) {
  to_strided(tensor, detail::strided<void>(values));
}

// Returns the values without their padding. The shards of a mesh tensor are joined.
template <class T>
xt::xarray<T> to_xtensor(const HostTensor& tensor) {
  auto values = xt::xarray<T>::from_shape(tensor.global_shape());
  detail::prepare_to_fill(values.data(), values.size() * sizeof(T));
  to_xtensor(tensor, values);
  return values;
}

// The same as floats, for the dtypes whose every value a float holds.
inline xt::xarray<float> to_xtensor(const HostTensor& tensor) {
  const DataType dtype = tensor.spec().dtype();
  if (dtype == DataType::INT32 || dtype == DataType::UINT32) {
    throw ConversionError("to_xtensor: a float does not hold every " + std::string(name_of(dtype)) +
                          "; name the type, as in to_xtensor<std::int64_t>(tensor)");
  }
  return to_xtensor<float>(tensor);
}

// Returns the view of `whole` that one device holds. Read such views to split an array, and assign to them to join one.
template <class E>
auto shard_view(E&& whole, const MeshMapper& mapper, const MeshCoordinate& device) {
  const Window window = mapper.window(Shape(whole.shape().begin(), whole.shape().end()), device);
  xt::xstrided_slice_vector ranges;
  for (std::size_t dim = 0; dim < window.shape.size(); ++dim) {
    const auto start = std::ptrdiff_t(window.start[dim]);
    ranges.emplace_back(xt::range(start, start + std::ptrdiff_t(window.shape[dim])));
  }
  return xt::strided_view(std::forward<E>(whole), ranges);
}

}  // namespace tt_tensor
