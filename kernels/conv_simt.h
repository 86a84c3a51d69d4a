/* The arguments of conv_simt.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/group_skews.h"
#include "parts/simt_args.h"

/* With FAR, these stand in for the members of a conv_axis that would not fit. */
typedef struct {
    long long in, out, first;
} far_axis;

typedef struct {
    const char *x, *w;
    char *partial_sums;
    conv_geometry conv;
    far_axis depth, height, width;
    divisor padded_channels; /* of a tap, in whole pieces */
    int taps;
    int x_zero_point;
    channel_vector w_zero_point;
    group_skews skews;
    simt_schedule schedule;
    epilogue_args epilogue;
} conv_simt_args;
