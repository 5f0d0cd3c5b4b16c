# Builds the library anew for libFuzzer, which takes Clang. docs/architecture.md has the commands.
cmake_minimum_required(VERSION 3.21)
project(fuzz_tensorbin LANGUAGES CXX)

set(TT_TENSOR_SANITIZE ON CACHE BOOL "")
add_subdirectory(../.. tt_tensor)
target_compile_options(tt_tensor PRIVATE -fsanitize=fuzzer-no-link)
target_compile_options(tt_tensor_loops PRIVATE -fsanitize=fuzzer-no-link)

add_executable(fuzz_tensorbin tensorbin.cpp)
target_compile_options(fuzz_tensorbin PRIVATE -O1 -fsanitize=fuzzer,address,undefined)
target_link_options(fuzz_tensorbin PRIVATE -fsanitize=fuzzer,address,undefined)
target_link_libraries(fuzz_tensorbin PRIVATE tt_tensor::tt_tensor)
