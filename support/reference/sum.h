/* The sum of products behind one output element, and how far from it a sum in f32 can lie. */
#pragma once

#include "warpknit.h"

/* One side of the products: a filter, or the inputs under it, less the zero point. */
typedef struct {
    float *values;  /* the caller's, with room for ref_terms; a float holds every input type exactly */
    double largest; /* in magnitude */
    bool whole;     /* all are whole numbers */
} ref_factors;

typedef struct {
    double exact;
    double lowest, highest; /* of what a back end may arrive at */
    bool may_be_nan;        /* instead */
} ref_sum;

/* The offset, in elements, of a logical index. */
int64_t ref_offset(const wk_tensor *tensor, const int64_t *index);

/* Channel k's element of a tensor of shape (K) or (1), or `otherwise` if `values` is NULL. */
double ref_channel_value(const wk_tensor *values, const void *data, int64_t k, double otherwise);

int64_t ref_terms(const wk_conv_desc *desc);
int64_t ref_group_of(const wk_conv_desc *desc, int64_t k);

void ref_gather_filter(const wk_conv_desc *desc, const wk_conv_args *args, int64_t k, ref_factors *filter);

/* The inputs of the output element at `index`, in the order of ref_gather_filter. */
void ref_gather_window(const wk_conv_desc *desc, const void *x, const int64_t *index, ref_factors *window);

/* Sets `largest` and `whole`. */
void ref_survey(ref_factors *factors, int64_t terms);

/* Fills in the spatial axes of the input under a tap, or returns false if that is padding. */
bool ref_locate_input(const wk_conv_desc *desc, const int64_t *output, const int64_t *tap, int64_t *input);

/* Takes no more from `desc` than the types of x and w, and the math. */
ref_sum ref_sum_products(const wk_conv_desc *desc, const ref_factors *window, const ref_factors *filter,
                         int64_t count);
