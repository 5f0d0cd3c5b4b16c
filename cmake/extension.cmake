# The Python module `tt_tensor.native._native`, which binds the library.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)

# It has every binding.cpp, and the sources beside one that the library does not have.
file(GLOB_RECURSE bindings CONFIGURE_DEPENDS tt_tensor/binding.cpp)
set(sources)
foreach(binding IN LISTS bindings)
  cmake_path(GET binding PARENT_PATH folder)
  file(GLOB beside CONFIGURE_DEPENDS "${folder}/*.cpp")
  list(APPEND sources ${beside})
endforeach()
list(REMOVE_ITEM sources ${library_sources})

pybind11_add_module(_native NO_EXTRAS tt_tensor/native/module.cpp ${sources})
target_link_libraries(_native PRIVATE tt_tensor Python::NumPy Threads::Threads)
if(APPLE)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "@loader_path/lib")
else()
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
endif()
install(TARGETS _native LIBRARY DESTINATION tt_tensor/native)

# pybind11's headers take longer to compile than any binding does, so all the bindings are compiled as one file.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(tt_tensor/native/module.cpp ${bindings} PROPERTIES UNITY_GROUP bindings)

# The tests compare the kernels with a reference twin. An editable install has it, and a wheel does not.
if(NOT SKBUILD OR SKBUILD_STATE STREQUAL "editable")
  pybind11_add_module(reference NO_EXTRAS tests/native/reference.cpp tests/native/reference_binding.cpp)
  set_target_properties(reference PROPERTIES OUTPUT_NAME _reference)
  target_include_directories(reference PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(reference PRIVATE tt_tensor_dependencies Python::NumPy)
  install(TARGETS reference LIBRARY DESTINATION tt_tensor/codec)
endif()
