/* A user's kernels, for scenes.c. */
__global__ void store(int *cell)
{
    *cell = BASE + 1;
}

template <int N> __global__ void add(int *cell)
{
    *cell = BASE + N;
}
