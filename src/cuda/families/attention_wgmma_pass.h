/* One launch of an attention kernel of the wgmma tier: whether its shape fits, how it lies in shared memory
 * and how long it should take. kernels/parts/attention_wgmma_args.h explains the words. */
#pragma once

#include "core/attention.h"
#include "core/device.h"
#include "parts/attention_wgmma_args.h"

enum { WK_MOST_STEP_ROWS = 256 };

typedef struct {
    /* The caller sets these. */
    bool by_keys;
    bool sums[2]; /* which results it has */
    int tile_rows, step_rows, cluster_blocks;

    int groups, own_operands, sizes[2], staged_columns;
    int launch_registers, math_registers, loader_registers;
    ring_args own_ring, streamed_ring[2], terms_ring;
    unsigned shared_bytes;
    attention_schedule schedule;
    double microseconds;
} wk_attention_pass;

/* The head size or the value size, as the kernels pad it. */
int wk_attention_padded_size(const wk_problem *problem, int operand);

/* Fills in the rest, or gives false. */
bool wk_attention_fit_pass(const wk_problem *problem, const wk_device_info *device, wk_attention_pass *pass);
