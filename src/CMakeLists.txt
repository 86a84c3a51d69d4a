file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)

add_library(warpknit_objects OBJECT ${sources})
target_include_directories(warpknit_objects PRIVATE . ../include ../kernels)

add_library(warpknit SHARED $<TARGET_OBJECTS:warpknit_objects>)
add_library(warpknit_static STATIC $<TARGET_OBJECTS:warpknit_objects>)
set_target_properties(warpknit_static PROPERTIES OUTPUT_NAME warpknit)
foreach(library warpknit warpknit_static)
  target_include_directories(${library} PUBLIC ../include)
  target_link_libraries(${library} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
