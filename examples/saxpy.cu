/* y = a * x + y. Each thread takes EACH elements. launch.c and mixed_apis.cu launch it. */
#ifndef EACH
#define EACH 1
#endif

__global__ void saxpy(float a, const float *x, float *y, int n)
{
    for (int i = 0; i < EACH; i++) {
        const int at = (blockIdx.x * EACH + i) * blockDim.x + threadIdx.x;
        if (at < n)
            y[at] += a * x[at];
    }
}
