# Defines the target `xtensor_headers`: xtensor, xtl, xsimd and xtensor-python, installed or else fetched.
add_library(xtensor_headers INTERFACE)

find_package(xtensor 0.27 CONFIG QUIET)
find_package(xsimd 14 CONFIG QUIET)
find_package(xtensor-python 0.29 CONFIG QUIET)

if(xtensor_FOUND AND xsimd_FOUND AND xtensor-python_FOUND)
  message(STATUS "Using the xtensor headers in ${xtensor_INCLUDE_DIRS}")
  target_link_libraries(xtensor_headers INTERFACE xtensor xsimd xtensor-python)
  return()
endif()

set(fetcher "${CMAKE_CURRENT_LIST_DIR}/fetch_headers.py")
file(SHA256 "${fetcher}" pins)
set(fetched "${CMAKE_BINARY_DIR}/headers")
if(NOT EXISTS "${fetched}/${pins}")
  message(STATUS "Fetching the xtensor headers from conda-forge")
  execute_process(COMMAND "${Python_EXECUTABLE}" "${fetcher}" "${fetched}" RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Could not fetch the xtensor headers. Offline, install xtensor 0.27, xsimd 14 and "
                        "xtensor-python 0.29, and name their prefix in CMAKE_PREFIX_PATH.")
  endif()
  file(TOUCH "${fetched}/${pins}")
endif()
file(GLOB folders "${fetched}/*/include")
target_include_directories(xtensor_headers SYSTEM INTERFACE ${folders})
