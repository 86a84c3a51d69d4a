/* The arguments of widen_filter.cu. The host includes this file too. */
#pragma once

enum { WIDEN_FILTER_THREADS = 128, WIDEN_FILTER_RUN = 32 };

typedef struct {
    const char *from;
    char *to;
    long long runs; /* one for each thread */
} widen_filter_args;
