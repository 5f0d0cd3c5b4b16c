// Times a conversion for each name that from_cpp.py sends, and answers with its seconds.
#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <tt_tensor/api/tt_tensor.hpp>
#include <xtensor/misc/xmanipulation.hpp>

using namespace tt_tensor;

int main(int, char** arguments) {
  const HostTensor source = load_tensor(arguments[1]);
  const xt::xarray<float> wide = to_xtensor(source);
  const xt::xarray<BFloat16> narrow = to_xtensor<BFloat16>(source);
  const TensorLayout bfloat8_b{DataType::BFLOAT8_B};
  const HostTensor packed = from_xtensor(wide, bfloat8_b);
  const EncodeOptions two_chips{.mesh_mapper = shard_tensor_to_mesh({1, 2}, -1)};
  const std::map<std::string, std::function<void()>> cases{
      {"float32 to bfloat8_b", [&] { from_xtensor(wide, bfloat8_b); }},
      {"bfloat16 to bfloat8_b", [&] { from_xtensor(narrow, bfloat8_b); }},
      {"transposed float32 to two shards of bfloat8_b",
       [&] { from_xtensor(xt::transpose(wide), bfloat8_b, two_chips); }},
      {"bfloat8_b to float32, on fresh pages", [&] { to_xtensor(packed); }},
  };
  for (std::string name; std::getline(std::cin, name);) {
    const auto start = std::chrono::steady_clock::now();
    cases.at(name)();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << std::endl;
  }
}
