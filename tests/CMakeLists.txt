add_library(warpknit_mishaps MODULE mishaps.c)
set_target_properties(warpknit_mishaps PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(warpknit_mishaps PRIVATE ${CMAKE_DL_LIBS})
