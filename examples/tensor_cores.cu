/* One matrix product three ways, of which only the last uses Tensor Cores.
 *
 *     warpknit inspect examples/tensor_cores.cu --arch=sm_80
 *     nvcc -arch=native examples/tensor_cores.cu -o tensor_cores && warpknit profile -- ./tensor_cores
 *
 * Each kernel computes C = A * B^T. The matrices are row-major and n by n, and 16 divides n. */
#include <cuda_fp16.h>
#include <mma.h>

/* On some chips the compiler sets a register with HFMA2.MMA, even here. */
__global__ void product_f32(const float *a, const float *b, float *c, int n)
{
    __shared__ float a_tile[16][17], b_tile[16][17];
    const int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * 16, left = blockIdx.x * 16;
    float sum = 0;
    for (int k = 0; k < n; k += 16) {
        a_tile[y][x] = a[(top + y) * n + k + x];
        b_tile[y][x] = b[(left + y) * n + k + x];
        __syncthreads();
        for (int i = 0; i < 16; i++)
            sum += a_tile[y][i] * b_tile[x][i];
        __syncthreads();
    }
    c[(top + y) * n + left + x] = sum;
}

/* Half precision alone does not bring in Tensor Cores. */
__global__ void product_half2(const half2 *a, const half2 *b, float *c, int n)
{
    const int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x, pairs = n / 2;
    float sum = 0;
    for (int k = 0; k < pairs; k += 8) {
        half2 part = __float2half2_rn(0);
        for (int i = k; i < k + 8; i++)
            part = __hfma2(a[row * pairs + i], b[column * pairs + i], part);
        sum += __low2float(part) + __high2float(part);
    }
    c[row * n + column] = sum;
}

/* A block is one warp. */
__global__ void product_wmma(const half *a, const half *b, float *c, int n)
{
    using namespace nvcuda::wmma;
    const int top = blockIdx.y * 16, left = blockIdx.x * 16;
    fragment<matrix_a, 16, 16, 16, half, row_major> a_tile;
    fragment<matrix_b, 16, 16, 16, half, col_major> b_tile;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(a_tile, a + top * n + k, n);
        load_matrix_sync(b_tile, b + left * n + k, n);
        mma_sync(sums, a_tile, b_tile, sums);
    }
    store_matrix_sync(c + top * n + left, sums, n, mem_row_major);
}

#ifndef __CUDACC_RTC__ /* NVRTC takes no host code */
#include "demo.cuh"

int main()
{
    const int n = 1024, count = n * n;
    const dim3 tiles(n / 16, n / 16), threads(16, 16);
    const float *singles = new_array<float>(count);
    const half *halves = new_array<half>(count);
    float *expected = new_array<float>(count), *c = new_array<float>(count), *d = new_array<float>(count);

    product_f32<<<tiles, threads>>>(singles, singles, expected, n);
    product_half2<<<tiles, threads>>>((const half2 *)halves, (const half2 *)halves, c, n);
    expect_equal("half2", c, expected, count);
    product_wmma<<<tiles, 32>>>(halves, halves, d, n);
    expect_equal("wmma", d, expected, count);
}
#endif
