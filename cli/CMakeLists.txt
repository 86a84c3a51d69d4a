# --benchmark runs the table that bench/ uses, so its bytes become an initialiser.
set(layers ${PROJECT_SOURCE_DIR}/bench/shapes/cutlass09.csv)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layers})
file(READ ${layers} layer_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," layer_bytes ${layer_bytes})
file(CONFIGURE OUTPUT benchmark_layers.inc CONTENT "${layer_bytes}\n")

# Everything but main is a library, so that a fuzzer can link the parsers.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
add_library(warpknit_commands STATIC ${sources})
target_include_directories(warpknit_commands PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(warpknit_commands PUBLIC warpknit warpknit_files warpknit_inspect warpknit_reference Threads::Threads m)

add_executable(warpknit_program main.c)
set_target_properties(warpknit_program PROPERTIES OUTPUT_NAME warpknit)
target_link_libraries(warpknit_program PRIVATE warpknit_commands)
