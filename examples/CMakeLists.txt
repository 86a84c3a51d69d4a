add_executable(conv_int4 conv_int4.c)
target_link_libraries(conv_int4 PRIVATE warpknit)

add_executable(pipeline pipeline.c)
target_link_libraries(pipeline PRIVATE warpknit)

set(toolkit HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include lib64 lib)
find_path(CUDA_RUNTIME_HEADERS cuda_runtime.h ${toolkit})
find_path(NCCL_HEADERS nccl.h ${toolkit})
find_library(NCCL_LIBRARY nccl ${toolkit})
if(CUDA_RUNTIME_HEADERS AND NCCL_HEADERS AND NCCL_LIBRARY)
  add_executable(nccl_weight_gradient nccl_weight_gradient.c)
  target_include_directories(nccl_weight_gradient SYSTEM PRIVATE ${CUDA_RUNTIME_HEADERS} ${NCCL_HEADERS})
  target_link_libraries(nccl_weight_gradient PRIVATE warpknit ${NCCL_LIBRARY})
endif()

add_executable(launch launch.c)
target_link_libraries(launch PRIVATE warpknit)
