/* The arguments of repack.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

enum { REPACK_THREADS = 256, WIDENED_RUN = 32, WINDOW_AXES = 4 };

typedef struct {
    const char *from;
    char *to;
    tensor_strides strides;      /* of the source */
    int channels, width, shift;  /* the source's; its column 0 goes to column `shift` */
    int runs, pixels, lines;     /* of the target: in a pixel, and in all */
    divisor run_blocks;          /* that share a pixel */
    divisor line, plane, volume; /* of the target: its width, height and depth */
    struct {
        divisor length;
        long long stride;
    } window[WINDOW_AXES]; /* what the source's channels stand for, the fastest axis first */
} repack_args;
