add_executable(warpknit_host_bench host.c)
target_link_libraries(warpknit_host_bench PRIVATE warpknit m ${CMAKE_DL_LIBS})

add_executable(warpknit_pipeline_bench pipeline.c)
target_link_libraries(warpknit_pipeline_bench PRIVATE warpknit m Threads::Threads)
