/* The arguments of conv_skinny.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/group_skews.h"

enum {
    SKINNY_THREADS = 256,
    SKINNY_LOADS = 4, /* of the wide operand, by a thread in a step */
    SKINNY_STEPS = 2, /* whose loads are in flight together */
};

/* A matrix with a line for each row or column of the product. Strides are in elements. */
typedef struct {
    const char *data;
    long long group_stride, line_stride, term_stride;
    int lines;
} skinny_operand;

/* Blocks count through the narrow operand's tiles, then the wide one's, the groups, and the slices. */
typedef struct {
    skinny_operand wide, narrow;
    char *partial_sums;
    divisor narrow_tiles, wide_tiles, groups;
    int slice_terms;
    conv_geometry conv;
    group_skews skews;
    epilogue_args epilogue;
} conv_skinny_args;
