/* The arguments of `warpknit launch`: scalars, and arrays that come from files and go to them. A kernel gets
 * bytes, so there are more types here than the library has. */
#pragma once

#include "message.h"

#include "files/npy.h"

#define LAUNCH_TYPE_NAMES "f64, f32, f16, bf16, f8e4m3, f8e5m2, i8 to i64, u8 to u64 or bool"

typedef struct {
    const char *name;
    npy_type in_files;
    int bytes;
    wk_dtype rounded; /* for a floating-point type that is narrower than a double */
} launch_type;

typedef struct {
    char *words; /* a copy of the text, cut at its colons */
    const char *input, *output;
    const launch_type *type;
    const launch_type *file_type; /* of the input */
    bool names_type;
    int rank;
    int64_t shape[NPY_MAX_RANK], count;
    uint8_t *host;
    union {
        void *device;
        uint8_t scalar[8];
    } value; /* what the kernel gets */
    size_t value_bytes;
    file_draft draft;
} launch_argument;

/* The second also reads the input file. Whatever the status, end with launch_argument_free. */
exit_status launch_argument_parse(launch_argument *a, const char *text);
exit_status launch_argument_read(launch_argument *a, const char *text);
exit_status launch_argument_upload(launch_argument *a, wk_device *device);

/* Downloads an output into its draft, which the caller commits. */
exit_status launch_argument_draft(launch_argument *a, wk_device *device);
void launch_argument_free(launch_argument *a, wk_device *device);
