file(GLOB sources CONFIGURE_DEPENDS *.c)

add_library(warpknit_inspect STATIC ${sources})
target_include_directories(warpknit_inspect PUBLIC ..)
target_link_libraries(warpknit_inspect PRIVATE warpknit_files m ${CMAKE_DL_LIBS})
