/* The host code that the CUDA examples share. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <vector>

static void check(cudaError_t status)
{
    if (status != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(status));
        exit(EXIT_FAILURE);
    }
}

/* An array on the GPU, of small whole numbers, with which every type sums exactly. */
template <typename T> static T *new_array(size_t count)
{
    std::vector<T> values(count);
    for (size_t i = 0; i < count; i++)
        values[i] = T(float(i % 7) - 3);
    T *array = NULL;
    check(cudaMalloc(&array, count * sizeof(T)));
    check(cudaMemcpy(array, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    return array;
}

/* Waits for the kernels that were launched, and ends the program unless the two arrays are equal. */
static void expect_equal(const char *what, const float *a, const float *b, size_t count)
{
    std::vector<float> first(count), second(count);
    check(cudaGetLastError());
    check(cudaMemcpy(first.data(), a, count * sizeof(float), cudaMemcpyDeviceToHost));
    check(cudaMemcpy(second.data(), b, count * sizeof(float), cudaMemcpyDeviceToHost));
    printf("%s: the results %s\n", what, first == second ? "agree" : "differ");
    if (first != second)
        exit(EXIT_FAILURE);
}
