/* Blocks of attention's operands in f32, and their products on the microkernels. */
#pragma once

#include "core/attention.h"
#include "cpu/microkernels/microkernels.h"
#include "cpu/span.h"

/* Of queries and of keys: a multiple of the microkernels' rows and of their columns. */
enum { WK_ATTENTION_BLOCK = 96 };

/* One key head of one sample. Its rows of queries count through the heads that share it, and then through
 * the queries. */
typedef struct {
    const wk_problem *problem;
    const wk_buffers *buffers;
    const wk_microkernels *microkernels;
    wk_attention_sizes sizes;
    int64_t batch, key_head;
} wk_attention_head;

/* Rows `stride` apart. Where it is a factor, zeros follow them up to a multiple of both microkernel sizes. */
typedef struct {
    int64_t rows, columns, stride;
    float values[WK_ATTENTION_BLOCK * WK_MAX_HEAD_SIZE];
} wk_block;

/* The right-hand factor of a product. */
typedef struct {
    int64_t depth, columns;
    float values[WK_ATTENTION_BLOCK * WK_MAX_HEAD_SIZE];
} wk_panels;

static inline float *wk_block_row(wk_block *block, int64_t row)
{
    return block->values + row * block->stride;
}

wk_row wk_attention_row(const wk_attention_head *head, int operand, int64_t row);

void wk_load_block(const wk_attention_head *head, int operand, wk_span rows, wk_block *block);

/* Multiplies the block by `factor` first. */
void wk_store_block(const wk_attention_head *head, int operand, wk_span rows, float factor, wk_block *block);

/* Makes room for sums, and sets them to zero. */
void wk_clear_block(wk_block *block, int64_t rows, int64_t columns);

void wk_transpose_block(const wk_block *from, wk_block *to);

void wk_pack_panels(const wk_block *block, bool transposed, wk_panels *panels);

/* sums = a * b, or with `accumulate` sums += a * b. a's stride is the depth of b, rounded up if b is not
 * transposed. */
void wk_multiply_blocks(const wk_attention_head *head, const wk_block *a, const wk_panels *b, bool accumulate,
                        wk_block *sums);

/* Scales products of queries and keys, and applies the masks. The rest of each row becomes minus infinity. */
void wk_finish_scores(const wk_attention_head *head, wk_span rows, wk_span keys, wk_block *scores);

/* It ignores NaN. `count` is a multiple of 4, as in the next function. */
float wk_largest_score(const float *scores, int64_t count);

/* Replaces each score with exp(score - offset), or with 0 if both are minus infinity, and gives their sum. */
float wk_exponentiate(float *scores, int64_t count, float offset);
