cmake_minimum_required(VERSION 3.18)

file(STRINGS include/warpknit.h version_lines REGEX "^#define WK_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version_lines}")
list(JOIN version "." version)
project(warpknit VERSION ${version} LANGUAGES C)
set(soname_version 0) # which never changes, since every release serves the programs of earlier ones

option(WARPKNIT_PYTHON "Build the Python package, which needs nanobind" OFF)
option(WARPKNIT_WERROR "Treat warnings as errors" OFF)
option(WARPKNIT_TESTS "Build the test equipment" OFF)
set(WARPKNIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11) # CMake knows 17 only from 3.21, and it adds no features
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# The epilogue's roundings are part of the interface, so the compiler may not fuse operations by itself.
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -ffp-contract=off)
add_compile_definitions(_GNU_SOURCE)
if(WARPKNIT_WERROR)
  add_compile_options(-Werror)
endif()
if(WARPKNIT_SANITIZE)
  add_compile_options(-g1 -fsanitize=${WARPKNIT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${WARPKNIT_SANITIZE})
endif()

# For sources that are all inner loops. These checks force their sums out of registers, which makes them ten times
# slower. Every access to a buffer is still checked. They also earn the time that -O2 takes.
function(sanitize_lightly)
  if(WARPKNIT_SANITIZE)
    set_source_files_properties(
      ${ARGN} PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=pointer-overflow,object-size;-fno-sanitize-address-use-after-scope")
  endif()
endfunction()

find_package(Threads REQUIRED)
include(GNUInstallDirs)

add_subdirectory(src)
add_subdirectory(support)
add_subdirectory(cli)
if(WARPKNIT_PYTHON)
  add_subdirectory(python)
endif()
if(NOT SKBUILD)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(WARPKNIT_TESTS)
  add_subdirectory(tests)
  add_subdirectory(tests/faults)
  add_subdirectory(tests/sim)
  add_subdirectory(tests/fuzz)
endif()
include(cmake/install.cmake)
