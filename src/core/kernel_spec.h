/* What identifies a compiled kernel: a source file and its compile-time constants. */
#pragma once

enum { WK_MAX_DEFINES = 56 };

typedef struct {
    const char *name; /* a string literal */
    int value;
} wk_define;

typedef struct {
    const char *name;                  /* a string literal: the kernel wk_NAME in kernels/NAME.cu */
    wk_define defines[WK_MAX_DEFINES]; /* up to the first without a name */
    int compute_capability; /* 0 for the device's; an older one is compiled to PTX, which the driver
                               translates */
    const char *expression; /* NULL, or what the macro USER_EXPRESSION stands for */
} wk_kernel_spec;

/* Adds defines, up to the first without a name, after those that the spec has. */
static inline void wk_add_defines(wk_kernel_spec *spec, const wk_define *defines)
{
    wk_define *end = spec->defines;
    while (end->name)
        end++;
    while (defines->name)
        *end++ = *defines++;
}
