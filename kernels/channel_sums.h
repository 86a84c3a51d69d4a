/* The arguments of channel_sums.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/sweep.h"

enum { CHANNEL_SUMS_BLOCKS = 4 }; /* that are to fit one multiprocessor */

typedef struct {
    const char *x;
    char *partial_sums;
    conv_geometry input; /* its pixels are x's, or runs of them where one load brings several */
    conv_geometry result;
    sweep work;
    int splits;
    int line_length; /* of ragged lines, in pixels */
    epilogue_args epilogue;
} channel_sums_args;
