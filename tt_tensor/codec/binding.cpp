// Sizes and strides come only from the arrays themselves, which NumPy keeps within their memory.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "tt_tensor/codec/codec.hpp"
#include "tt_tensor/codec/dtypes.hpp"
#include "tt_tensor/codec/pages.hpp"
#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::codec_binding {

// Before 3.13, Python's header declares these without C linkage.
extern "C" int PyTraceMalloc_Track(unsigned domain, uintptr_t address, size_t bytes);
extern "C" int PyTraceMalloc_Untrack(unsigned domain, uintptr_t address);

const Kernels* chosen_kernels = nullptr;  // guarded by the GIL

Element element_numbered(size_t number) {
  if (number >= element_count) throw std::invalid_argument("no element type has this number");
  return Element(number);
}

Rounding rounding_numbered(size_t number) {
  if (number > size_t(Rounding::Twice)) throw std::invalid_argument("no rounding has this number");
  return Rounding(number);
}

Narrowing narrowing_numbered(size_t number) {
  if (number > size_t(Narrowing::Truncate)) throw std::invalid_argument("no narrowing has this number");
  return Narrowing(number);
}

TileFormat tile_format(const std::array<size_t, 4>& fields) {
  return {fields[0], fields[1], element_numbered(fields[2]), fields[3]};
}

Array view_of(const py::array& array, size_t element) {
  constexpr std::uint64_t holds_objects = 0x01;  // NPY_ITEM_REFCOUNT
  const py::dtype dtype = array.dtype();
  if (size_t(dtype.itemsize()) != size_of(element_numbered(element)) || dtype.flags() & holds_objects) {
    throw std::invalid_argument("the array holds another type of element");
  }
  const auto rank = size_t(array.ndim());
  Array view{static_cast<Byte*>(const_cast<void*>(array.data())),
             {array.shape(), array.shape() + rank},
             {array.strides(), array.strides() + rank},
             Element(element),
             dtype.byteorder() == '>'};
  // A stride that is never taken may be any number, even one that overflows when multiplied.
  for (size_t i = 0; i < rank; ++i) view.strides[i] *= view.shape[i] > 1 && array.size() > 0;
  return view;
}

// The number of an element, or the bytes of a `ByteTable`.
using Reading = std::variant<size_t, py::bytes>;

Array source(const py::array& array, const Reading& reading) {
  if (const size_t* element = std::get_if<size_t>(&reading)) return view_of(array, *element);
  const std::string_view table = std::get<py::bytes>(reading);
  if (table.size() != sizeof(ByteTable)) throw std::invalid_argument("a table holds 256 bfloat16 values");
  Array view = view_of(array, size_t(Element::UInt8));
  view.table = reinterpret_cast<const ByteTable*>(table.data());
  return view;
}

Array destination(const py::array& array, size_t element) {
  if (!array.writeable()) throw std::invalid_argument("the destination is read-only");
  return view_of(array, element);
}

template <class Job>
auto run(size_t threads, const Job& job) {
  const Kernels& kernels = *chosen_kernels;
  std::invoke_result_t<Job, const Kernels&, const Workers&> result{};
  run_interruptibly(threads, [&](const Workers& workers) { result = job(kernels, workers); });
  return result;
}

void bind_codec(py::module_& module) {
  constexpr size_t bytes = size_t(Element::UInt8);
  const py::arg given;  // by position alone
  const py::arg_v rounding_or_hosts("rounding", 0), narrowing_or_hosts("narrowing", 0);
  module.def(
      "copy",
      [](const py::array& from, const Reading& from_element, const py::array& to, size_t to_element, size_t threads,
         size_t narrowing) {
        const Array in = source(from, from_element), out = destination(to, to_element);
        return run(threads, [&](auto& kernels, auto& workers) {
          return copy(kernels, in, out, workers, narrowing_numbered(narrowing));
        });
      },
      given, given, given, given, given, narrowing_or_hosts);
  module.def(
      "encode",
      [](const py::array& values, const Reading& element, const py::array& tiles, std::array<size_t, 4> format,
         double pad, size_t threads, size_t rounding, size_t narrowing) {
        const Array in = source(values, element), out = destination(tiles, bytes);
        return run(threads, [&](auto& kernels, auto& workers) {
          return encode(kernels, in, out, tile_format(format), pad, workers, rounding_numbered(rounding),
                        narrowing_numbered(narrowing));
        });
      },
      given, given, given, given, given, given, rounding_or_hosts, narrowing_or_hosts);
  module.def(
      "decode",
      [](const py::array& tiles, std::array<size_t, 4> format, const py::array& values, size_t element, size_t threads,
         std::array<size_t, 2> origin, size_t narrowing) {
        const Array in = view_of(tiles, bytes), out = destination(values, element);
        return run(threads, [&](auto& kernels, auto& workers) {
          return decode(kernels, in, out, tile_format(format), workers, origin, narrowing_numbered(narrowing));
        });
      },
      given, given, given, given, given, given, narrowing_or_hosts);
  module.def(
      "repack",
      [](const py::array& from, std::array<size_t, 4> from_format, const py::array& to, std::array<size_t, 4> to_format,
         size_t threads, size_t rounding) {
        const Array in = view_of(from, bytes), out = destination(to, bytes);
        return run(threads, [&](auto& kernels, auto& workers) {
          return repack(kernels, in, tile_format(from_format), out, tile_format(to_format), workers,
                        rounding_numbered(rounding));
        });
      },
      given, given, given, given, given, rounding_or_hosts);
  module.def("regroup",
             [](const py::array& from, std::array<size_t, 2> origin, std::array<bool, 2> reversed, bool transposed,
                const py::array& to, std::array<size_t, 4> format, size_t threads, size_t rounding, size_t enough) {
               const Array in = view_of(from, bytes), out = destination(to, bytes);
               return run(threads, [&](auto& kernels, auto& workers) {
                 return regroup(kernels, in, {origin, reversed, transposed}, out, tile_format(format), workers,
                                rounding_numbered(rounding), enough);
               });
             });
}

void bind_pages([[maybe_unused]] py::module_& module) {
#if defined(__linux__)
  constexpr unsigned traced_as = 389047;  // NumPy's domain, so that `tracemalloc` counts these like any other array
  module.def("pages", [](size_t bytes) {
    auto pages = std::make_unique<Pages>(bytes);
    Byte* const data = static_cast<Byte*>(pages->data());
    const py::capsule owner(pages.get(), [](void* held) {
      const std::unique_ptr<Pages> dropped(static_cast<Pages*>(held));
      PyTraceMalloc_Untrack(traced_as, uintptr_t(dropped->data()));
    });
    pages.release();
    PyTraceMalloc_Track(traced_as, uintptr_t(data), bytes);
    return py::array_t<Byte>(py::ssize_t(bytes), data, owner);
  });
  module.def("drop_spare_pages", &Pages::drop_spare);
#endif
}

void bind_instruction_sets(py::module_& module) {
  chosen_kernels = available_kernels().front();
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : available_kernels()) names.push_back(kernels->name);
    return names;
  });
  module.def("use_instruction_set", [](const std::string& name) {
    const auto available = available_kernels();
    const auto found = std::ranges::find(available, name, &Kernels::name);
    if (found == available.end()) throw std::invalid_argument("this processor lacks " + name);
    chosen_kernels = *found;
  });
}

const Binder binder([](py::module_& module) {
  module.attr("ELEMENTS") = element_names;
  module.attr("OUT_OF_RANGE") = loss::out_of_range;
  module.attr("OVERFLOW") = loss::overflow;
  module.attr("NOT_FINITE") = loss::not_finite;
  module.attr("PADDING") = loss::padding;
  module.attr("PACK_AS_HOST") = int(Rounding::Ttnn);
  module.attr("PACK_BY_SEARCH") = int(Rounding::Search);
  module.attr("PACK_ONCE") = int(Rounding::Once);
  module.attr("PACK_TWICE") = int(Rounding::Twice);
  module.attr("NARROW_AS_HOST") = int(Narrowing::Host);
  module.attr("NARROW_AWAY") = int(Narrowing::Away);
  module.attr("TRUNCATE") = int(Narrowing::Truncate);
  bind_codec(module);
  bind_pages(module);
  bind_instruction_sets(module);
});

}  // namespace tt_tensor::codec_binding
