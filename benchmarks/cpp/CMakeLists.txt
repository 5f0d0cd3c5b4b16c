cmake_minimum_required(VERSION 3.21)
project(conversions LANGUAGES CXX)

find_package(tt_tensor CONFIG REQUIRED)

add_executable(conversions conversions.cpp)
target_link_libraries(conversions PRIVATE tt_tensor::tt_tensor)
