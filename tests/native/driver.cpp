// Lets pytest call the C++ library. It keeps one tensor, reads a command from each line, and answers in a line of JSON.
// A list is given as its length and then its items, and so is something optional.
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <tt_tensor/api/errors.hpp>
#include <tt_tensor/api/files.hpp>
#include <tt_tensor/api/strided.hpp>

namespace {

using namespace tt_tensor;

std::istringstream line;
std::optional<HostTensor> tensor;

template <class T>
T number() {
  long long value;
  line >> value;
  return T(value);
}

template <class Read>
auto list_of(const Read& read) {
  std::vector<decltype(read())> items(number<size_t>());
  for (auto& item : items) item = read();
  return items;
}

template <class Read>
auto maybe(const Read& read) {
  return number<bool>() ? std::optional(read()) : std::nullopt;
}

std::string text() {
  std::string value;
  line >> std::quoted(value);
  return value;
}

Shape sizes() { return list_of(number<size_t>); }

CoreRangeSet grid() {
  return list_of([] { return CoreRange{{number<int>(), number<int>()}, {number<int>(), number<int>()}}; });
}

MemoryConfig memory_config() {
  return {number<TensorMemoryLayout>(),
          number<BufferType>(),
          maybe([] { return ShardSpec{grid(), {number<size_t>(), number<size_t>()}, number<ShardOrientation>()}; }),
          maybe([] {
            return NdShardSpec{sizes(), grid(), number<ShardOrientation>(), number<ShardDistributionStrategy>()};
          }),
          number<bool>(),
          number<bool>(),
          number<bool>()};
}

MeshMapper mapper() {
  return {sizes(), list_of([] { return maybe(number<int>); })};
}

void write(const std::string& path, std::span<const std::byte> bytes) {
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

std::string json(const Shape& values) {
  std::string list;
  for (const size_t value : values) list += (list.empty() ? "" : ", ") + std::to_string(value);
  return "[" + list + "]";
}

std::string described(const TensorSpec& spec) {
  const MemoryConfig& memory = spec.memory_config();
  const auto& flat = memory.shard_spec;
  return "[" + json(spec.padded_shape()) + ", " +
         json({spec.page_size(), spec.nbytes(), size_t(memory.memory_layout)}) + ", " +
         (flat ? json({flat->shape[0], flat->shape[1]}) : "null") + ", " +
         (memory.nd_shard_spec ? json(memory.nd_shard_spec->shard_shape) : "null") + "]";
}

std::string encode() {
  std::ostringstream file;
  file << std::ifstream(text(), std::ios::binary).rdbuf();
  const std::string source = file.str();
  const Strided<const void> values{source.data() + number<size_t>(), sizes(), list_of(number<std::ptrdiff_t>),
                                   number<Element>()};
  const TensorLayout layout{number<DataType>(),
                            number<Layout>(),
                            {number<size_t>(), number<size_t>(), number<bool>()},
                            memory_config(),
                            sizes()};
  tensor = from_strided(values, layout, {maybe(mapper), std::stod(text()), number<bool>()});
  return described(tensor->spec());
}

// Writes the values as doubles, and returns their shape.
std::string decode(const HostTensor& decoded) {
  const Shape shape = decoded.global_shape();
  std::vector<std::ptrdiff_t> strides(shape.size());
  size_t count = 1;
  for (size_t dim = shape.size(); dim-- > 0; count *= shape[dim]) strides[dim] = count * sizeof(double);
  std::vector<double> values(count);
  to_strided(decoded, {values.data(), shape, strides, Element::Float64});
  write(text(), std::as_bytes(std::span(values)));
  return json(shape);
}

std::string run(const std::string& command) {
  if (command == "encode") return encode();
  if (command == "decode") return decode(*tensor);
  if (command == "decode_shard") return decode(tensor->shard(sizes()));
  if (command == "load") {
    tensor = load_tensor(text());
    return described(tensor->spec());
  }
  if (command == "dump") {
    const std::string path = text();
    dump_tensor(path, *tensor, {number<bool>()});
  } else if (command == "bytes") {
    write(text(), tensor->bytes());
  } else {
    throw std::invalid_argument("there is no command " + command);
  }
  return "null";
}

void report(const char* kind, const Error& error) {
  std::cout << "{\"" << kind << "\": " << std::quoted(error.what()) << "}" << std::endl;
}

}  // namespace

int main() {
  line.exceptions(std::ios::failbit);
  for (std::string next; std::getline(std::cin, next);) {
    line.clear();
    line.str(next);
    try {
      const std::string answer = run(text());
      std::cout << answer << std::endl;
    } catch (const SpecError& error) {
      report("SpecError", error);
    } catch (const ConversionError& error) {
      report("ConversionError", error);
    } catch (const FormatError& error) {
      report("FormatError", error);
    } catch (const FileAccessError& error) {
      report("FileAccessError", error);
    }
  }
}
