/* The CUDA runtime, cuBLAS, a cubin and a warpknit plan, on the same memory and in one stream.
 *
 *     nvcc -arch=native -cubin examples/saxpy.cu
 *     nvcc -Iinclude examples/mixed_apis.cu -Lbuild -lwarpknit -lcublas -lcuda -o mixed_apis
 *     LD_LIBRARY_PATH=build ./mixed_apis saxpy.cubin [own-context | per-thread]
 */
#include <warpknit.h>

#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

/* In all four APIs, 0 means success. */
#define CHECK(call)                                                                          \
    if (const int failure = (call)) {                                                        \
        fprintf(stderr, "%s gave %d; warpknit says: %s\n", #call, failure, wk_last_error()); \
        exit(EXIT_FAILURE);                                                                  \
    }

enum { N = 64 };

/* The runtime and cuBLAS use whichever context is current, and this makes its own so. */
static CUcontext create_context()
{
    CUdevice gpu;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&gpu, 0));
#if CUDA_VERSION >= 13000
    CHECK(cuCtxCreate(&context, nullptr, 0, gpu));
#else
    CHECK(cuCtxCreate(&context, 0, gpu));
#endif
    return context;
}

/* Each step needs the one before, and only the stream orders them. With a full of ones, b is N, then N + 2,
 * and c is N * (N + 2). */
static void compute(wk_device *device, const char *cubin, cudaStream_t stream, float (&host)[N * N])
{
    wk_module *module;
    const wk_kernel *saxpy;
    wk_module_desc code = WK_MODULE_DESC_INIT;
    code.path = cubin;
    CHECK(wk_module_load(device, &code, &module));
    CHECK(wk_module_get_kernel(module, "saxpy", &saxpy));

    const int64_t shape[] = {N, N};
    const wk_tensor square = wk_tensor_contiguous(WK_F32, 2, shape);
    wk_gemm_desc product = WK_GEMM_DESC_INIT;
    product.a = product.b = product.y = &square;
    wk_plan *plan;
    wk_plan_info info = WK_PLAN_INFO_INIT;
    CHECK(wk_gemm_plan(device, &product, nullptr, &plan));
    CHECK(wk_plan_get_info(plan, &info));

    float *a;
    cublasHandle_t blas;
    CHECK(cudaMalloc(&a, 3 * sizeof host + info.workspace_bytes));
    CHECK(cublasCreate(&blas));
    CHECK(cublasSetStream(blas, stream));
    float *b = a + N * N, *c = b + N * N, *workspace = c + N * N;
    const float one = 1, zero = 0;
    wk_gemm_args args = WK_GEMM_ARGS_INIT;
    args.a = a;
    args.b = b;
    args.y = c;

    CHECK(cudaMemcpyAsync(a, host, sizeof host, cudaMemcpyHostToDevice, stream));
    CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, N, N, N, &one, a, N, a, N, &zero, b, N));
    CHECK(WK_LAUNCH(saxpy, dim3(N * N / 256), 256, 0, stream, 2.0F, a, b, N * N));
    CHECK(wk_gemm_run(plan, &args, workspace, stream));
    CHECK(cudaMemcpyAsync(host, c, sizeof host, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));

    CHECK(cublasDestroy(blas));
    CHECK(cudaFree(a));
    wk_plan_destroy(plan);
    wk_module_destroy(module);
}

int main(int argc, char **argv)
{
    const char *way = argc > 2 ? argv[2] : "";
    const CUcontext context = strcmp(way, "own-context") == 0 ? create_context() : nullptr;
    wk_device *device;
    CHECK(context ? wk_device_open_context(context, &device) : wk_device_open("cuda:0", &device));
    cudaStream_t stream = cudaStreamPerThread;
    if (strcmp(way, "per-thread") != 0)
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    static float values[N * N];
    for (float &value : values)
        value = 1;
    compute(device, argc > 1 ? argv[1] : "saxpy.cubin", stream, values);
    int right = 0;
    for (const float value : values)
        right += value == N * (N + 2);
    printf("%d of %d elements are right\n", right, N * N);

    if (stream != cudaStreamPerThread)
        CHECK(cudaStreamDestroy(stream));
    wk_device_close(device);
    if (context)
        CHECK(cuCtxDestroy(context));
    return right == N * N ? EXIT_SUCCESS : EXIT_FAILURE;
}
