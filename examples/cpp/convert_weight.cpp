// Turns a float32 matrix into the weight of a linear layer that two chips share.
//
// Usage: convert_weight IN.tensorbin OUT.tensorbin
#include <filesystem>
#include <iostream>
#include <tt_tensor/api/tt_tensor.hpp>
#include <xtensor/misc/xmanipulation.hpp>

using tt_tensor::DataType;

int main(int count, char** arguments) try {
  if (count != 3) {
    std::cerr << "usage: convert_weight IN.tensorbin OUT.tensorbin\n";
    return 2;
  }
  if (std::error_code missing; std::filesystem::equivalent(arguments[1], arguments[2], missing)) {
    std::cerr << "convert_weight: OUT would replace IN with fewer bits; give it another name\n";
    return 1;
  }
  const tt_tensor::HostTensor source = tt_tensor::load_tensor(arguments[1]);
  if (source.spec().dtype() != DataType::FLOAT32 || source.spec().shape().size() != 2) {
    std::cerr << "convert_weight: IN holds " << name_of(source.spec().dtype()) << " of rank "
              << source.spec().shape().size() << "; give it a float32 matrix\n";
    return 1;
  }
  const xt::xarray<float> matrix = tt_tensor::to_xtensor(source);

  // The transpose and the two halves are views, so each value is read once.
  const tt_tensor::HostTensor weight = tt_tensor::from_xtensor(
      xt::transpose(matrix), {DataType::BFLOAT8_B}, {.mesh_mapper = tt_tensor::shard_tensor_to_mesh({1, 2}, -1)});
  tt_tensor::dump_tensor(arguments[2], weight);

  // Each of these spans is what Metal would write to that device's buffer.
  for (const auto& [device, shard] : weight.shards()) {
    std::cout << "device (" << device[0] << ", " << device[1] << "): " << shard.bytes.size() << " bytes in pages of "
              << weight.spec().page_size() << "\n";
  }
} catch (const tt_tensor::Error& error) {
  std::cerr << "convert_weight: " << error.what() << "\n";
  return 1;
}
