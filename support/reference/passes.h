/* The sums of a transposed convolution and of the gradients, straight from their definitions. */
#pragma once

#include "reference/sum.h"

typedef struct {
    const wk_conv_desc *layer;
    wk_gradient gradient; /* 0 for the layer itself, if it is transposed */
    const void *x, *w, *dy, *w_zero_point;
} ref_pass;

/* The most terms that one of its sums has. */
int64_t ref_pass_terms(const ref_pass *pass);

/* `values` has room for twice that many. A bias gradient's index is (0, k). */
ref_sum ref_pass_sum(const ref_pass *pass, const int64_t *index, float *values);
