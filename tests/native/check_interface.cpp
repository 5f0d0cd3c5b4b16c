// Checks what only C++ has: xtensor's expressions, buffers, and arguments that Python's types rule out.
#include <sys/resource.h>

#include <complex>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <tt_tensor/api/tt_tensor.hpp>
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/containers/xtensor.hpp>
#include <xtensor/misc/xcomplex.hpp>
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/views/xview.hpp>

namespace {

using namespace tt_tensor;
using Floats = xt::xarray<float>;
using Line = unsigned;

int passed = 0;
int failed = 0;

void expect(bool holds, Line line = __builtin_LINE()) {
  ++(holds ? passed : failed);
  if (!holds) std::printf("line %u fails\n", line);
}

template <class Kind, class Call>
void expect_error(const Call& call, std::string_view part, Line line = __builtin_LINE()) {
  std::string message;
  try {
    call();
  } catch (const Kind& error) {
    message = error.what();
  }
  const bool holds = message.find(part) != message.npos;
  if (!holds) std::printf("got '%s'\n", message.c_str());
  expect(holds, line);
}

Floats counting(const Shape& shape) {
  Floats values = Floats::from_shape(shape);
  std::iota(values.begin(), values.end(), 0.0f);
  return values;
}

const TensorLayout exact_tiles{DataType::FLOAT32, Layout::TILE};

// xtensor's own iterators say what an expression holds.
template <class E>
void expect_round_trip(const E& values, Line line = __builtin_LINE()) {
  const Floats back = to_xtensor(from_xtensor(values, exact_tiles));
  expect(std::ranges::equal(back.shape(), values.shape()) && std::equal(back.begin(), back.end(), values.begin()),
         line);
}

void check_expressions() {
  using namespace xt::placeholders;
  Floats cube = counting({3, 34, 40});
  expect_round_trip(cube);
  expect_round_trip(xt::transpose(cube));
  expect_round_trip(xt::flip(cube, 2));
  expect_round_trip(xt::view(cube, 1, xt::range(30, 2, -3), xt::newaxis(), xt::range(5, _)));
  expect_round_trip(xt::view(cube, xt::keep(2, 0, 1)));
  expect_round_trip(xt::reshape_view(xt::transpose(cube), {102, 40}));
  expect_round_trip(xt::flatten(cube));
  expect_round_trip(xt::flatten(xt::transpose(cube)));
  expect_round_trip(xt::ravel<xt::layout_type::column_major>(cube));
  expect_round_trip(xt::broadcast(counting({40}), {5, 40}));
  expect_round_trip(cube * 2 + 1);
  expect_round_trip(xt::xtensor<std::int16_t, 2, xt::layout_type::column_major>{{1, -2, 3}, {4, 5, -6}});
  expect_round_trip(xt::xarray<bool>{true, false, true});
  expect_round_trip(xt::adapt(cube.data() + 1, 6, xt::no_ownership(), Shape{2, 3}));
  expect_round_trip(Floats(7.0f));
  expect_round_trip(counting({4, 0, 2}));
  const xt::xarray<std::complex<float>> pairs = counting({2, 3}) * std::complex<float>(1, 2);
  expect_round_trip(xt::imag(pairs));

  static_assert(detail::InMemory<decltype(xt::transpose(cube))>, "a transpose must not be copied");
  static_assert(detail::InMemory<decltype(xt::view(cube, 1, xt::range(0, 9, 2)))>, "a slice must not be copied");
  static_assert(!detail::InMemory<decltype(xt::flatten(xt::transpose(cube)))>, "it has no even strides to fill");
}

void check_destinations() {
  const Floats values = counting({5, 20});
  const HostTensor tensor = from_xtensor(values, {DataType::BFLOAT16, Layout::TILE});
  Floats turned = counting({20, 5});
  to_xtensor(tensor, xt::transpose(turned));
  expect(turned(19, 0) == 19 && turned(1, 4) == 81);
  expect(to_xtensor<int>(tensor)(4, 19) == 99);
  const xt::xarray<BFloat16> narrow = to_xtensor<BFloat16>(tensor);
  expect(narrow(0, 1).bits == 0x3F80 && float(narrow(4, 19)) == 99);
  expect(to_xtensor(from_xtensor(narrow, exact_tiles)) == values);
  expect_error<SpecError>([&] { to_xtensor(tensor, turned); }, "shape [5, 20], and its destination [20, 5]");
  expect_error<ConversionError>([] { to_xtensor<std::uint8_t>(from_xtensor(Floats{1, 300}, exact_tiles)); },
                                "uint8 cannot hold the value 300; use int32");
  std::uint16_t half;
  expect_error<ConversionError>(
      [&] { to_strided(from_xtensor(Floats{1e6}, exact_tiles), {&half, {1}, {2}, Element::Float16}); },
      "too large for float16 (the largest is 1000000)");
  std::vector<float> room(100);
  const auto fill = [&](std::vector<std::ptrdiff_t> strides) {
    to_strided(tensor, {room.data(), {5, 20}, strides, Element::Float32});
  };
  expect_error<SpecError>([&] { fill({0, 4}); }, "overlaps");
  expect_error<SpecError>([&] { fill({76, 4}); }, "overlaps");
  expect_error<SpecError>([&] { fill({20, 1}); }, "count them in bytes");
  to_xtensor(tensor, xt::flip(xt::transpose(turned), 1));
  expect(turned(0, 0) == 19);
}

void check_defaults_round_nothing() {
  const xt::xarray<std::int32_t> odd{(1 << 24) + 1};
  expect_error<SpecError>([&] { from_xtensor(odd, {}); }, "dtype is missing");
  expect_error<SpecError>([&] { from_xtensor(odd, {DataType(10)}); }, "unknown (10)");
  for (const DataType dtype : {DataType::INT32, DataType::UINT32}) {
    expect_error<ConversionError>([&] { to_xtensor(from_xtensor(odd, {dtype})); }, "name the type");
    expect(to_xtensor<int>(from_xtensor(odd, {dtype})) == odd);
  }
}

void check_meshes() {
  const Floats whole = counting({6, 8});
  const MeshMapper blocks({2, 4}, {0, -1});
  const HostTensor tensor = from_xtensor(whole, exact_tiles, {.mesh_mapper = blocks});
  expect(tensor.spec().shape() == Shape{3, 2} && tensor.global_shape() == Shape{6, 8});
  expect(to_xtensor(tensor) == whole);
  expect(shard_view(whole, blocks, {1, 2})(0, 0) == whole(3, 4));
  expect(shard_view(whole, shard_tensor_to_mesh({2, 4}, 1), {1, 2})(5, 0) == whole(5, 6));
  Floats joined = Floats::from_shape({6, 8});
  for (const auto& [device, buffer] : tensor.shards())
    to_xtensor(tensor.shard(device), shard_view(joined, blocks, device));
  expect(joined == whole);
  expect_error<SpecError>([&] { tensor.bytes(); }, "name a device");
  expect_error<SpecError>([&] { tensor.bytes({2, 0}); }, "no shard is at [2, 0]");

  const HostTensor copies = from_xtensor(whole, exact_tiles, {.mesh_mapper = replicate_tensor_to_mesh({1, 2})});
  expect(copies.bytes({0, 1}).data() == copies.bytes().data() && to_xtensor(copies) == whole);
  const HostTensor doubled = copies.as_mapped_by(shard_tensor_to_mesh({1, 2}, 0));
  expect(doubled.global_shape() == Shape{12, 8});
  expect_error<SpecError>([&] { doubled.bytes(); }, "name a device");
  expect_error<SpecError>([&] { copies.as_mapped_by(blocks); }, "make the mapper for that mesh");
  expect_error<SpecError>([&] { copies.as_mapped_by(shard_tensor_to_mesh({1, 2}, 2)); }, "[6, 8] lacks");

  const HostTensor belied(tensor.spec(), {2, 4}, replicate_tensor_to_mesh({2, 4}).topology(), tensor.shards());
  expect_error<SpecError>([&] { to_xtensor(belied); }, "nothing says for certain");
  expect(to_xtensor(belied.as_mapped_by(blocks)) == whole);
  expect_error<SpecError>([&] { to_xtensor(tensor.as_mapped_by({{2, 4}, {0, replicate}})); },
                          "differs from the others");

  expect_error<SpecError>([&] { shard_view(whole, shard_tensor_to_mesh({1, 4}, 0), {0, 0}); }, "pad it to 8");
  expect_error<SpecError>([&] { shard_view(whole, {{2, 2}, {1, -1}}, {0, 0}); }, "twice");
  expect_error<SpecError>([&] { shard_view(whole, blocks, {0, 4}); }, "not on the mesh");
  expect_error<SpecError>([] { MeshMapper({2, 2, 2}, {0, 1}); }, "one for each axis");
  expect_error<SpecError>([] { replicate_tensor_to_mesh({100, 100}); }, "limit of 4096");
}

template <class Tensor>
constexpr std::array gives_spans{
    requires { std::declval<Tensor>().shards(); },
    requires { std::declval<Tensor>().bytes(); },
    requires { std::declval<Tensor>().bytes({0, 0}); },
};

static_assert(gives_spans<const HostTensor&> == std::array{true, true, true});
static_assert(gives_spans<HostTensor> == std::array{false, false, false}, "those of a temporary would dangle");

void check_buffers() {
  const std::vector<std::int32_t> read_back{1, -2, 3};
  const auto bytes = std::as_bytes(std::span(read_back));
  const TensorSpec spec({3}, {DataType::INT32});
  expect(to_xtensor<float>(HostTensor(spec, Buffer::copy_of(bytes))) == Floats{1, -2, 3});
  const HostTensor borrowing(spec, {bytes, nullptr});
  expect(borrowing.bytes().data() == bytes.data());
  expect_error<SpecError>([&] { HostTensor(spec, Buffer::copy_of(bytes.first(8))); }, "has 8 bytes");
  expect_error<SpecError>([&] { HostTensor({{1}, {DataType::INT32}}, {bytes.subspan(1, 4), nullptr}); }, "not aligned");
  expect_error<SpecError>([&] { from_strided({bytes.data(), {3}, {}, Element::Int32}, exact_tiles); },
                          "one for each size");
  expect_error<SpecError>([&] { from_strided({nullptr, {3}, {4}, Element::Int32}, exact_tiles); }, "null");
  expect_error<SpecError>([&] { from_strided({bytes.data(), {3}, {1}, Element::Int32}, exact_tiles); }, "in bytes");
  expect_error<ConversionError>(
      [&] { from_strided({bytes.data(), {1 << 28, 1 << 28}, {0, 0}, Element::Int32}, exact_tiles); }, "no room");
}

void check_specs() {
  const TensorSpec spec({3, 40}, {DataType::BFLOAT8_B});
  expect(spec.padded_shape() == Shape{32, 64} && spec.page_size() == 1088 && spec.nbytes() == 2176);
  expect_error<SpecError>([] { TensorSpec({4}, {DataType::BFLOAT4_B, Layout::ROW_MAJOR}); }, "only in tiles");
  expect_error<SpecError>([] { TensorSpec({4}, {DataType::FLOAT32, Layout::TILE, {3, 32}}); }, "no tile is 3x32");
  expect_error<SpecError>([] { TensorSpec({4}, {.dtype = DataType::FLOAT32, .tile = {16, 32}}); },
                          "row-major tensor has no tile");
  expect_error<SpecError>([] { TensorSpec(Shape(33, 1), {}); }, "rank 33");
  expect_error<SpecError>([] { TensorSpec({size_t(-1)}, {}); }, "18446744073709551615");
  expect_error<SpecError>([] { TensorSpec({0, 1u << 31, 1u << 31, 4}, exact_tiles); }, "too large");
  const CoreRangeSet twice{{{0, 0}, {1, 1}}, {{1, 1}, {2, 2}}};
  expect_error<SpecError>(
      [&] {
        TensorSpec(
            {4}, {.dtype = DataType::FLOAT32, .memory_config = MemoryConfig::nd_sharded(BufferType::L1, {{2}, twice})});
      },
      "overlap");
}

void check_threads() {
  setenv("TT_TENSOR_NUM_THREADS", " 3 ", 1);
  expect(get_num_threads() == 3);
  const Floats large = counting({1024, 1536});
  for (const size_t count : {1, 2, 7}) {
    set_num_threads(count);
    expect(get_num_threads() == count);
    expect(to_xtensor(from_xtensor(large, exact_tiles, {.mesh_mapper = shard_tensor_to_mesh({3}, 1)})) == large);
  }
  expect_error<SpecError>([] { set_num_threads(0); }, "from 1 to 1024");
  set_num_threads(std::nullopt);
  for (const char* bad : {"0", "-2", "two", "2.5"}) {
    setenv("TT_TENSOR_NUM_THREADS", bad, 1);
    expect_error<SpecError>(get_num_threads, bad);
  }
  unsetenv("TT_TENSOR_NUM_THREADS");
}

void check_a_file_in_memory() {
  dump_tensor("counting.tensorbin", from_xtensor(counting({2, 3}), exact_tiles));
  std::ifstream file("counting.tensorbin", std::ios::binary);
  const std::string content(std::istreambuf_iterator<char>(file), {});
  const auto bytes = std::as_bytes(std::span(content));
  expect(to_xtensor(load_tensor(bytes)) == counting({2, 3}));
  expect_error<FormatError>([&] { load_tensor(bytes.first(bytes.size() - 1)); }, "cut short");
}

void check_a_store_that_fails_midway() {
  std::filesystem::create_directory("full");
  dump_tensor("full/kept.tensorbin", from_xtensor(counting({2, 3}), exact_tiles));
  const HostTensor large = from_xtensor(counting({512, 512}), exact_tiles);
  rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{400'000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  expect_error<FileAccessError>([&] { dump_tensor("full/kept.tensorbin", large); }, "cannot write it");
  setrlimit(RLIMIT_FSIZE, &usual);
  expect(to_xtensor(load_tensor("full/kept.tensorbin")) == counting({2, 3}));
  expect(std::ranges::distance(std::filesystem::directory_iterator("full")) == 1);
}

}  // namespace

int main() {
  check_expressions();
  check_destinations();
  check_defaults_round_nothing();
  check_meshes();
  check_buffers();
  check_specs();
  check_threads();
  check_a_file_in_memory();
  check_a_store_that_fails_midway();
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
}
