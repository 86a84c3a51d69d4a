file(GLOB sources CONFIGURE_DEPENDS *.c)

add_library(warpknit_files STATIC ${sources})
target_include_directories(warpknit_files PUBLIC ..)
target_link_libraries(warpknit_files PRIVATE warpknit_reference)
