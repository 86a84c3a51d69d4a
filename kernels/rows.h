/* The arguments of rows.cu and column_sums.cu. The host includes this file too. */
#pragma once

#include "parts/nest.h"

#define ROWS_SOFTMAX 0
#define ROWS_SOFTMAX_GRADIENT 1
#define ROWS_NORM 2
#define ROWS_NORM_GRADIENT 3

/* A chunk is as much of a row as a block holds. */
enum {
    ROWS_HOLD,   /* a block or a cluster holds the row, and reads it once */
    ROWS_SWEEP,  /* a block reads the row's chunks to summarise them, and again to write them */
    ROWS_SURVEY, /* a block summarises some chunks, for the next stage */
    ROWS_APPLY   /* a block merges those summaries, and writes one chunk */
};

/* As in src/core/operations.h. The further outputs are the statistics, or dscale and dbias. */
enum { SLOT_X, SLOT_DY, SLOT_BIAS, SLOT_MEAN, SLOT_SCALE, SLOT_INVERSE_DEVIATION };
enum { SLOT_Y = NEST_Y, SLOT_SECOND, SLOT_THIRD };

enum { ROWS_SUMMARY_BYTES = 16, ROWS_BARRIER_BYTES = 16, COLUMN_SUMS_THREADS = 512 };

typedef struct {
    char *operand[NEST_OPERANDS];
    char *summaries;
    nest_args rows, along;               /* the steps of one of the two are runs */
    long long run_stride[NEST_OPERANDS]; /* between the elements of a run */
    long long length;                    /* of a row */
    long long groups;                    /* of as many rows as a block takes at once */
    long long chunks;                    /* of a row */
    divisor sections;                    /* the blocks that share a row */
    int splits;                          /* the summaries that the survey leaves of a row */
    int parts;                           /* blocks that sum columns take the groups in turns of this many */
    float inverse_length, epsilon;
} rows_args;

typedef struct {
    char *sums[2];          /* dscale and dbias */
    const char *partial[2]; /* of each: f32, parts by columns */
    nest_args columns;
    int parts;
    int line_bits; /* a block has 2^line_bits lines of threads, which take parts in turn */
} column_sums_args;
