# Installs the library, its headers, and what `find_package(tt_tensor)` reads. A wheel has them beside the extension.
include(CMakePackageConfigHelpers)
if(TT_TENSOR_PYTHON)
  set(CMAKE_INSTALL_LIBDIR tt_tensor/native/lib)
  set(CMAKE_INSTALL_INCLUDEDIR tt_tensor/native/include)
else()
  include(GNUInstallDirs)
endif()
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tt_tensor")
set(bundled_folder "${CMAKE_INSTALL_INCLUDEDIR}/tt_tensor/third_party")

install(TARGETS tt_tensor EXPORT tt_tensor LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}"
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
file(GLOB public_headers CONFIGURE_DEPENDS tt_tensor/api/*.hpp)
install(FILES ${public_headers} DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tt_tensor/api")
install(FILES tt_tensor/codec/element.hpp DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tt_tensor/codec")

# Our headers include xtensor's, so those come along. The other packages are compiled in, and only their licences do.
if(TT_TENSOR_HEADERS)
  install(DIRECTORY "${TT_TENSOR_HEADERS}/xtensor/include/" "${TT_TENSOR_HEADERS}/xtl/include/"
          DESTINATION "${bundled_folder}")
  foreach(package IN ITEMS flatbuffers xsimd xtensor xtl xxhash)
    install(DIRECTORY "${TT_TENSOR_HEADERS}/${package}/licenses/" DESTINATION "${bundled_folder}/licenses/${package}")
  endforeach()
endif()

install(EXPORT tt_tensor NAMESPACE tt_tensor:: FILE tt_tensorTargets.cmake DESTINATION "${package_folder}")
configure_package_config_file(cmake/tt_tensorConfig.cmake.in tt_tensorConfig.cmake
                              INSTALL_DESTINATION "${package_folder}" PATH_VARS bundled_folder NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(tt_tensorConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/tt_tensorConfig.cmake" "${PROJECT_BINARY_DIR}/tt_tensorConfigVersion.cmake"
        DESTINATION "${package_folder}")
