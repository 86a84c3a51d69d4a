/* NumPy's .npy format: versions 1 to 3, either byte order, C or Fortran order. */
#pragma once

#include "files/file.h"

enum { NPY_MAX_RANK = 8 };

/* The values are NumPy's own letters. */
typedef enum { NPY_BOOL = 'b', NPY_SIGNED = 'i', NPY_UNSIGNED = 'u', NPY_FLOAT = 'f' } npy_kind;

typedef struct {
    npy_kind kind;
    int bytes;
} npy_type;

typedef struct {
    npy_type type;
    bool big_endian;
    int rank;
    int64_t shape[NPY_MAX_RANK];
    int64_t strides[NPY_MAX_RANK]; /* in elements */
    const uint8_t *data;           /* inside the bytes that were parsed, at any alignment */
} npy_array;

/* On success every element that the shape and strides reach lies inside `bytes`. */
bool npy_parse(const uint8_t *bytes, size_t size, npy_array *array, file_error *error);

/* The element at `offset`, in elements. Exact, but for 64-bit integers beyond 2^53. */
double npy_load(const npy_array *array, int64_t offset);

/* Exact for those too. Slow where a long double is emulated. */
long double npy_load_exactly(const npy_array *array, int64_t offset);

/* Copies `count` elements bit for bit, in the host's byte order. The strides are in elements. */
void npy_copy(const npy_array *array, int64_t offset, int64_t stride, int64_t count, uint8_t *to,
              int64_t to_stride);

/* "float32", "int8" and so on, or NULL for a type that cannot be read. */
const char *npy_type_name(npy_type type);

/* Starts a file. The elements follow, little-endian and in C order. */
void npy_write_header(FILE *stream, npy_type type, int rank, const int64_t *shape);
