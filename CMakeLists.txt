cmake_minimum_required(VERSION 3.21)
project(tt_tensor LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
option(TT_TENSOR_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
include(cmake/headers.cmake)

# The kernels read one buffer as several types, and nothing looks at floating-point exception flags.
add_compile_options(-Wall -Wextra -fno-strict-aliasing -fno-trapping-math)
if(TT_TENSOR_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# Every folder with a binding.cpp goes into the one module, `tt_tensor.native._native`.
file(GLOB_RECURSE bindings CONFIGURE_DEPENDS tt_tensor/binding.cpp)
set(sources)
foreach(binding IN LISTS bindings)
  cmake_path(GET binding PARENT_PATH folder)
  file(GLOB beside CONFIGURE_DEPENDS "${folder}/*.cpp")
  list(APPEND sources ${beside})
endforeach()

# No link-time optimization: it would mix code that was compiled for different instruction sets.
pybind11_add_module(_native NO_EXTRAS tt_tensor/native/module.cpp ${sources})
target_include_directories(_native PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(_native PRIVATE xtensor_headers Python::NumPy Threads::Threads)
install(TARGETS _native LIBRARY DESTINATION tt_tensor/native)

# pybind11's headers take longer to compile than any binding does, so all the bindings are compiled as one file.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(tt_tensor/native/module.cpp ${bindings} PROPERTIES UNITY_GROUP bindings)

# Listed last and in this order, so that the linker keeps the plainest copy of any inline function that two have.
set(simd tt_tensor/codec/simd)
target_sources(_native PRIVATE ${simd}/portable.cpp ${simd}/neon.cpp ${simd}/avx2.cpp ${simd}/avx512.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(${simd}/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(${simd}/avx512.cpp PROPERTIES COMPILE_OPTIONS
                              "-mavx512bw;-mavx512cd;-mavx512dq;-mavx512ifma;-mavx512vbmi")
endif()

# The tests compare the kernels with a reference twin. An editable install has it, and a wheel does not.
if(NOT SKBUILD OR SKBUILD_STATE STREQUAL "editable")
  pybind11_add_module(reference NO_EXTRAS tests/native/reference.cpp tests/native/reference_binding.cpp)
  set_target_properties(reference PROPERTIES OUTPUT_NAME _reference)
  target_include_directories(reference PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(reference PRIVATE xtensor_headers Python::NumPy)
  install(TARGETS reference LIBRARY DESTINATION tt_tensor/codec)
endif()
