/* What identifies a compiled kernel: a source file and its compile-time constants. */
#pragma once

enum { WK_MAX_DEFINES = 24 };

typedef struct {
    const char *name; /* a string literal */
    int value;
} wk_define;

typedef struct {
    const char *name;                  /* a string literal: the kernel wk_NAME in kernels/NAME.cu */
    wk_define defines[WK_MAX_DEFINES]; /* up to the first without a name */
} wk_kernel_spec;
