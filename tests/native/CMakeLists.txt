# The C++ library's tests. Like any user's program, they find the installed package. conftest.py builds them.
cmake_minimum_required(VERSION 3.21)
project(tt_tensor_tests LANGUAGES CXX)

find_package(tt_tensor CONFIG REQUIRED)

foreach(program IN ITEMS check_interface driver)
  add_executable(${program} ${program}.cpp)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Werror)
  target_link_libraries(${program} PRIVATE tt_tensor::tt_tensor)
endforeach()
