/* The arguments of overlap_add.cu. The host includes this file too. */
#pragma once

#include "parts/divisor.h"
#include "parts/epilogue_args.h"

enum { OVERLAP_THREADS = 256 };

/* The last two count sums. */
typedef struct {
    divisor out, stride;
    int in, filter, pad, input_stride, tap_stride;
} overlap_axis;

typedef struct {
    const char *sums; /* of the first tap: the last one, if the filter is mirrored */
    int sum_bytes;    /* as a constant it would cost an address three instructions instead of one */
    int image_stride, channel_stride, channels, threads;
    divisor channel_runs;
    overlap_axis depth, height, width;
    epilogue_args epilogue;
} overlap_add_args;
