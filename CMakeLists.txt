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

# Each folder with a binding.cpp becomes the module `_native` of its package.
file(GLOB_RECURSE bindings CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" tt_tensor/binding.cpp)
foreach(binding IN LISTS bindings)
  cmake_path(GET binding PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  # No link-time optimization: it would mix code that was compiled for different instruction sets.
  pybind11_add_module(${name} NO_EXTRAS ${sources})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${folder}")
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE xtensor_headers Python::NumPy Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION "${folder}")
endforeach()

# Listed last and in this order, so that the linker keeps the plainest copy of any inline function that two have.
set(simd tt_tensor/codec/simd)
target_sources(codec PRIVATE ${simd}/portable.cpp ${simd}/neon.cpp ${simd}/avx2.cpp ${simd}/avx512.cpp)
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
