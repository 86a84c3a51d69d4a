/* The arguments of conv_simt.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/simt_args.h"

typedef struct {
    const char *x, *w;
    char *partial_sums;
    conv_geometry conv;
    divisor padded_channels; /* of a tap, in whole pieces */
    int taps;
    int x_zero_point;
    channel_vector w_zero_point;
    simt_schedule schedule;
    epilogue_args epilogue;
} conv_simt_args;
