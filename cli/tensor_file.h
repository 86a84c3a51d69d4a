/* Tensors from and to .npy files: the order of their axes, and the conversion of their elements. */
#pragma once

#include "message.h"

#include "files/npy.h"

/* Where a file has axis 1 of a tensor's logical shape. The first two are --layout's choices. */
typedef enum { CHANNELS_LAST, CHANNELS_FIRST, NO_CHANNELS } file_layout;

typedef struct {
    const char *flag; /* the one that named the file, for messages */
    const char *path; /* NULL if it was not given */
    file_layout layout;
    file_contents contents;
    npy_array array;
    int64_t shape[NPY_MAX_RANK]; /* in logical order */
    bool is_number;              /* then the array's one element is `number` */
    double number;
} tensor_file;

/* Reads the header; a NULL path is no error. Whatever the status, end with tensor_file_close. */
exit_status tensor_file_open(tensor_file *file, const char *flag, const char *path, file_layout layout);
void tensor_file_close(tensor_file *file);

/* Likewise for a flag that takes a number or a file. One value, in whatever shape, becomes a vector of one.
 */
exit_status tensor_file_open_values(tensor_file *file, const char *flag, const char *text);

int64_t tensor_file_count(const tensor_file *file);

/* The first value, or `otherwise` if the flag was not given or the file is empty. */
double tensor_file_first(const tensor_file *file, double otherwise);

/* The greatest magnitude, or 0. */
double tensor_file_largest(const tensor_file *file);

/* Fails unless all the values are whole numbers in this range. */
exit_status tensor_file_expect_whole(const tensor_file *file, double lowest, double highest);

/* Reads the one whole number, in this range, that the file must hold if it was given. */
exit_status tensor_file_zero_point(const tensor_file *file, double lowest, double highest,
                                   int32_t *zero_point);

/* Reports a problem with a file as "--flag=path text". */
#define fail_for_file(file, format, ...) \
    fail(EXIT_BAD_INPUT, "--%s=%s " format, (file)->flag, (file)->path, __VA_ARGS__)

/* The type that holds the file's values; float64 gives f32. */
wk_dtype tensor_file_dtype(const tensor_file *file);

/* NumPy makes float64 and int64 when nobody chose a type, so they give way to another file's floats. */
bool tensor_file_gives_way(const tensor_file *file, const tensor_file *to);

/* The type for the first of two inputs, when no flag names it. Theirs must agree, but s8 mixes with u8. */
exit_status tensor_file_common_dtype(const tensor_file *a, const tensor_file *b, wk_dtype *dtype);

/* The type for the second input, when the first has `dtype`. */
wk_dtype tensor_file_dtype_beside(const tensor_file *file, wk_dtype dtype);

/* Fails unless the file has the tensor's shape. `meaning` says what that shape is, for the message. */
exit_status tensor_file_expect_shape(const tensor_file *file, const wk_tensor *tensor, const char *meaning);

/* Converts the file into `data`, a tensor of its shape, and counts the values that this rounds. A value out
 * of range is an error. */
exit_status tensor_file_load(const tensor_file *file, const wk_tensor *tensor, void *data, int64_t *rounded);

/* Leaves a note if loading changed the type or any value. */
void tensor_file_note_conversion(const tensor_file *file, wk_dtype dtype, int64_t rounded);

/* Writes s4 as int8 and bf16 and fp8 as float32. A failure shows in the stream's error indicator. */
void tensor_file_write(FILE *stream, const wk_tensor *tensor, const void *data, file_layout layout);
