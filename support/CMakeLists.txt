file(GLOB reference_sources CONFIGURE_DEPENDS reference/*.c)

add_library(warpknit_reference_objects OBJECT ${reference_sources})
target_include_directories(warpknit_reference_objects PRIVATE . ../include)
set_target_properties(warpknit_reference_objects PROPERTIES C_VISIBILITY_PRESET default)
sanitize_lightly(reference/sum.c)

# The program links the static library, and the Python tests load the shared one.
add_library(warpknit_reference STATIC $<TARGET_OBJECTS:warpknit_reference_objects>)
add_library(warpknit_reference_shared SHARED $<TARGET_OBJECTS:warpknit_reference_objects>)
set_target_properties(warpknit_reference_shared PROPERTIES OUTPUT_NAME warpknit_reference)
foreach(library warpknit_reference warpknit_reference_shared)
  target_include_directories(${library} PUBLIC . ../include)
  target_link_libraries(${library} PUBLIC Threads::Threads m)
endforeach()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/files/CMakeLists.txt)
  add_subdirectory(files)
endif()
add_subdirectory(inspect)
