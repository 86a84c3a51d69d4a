# One program, with a test for each kind of fault; see docs/testing.md.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(warpknit_faults ${sources})
target_include_directories(warpknit_faults PRIVATE ../sim ../../src ../../kernels)
target_compile_definitions(warpknit_faults PRIVATE OWN_KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/own_kernels.cu")
target_link_libraries(warpknit_faults PRIVATE warpknit_static Threads::Threads m ${CMAKE_DL_LIBS})

# The library's calls of these go to the program's __wrap_ functions.
foreach(function aligned_alloc calloc fopen malloc open_memstream posix_memalign realloc strdup vasprintf
                 pthread_create pthread_mutex_lock pthread_mutex_trylock
                 wk_cuda_kernel_get wk_cuda_kernel_registers wk_cuda_launch wk_plan_run)
  target_link_options(warpknit_faults PRIVATE -Wl,--wrap=${function})
endforeach()
