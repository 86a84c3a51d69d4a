/* The arguments that all attention kernels share. The host includes this file too. */
#pragma once

#include "parts/divisor.h"

/* Strides are in elements. A row is a query or a key, and the mask's columns are the keys. */
typedef struct {
    char *data;
    long long batch, head, row, column;
} attention_tensor;

typedef struct {
    int queries, keys;
    divisor heads, key_heads, group; /* a group is the heads that share a key head */
    int causal;
    float scale, exponent_scale; /* the second is the first times log2(e) */
    attention_tensor mask;
} attention_args;

/* What the gradient needs to know of a query. In memory a head's are followed by a gap if they are odd. */
typedef struct {
    float offset; /* its log_sum_exp, as score_weight() takes it */
    float term;   /* the sum of y * dy */
} row_terms;

#define ROW_TERMS_PITCH(queries) (((long long)(queries) + 1) / 2 * 2)
