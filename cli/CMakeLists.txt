# --benchmark runs the table that bench/ uses, so its bytes become an initialiser.
set(layers ${PROJECT_SOURCE_DIR}/bench/shapes/cutlass09.csv)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layers})
file(READ ${layers} layer_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," layer_bytes ${layer_bytes})
file(CONFIGURE OUTPUT benchmark_layers.inc CONTENT "${layer_bytes}\n")

# The probes are compiled at run time, so their text and that of their headers become a list of strings.
file(GLOB probes CONFIGURE_DEPENDS probes/*)
set(probe_headers arch/base.cuh arch/memory.cuh arch/mma.cuh arch/numbers.cuh arch/tma.cuh arch/wgmma.cuh parts/dtype.h
                  parts/tensor_map.h)
list(TRANSFORM probe_headers PREPEND ${PROJECT_SOURCE_DIR}/kernels/)
set(probe_sources "")
foreach(path IN LISTS probes probe_headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  string(REGEX REPLACE ".*/(kernels|probes)/" "" name ${path})
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped ${hex})
  string(APPEND probe_sources "\"${name}\", \"${escaped}\",\n")
endforeach()
file(GENERATE OUTPUT probe_sources.inc CONTENT "${probe_sources}")

# Everything but main is a library, so that a fuzzer can link the parsers.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
add_library(warpknit_commands STATIC ${sources})
target_include_directories(warpknit_commands PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(warpknit_commands PUBLIC warpknit warpknit_files warpknit_inspect warpknit_reference Threads::Threads m)

add_executable(warpknit_program main.c)
set_target_properties(warpknit_program PROPERTIES OUTPUT_NAME warpknit)
target_link_libraries(warpknit_program PRIVATE warpknit_commands)
