/* What the program and the kernels of `warpknit probe` agree on. */
#pragma once

enum { COPY_THREADS = 256, COPY_PIECES = 8, MMA_THREADS = 512, WGMMA_THREADS = 256 };

typedef struct {
    const char *from;
    char *to;
    unsigned chunks; /* a block copies one, and the grid passes over them again and again */
    int stride;      /* in pieces */
} copy_args;

/* The arithmetic probes add up products of ones, so what they store is the count of their multiply-adds. */
typedef struct {
    float *counts; /* one for each thread */
    int threads, turns;
    unsigned ones; /* a word full of them, in the type */
} sum_args;
