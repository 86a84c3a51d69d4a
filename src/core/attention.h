/* The axes and sizes of an attention problem, of either pass. */
#pragma once

#include "core/operations.h"

/* After WK_AXIS_BATCH. A row is a query or a key; the mask's columns are the keys. */
enum { WK_AXIS_HEAD = 1, WK_AXIS_ROW, WK_AXIS_COLUMN, WK_ATTENTION_RANK };

enum { WK_MAX_HEAD_SIZE = 256 };

/* There may be no keys, or in a gradient no queries: the outputs that are left are then zeros. */
typedef struct {
    int64_t batch, heads, key_heads;
    int64_t group; /* the heads that share a key head */
    int64_t queries, keys;
    int head_size, value_size;
} wk_attention_sizes;

static inline wk_attention_sizes wk_attention_sizes_of(const wk_problem *problem)
{
    const int64_t *query = problem->operand[WK_QUERY].shape, *value = problem->operand[WK_VALUE].shape;
    return (wk_attention_sizes){.batch = query[WK_AXIS_BATCH],
                                .heads = query[WK_AXIS_HEAD],
                                .key_heads = value[WK_AXIS_HEAD],
                                .group = query[WK_AXIS_HEAD] / value[WK_AXIS_HEAD],
                                .queries = query[WK_AXIS_ROW],
                                .keys = value[WK_AXIS_ROW],
                                .head_size = (int)query[WK_AXIS_COLUMN],
                                .value_size = (int)value[WK_AXIS_COLUMN]};
}
