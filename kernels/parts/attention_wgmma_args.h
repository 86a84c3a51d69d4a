/* The arguments of attention's wgmma kernels. The host includes this file too.
 *
 * A block owns a tile of rows, and the rows of the other side stream past it. Each side has two operands:
 *
 *                      own rows          streamed rows     results
 *     forward          query             key, value        y
 *     dquery           query, dy         key, value        dquery
 *     dkey and dvalue  key, value        query, dy         dkey, dvalue */
#pragma once

#include "parts/attention_args.h"
#include "parts/tensor_map.h"
#include "parts/wgmma_args.h"

/* The first of two has the head size, and the second the value size. */
enum { OF_HEAD, OF_VALUE };

enum { MOST_GROUPS = 3, WARP_ROWS = 16 };

/* When a warpgroup lets the next start its products: at any time, or before or after the last of its own. */
enum { TURNS_NONE, TURNS_EARLY, TURNS_LATE };

/* In shared memory a tile is blocks of columns, with rows of this many bytes. 32 divides `size`. */
#define BLOCK_BYTES_OF(size) ((size) % 64 == 0 ? 128 : 64)

/* See attention_walk.cuh. */
typedef struct {
    int clusters, items, folded_items, item_tiles, first_sorted_head;
    divisor head_tiles, sorted_heads;
} attention_schedule;

/* Masks for coordinates: 0 along an axis that is broadcast, and otherwise -1. */
typedef struct {
    int batch, head;
} kept_axes;

typedef struct {
    tensor_map own[2], streamed[2], result[2], terms_map;
    kept_axes own_axes[2], streamed_axes[2];
    attention_args attention;
    attention_schedule schedule;
    ring_args own_ring, streamed_ring[2], terms_ring; /* they follow the staged results */
    attention_tensor log_sum_exp;
    const row_terms *terms;
} attention_wgmma_args;
