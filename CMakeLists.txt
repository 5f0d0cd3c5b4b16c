cmake_minimum_required(VERSION 3.21)
file(STRINGS tt_tensor/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version}")
project(tt_tensor VERSION ${version} LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
option(TT_TENSOR_PYTHON "Build the Python extension too, and install in the layout of a wheel" OFF)
option(TT_TENSOR_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(SKBUILD)
  set(TT_TENSOR_PYTHON ON)
endif()

include(cmake/headers.cmake)
if(SKBUILD_STATE STREQUAL "sdist")
  return()  # it is configured only to get the headers
endif()

# The kernels read one buffer as several types, and nothing looks at floating-point exception flags.
add_compile_options(-Wall -Wextra -fno-strict-aliasing -fno-trapping-math)
if(TT_TENSOR_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

include(cmake/library.cmake)
include(cmake/package.cmake)
if(TT_TENSOR_PYTHON)
  include(cmake/extension.cmake)
endif()
