/* Tensors from and to .npy files: the order of their axes, and the conversion of their elements. */
#pragma once

#include "message.h"

#include "files/npy.h"

/* Where a file has axis 1 of a tensor's logical shape. In the order of --layout's choices. */
typedef enum { CHANNELS_LAST, CHANNELS_FIRST } file_layout;

typedef struct {
    const char *flag; /* the one that named the file, for messages */
    const char *path; /* NULL if it was not given */
    file_layout layout;
    file_contents contents;
    npy_array array;
    int64_t shape[NPY_MAX_RANK]; /* in logical order */
} tensor_file;

/* Reads the header; a NULL path is no error. Whatever the status, end with tensor_file_close. */
exit_status tensor_file_open(tensor_file *file, const char *flag, const char *path, file_layout layout);
void tensor_file_close(tensor_file *file);

/* Reports a problem with a file as "--flag=path text". */
#define fail_for_file(file, format, ...) \
    fail(EXIT_BAD_INPUT, "--%s=%s " format, (file)->flag, (file)->path, __VA_ARGS__)

/* The type for two inputs that must have the same one, when no flag names it. */
exit_status tensor_file_common_dtype(const tensor_file *a, const tensor_file *b, wk_dtype *dtype);

/* Fails unless the file has the tensor's shape. `meaning` says what that shape is, for the message. */
exit_status tensor_file_expect_shape(const tensor_file *file, const wk_tensor *tensor, const char *meaning);

/* Converts the file into `data`, a tensor of its shape, and counts the values that this rounds. A value out
 * of range is an error. */
exit_status tensor_file_load(const tensor_file *file, const wk_tensor *tensor, void *data, int64_t *rounded);

/* Leaves a note if loading changed the type or any value. */
void tensor_file_note_conversion(const tensor_file *file, wk_dtype dtype, int64_t rounded);

/* Writes s4 as int8 and bf16 as float32. A failure shows in the stream's error indicator. */
void tensor_file_write(FILE *stream, const wk_tensor *tensor, const void *data, file_layout layout);
