add_executable(conv_int4 conv_int4.c)
target_link_libraries(conv_int4 PRIVATE warpknit)
