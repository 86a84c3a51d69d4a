/* The epilogue's built-in activations, on the host. */
#pragma once

#include "warpknit.h"

/* Whether every device gives the same bits: it takes neither erf nor an exponential. */
static inline bool wk_activation_is_exact(wk_activation activation)
{
    return activation <= WK_LEAKY_RELU;
}

/* In place. */
void wk_activate(wk_activation activation, const float parameter[2], float *values, int64_t count);
