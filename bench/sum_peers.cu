/* The sum by CUB and the sum of magnitudes by cuBLAS, for bench/sum_peers.py. Each gives 0 or an error code.
 */
#include <cub/device/device_reduce.cuh>
#include <cublas_v2.h>

extern "C" int sum_by_cub(const float *x, int count, float *sum, void *workspace, size_t bytes,
                          cudaStream_t stream)
{
    return cub::DeviceReduce::Sum(workspace, bytes, x, sum, count, stream);
}

/* With its result on the device and a workspace of ours, cuBLAS neither waits nor allocates. */
extern "C" int sum_by_cublas(const float *x, int count, float *sum, void *workspace, size_t bytes,
                             cudaStream_t stream)
{
    static cublasHandle_t handle;
    int status = handle ? 0 : cublasCreate(&handle);
    status = status ? status : cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE);
    status = status ? status : cublasSetStream(handle, stream);
    status = status ? status : cublasSetWorkspace(handle, workspace, bytes);
    return status ? status : cublasSasum(handle, count, x, 1, sum);
}
