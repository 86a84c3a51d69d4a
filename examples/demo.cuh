/* The host code that the CUDA examples share. */
#pragma once

#include <algorithm>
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

/* The host handles an array in pieces of this many elements. */
static const size_t PIECE = 1 << 16;

/* An array on the GPU, of small whole numbers, with which every type sums exactly. */
template <typename T> static T *new_array(size_t count)
{
    std::vector<T> values(PIECE + 7);
    for (size_t i = 0; i < values.size(); i++)
        values[i] = T(float(i % 7) - 3);
    T *array = NULL;
    check(cudaMalloc(&array, count * sizeof(T)));
    for (size_t at = 0; at < count; at += PIECE)
        check(cudaMemcpy(array + at, &values[at % 7], std::min(PIECE, count - at) * sizeof(T),
                         cudaMemcpyHostToDevice));
    return array;
}

/* Waits for the kernels that were launched, and ends the program unless the two arrays are equal. */
static void expect_equal(const char *what, const float *a, const float *b, size_t count)
{
    std::vector<float> first(PIECE), second(PIECE);
    check(cudaGetLastError());
    for (size_t at = 0; at < count; at += PIECE) {
        const size_t bytes = std::min(PIECE, count - at) * sizeof(float);
        check(cudaMemcpy(first.data(), a + at, bytes, cudaMemcpyDeviceToHost));
        check(cudaMemcpy(second.data(), b + at, bytes, cudaMemcpyDeviceToHost));
        if (!std::equal(first.data(), first.data() + bytes / sizeof(float), second.data())) {
            fprintf(stderr, "%s: the results differ\n", what);
            exit(EXIT_FAILURE);
        }
    }
    printf("%s: the results agree\n", what);
}
