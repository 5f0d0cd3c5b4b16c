# The library `tt_tensor`, which needs no Python. It has no link-time optimization, which would mix code that was
# compiled for different instruction sets.
find_package(Threads REQUIRED)

set(interface_sources
    api/files.cpp api/host_tensor.cpp api/strided.cpp codec/buffers.cpp codec/coding.cpp codec/losses.cpp
    distributed/grid.cpp native/threads.cpp serialization/disk.cpp serialization/header.cpp
    serialization/replicas.cpp spec/shard_forms.cpp spec/tensor_spec.cpp)
set(xtensor_sources codec/stack.cpp distributed/partition.cpp)
set(loop_sources
    codec/blocks.cpp codec/copy.cpp codec/kernels.cpp codec/padding.cpp codec/pages.cpp codec/regrouping.cpp
    codec/tiling.cpp serialization/trailer.cpp)
# Linked last and in this order, so that the linker keeps the plainest copy of any inline function that two have.
set(simd_sources codec/simd/portable.cpp codec/simd/neon.cpp codec/simd/avx2.cpp codec/simd/avx512.cpp)
foreach(group IN ITEMS interface xtensor loop simd)
  list(TRANSFORM ${group}_sources PREPEND "${PROJECT_SOURCE_DIR}/tt_tensor/")
  list(APPEND library_sources ${${group}_sources})
endforeach()

add_library(tt_tensor_loops OBJECT ${xtensor_sources} ${loop_sources} ${simd_sources})
add_library(tt_tensor SHARED ${interface_sources} $<TARGET_OBJECTS:tt_tensor_loops>)
add_library(tt_tensor::tt_tensor ALIAS tt_tensor)
foreach(target IN ITEMS tt_tensor_loops tt_tensor)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
  target_link_libraries(${target} PUBLIC "$<BUILD_INTERFACE:tt_tensor_dependencies>" PRIVATE Threads::Threads)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON
                                             UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endforeach()

# Headers take longer to compile than these sources do, so each group is compiled as one file.
set_source_files_properties(${xtensor_sources} PROPERTIES UNITY_GROUP xtensor)
set_source_files_properties(${interface_sources} PROPERTIES UNITY_GROUP interface)
# The interface has no hot loop, and would take twice as long to compile with all optimizations.
target_compile_options(tt_tensor PRIVATE $<$<CONFIG:Release>:-O1>)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(tt_tensor/codec/simd/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(tt_tensor/codec/simd/avx512.cpp PROPERTIES COMPILE_OPTIONS
                              "-mavx512bw;-mavx512cd;-mavx512dq;-mavx512ifma;-mavx512vbmi")
endif()

# Only our own names are exported. Metal brings other releases of FlatBuffers and xtensor into the same program.
if(APPLE)
  target_link_options(tt_tensor PRIVATE "LINKER:-exported_symbol,*9tt_tensor*")
else()
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: *9tt_tensor*; local: *; };\n")
  target_link_options(tt_tensor PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
endif()
