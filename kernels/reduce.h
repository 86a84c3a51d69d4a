/* The arguments of reduce.cu. The host includes this file too. */
#pragma once

#include "parts/nest.h"

enum { REDUCE_THREADS = 256, REDUCE_BLOCKS = 4 }; /* the blocks are to fit one multiprocessor */

enum { REDUCE_STAGING_BYTES = 8 * 16 * REDUCE_THREADS }; /* the most that a block stages */

/* The values of KIND. The last two have totals of several words. */
enum { REDUCE_SUM, REDUCE_MAGNITUDES, REDUCE_MEAN, REDUCE_MIN, REDUCE_MAX, REDUCE_LOCATE, REDUCE_MOMENTS };
#define REDUCE_TOTAL_BYTES(kind) ((kind) >= REDUCE_LOCATE ? 16 : 4)

/* The values of PASS. The first of two leaves totals in the workspace, split after split. */
enum { REDUCE_ONLY_PASS, REDUCE_FIRST_PASS, REDUCE_SECOND_PASS };

typedef struct {
    const char *x;
    char *outputs[2];
    char *partial_totals;
    nest_args kept;              /* a step is an item */
    nest_args terms;             /* a step is a load */
    long long output_strides[2]; /* between the outputs of an item */
    long long term_count;
    float mean_divisor, variance_divisor;
    divisor tiles;
    int splits;
} reduce_args;
