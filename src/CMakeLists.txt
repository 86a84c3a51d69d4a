file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)

set(kernels ${PROJECT_SOURCE_DIR}/kernels)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
file(GLOB_RECURSE kernel_names CONFIGURE_DEPENDS RELATIVE ${kernels} ${kernels}/*.cu ${kernels}/*.cuh ${kernels}/*.h)
list(TRANSFORM kernel_names PREPEND ${kernels}/ OUTPUT_VARIABLE kernel_files)
add_custom_command(
  OUTPUT kernel_sources.c
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${kernels} "-DFILES=${kernel_names}" -DOUTPUT=kernel_sources.c -P ${embed}
  DEPENDS ${kernel_files} ${embed}
  COMMENT "Embedding kernels/"
  VERBATIM)

add_library(warpknit_objects OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/kernel_sources.c)
# Nobody replaces the library's own functions, so calls between them can be direct and inlined.
target_compile_options(warpknit_objects PRIVATE -fno-semantic-interposition)
target_include_directories(warpknit_objects PRIVATE . ../include ../kernels)

file(GLOB microkernels cpu/microkernels/*.c)
sanitize_lightly(${microkernels})

add_library(warpknit SHARED $<TARGET_OBJECTS:warpknit_objects>)
set_target_properties(warpknit PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${soname_version})
add_library(warpknit_static STATIC $<TARGET_OBJECTS:warpknit_objects>)
set_target_properties(warpknit_static PROPERTIES OUTPUT_NAME warpknit)
foreach(library warpknit warpknit_static)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
