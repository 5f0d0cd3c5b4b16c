cmake_minimum_required(VERSION 3.21)
project(convert_weight LANGUAGES CXX)

find_package(tt_tensor CONFIG REQUIRED)

add_executable(convert_weight convert_weight.cpp)
target_link_libraries(convert_weight PRIVATE tt_tensor::tt_tensor)
