/* The arguments of weight_gradient_simt.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/simt_args.h"

typedef struct {
    const char *x, *dy;
    char *partial_sums;
    conv_geometry conv;      /* of the forward pass; its w_strides are dy's */
    conv_geometry result;    /* dw as an output, whose pixels are the taps and the channels of a group */
    divisor padded_channels; /* of a tap, in whole quads */
    int taps;
    simt_schedule schedule;
    epilogue_args epilogue;
} weight_gradient_simt_args;
