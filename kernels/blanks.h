/* The arguments of blanks.cu. The host includes this file too. */
#pragma once

#include "parts/conv_geometry.h"
#include "parts/sweep.h"

typedef struct {
    conv_geometry conv;
    sweep work;
    epilogue_args epilogue;
} blanks_args;
