/* The arguments of histogram.cu. The host includes this file too. */
#pragma once

#include "parts/nest.h"

/* The values of METHOD. */
enum { HISTOGRAM_CLEAR, HISTOGRAM_IN_SHARED, HISTOGRAM_CACHED };

enum { HISTOGRAM_RESIDENT_THREADS = 1024, HISTOGRAM_CACHED_BINS = 4096 };

typedef struct {
    const char *x;
    unsigned long long *counts;
    long long count_stride;
    nest_args elements; /* a step is a load */
    int tail;           /* the elements after the last load of an x that is one line */
    unsigned bins, slice_bins;
    int copy_bits; /* shared memory has 2^copy_bits copies of each bin */
    float lowest, highest;
    float factor, width,
        reciprocal; /* the bins and the range's width, both times one power of two; 1 / width */
} histogram_args;
