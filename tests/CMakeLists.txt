add_library(warpknit_mishaps MODULE mishaps.c)
set_target_properties(warpknit_mishaps PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(warpknit_mishaps PRIVATE ${CMAKE_DL_LIBS})

# The library with AVX-512's tile shapes on any processor. Optimising them would take long.
add_library(warpknit_wide MODULE wide_vectors.c "$<FILTER:$<TARGET_OBJECTS:warpknit_objects>,EXCLUDE,avx512\\.c>")
add_dependencies(warpknit_wide warpknit_objects)
target_compile_options(warpknit_wide PRIVATE -O0)
target_include_directories(warpknit_wide PRIVATE ../src ../include)
target_link_libraries(warpknit_wide PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
