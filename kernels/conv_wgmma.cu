/* Forward convolution on Hopper's Tensor Cores, as the product y[pixel, k] = sum of x[pixel, term] *
 * w[k, term], where a term is a filter tap and an input channel. The matrix of x exists only tile by tile, in
 * shared memory.
 *
 * A block's warps have fixed roles. One feeds a ring of stages with x (three, if they gather it), another
 * feeds a ring with the filter, and the rest multiply and store. The loaders run ahead, also into the block's
 * next tile.
 *
 * A weight gradient is the product dw[k, term] = sum of dy[pixel, k] * x[pixel, term]. There dy takes the
 * place of x, as strips, and the windows of x take that of the filter. The kernel knows only the product.
 *
 * Constants: those of parts/wgmma_shape.cuh and parts/epilogue.cuh; LOADER, FILTER_FORM, HAS_DEPTH and
 *            HAS_GROUPS; and FILTER_PER_IMAGE, for a batch of matrix products. All sizes are arguments,
 *            the filter's too, so one compiled kernel serves every layer of its types.
 * Assumes:   what supports() checks in src/cuda/families/conv_wgmma.c.
 * Numerics:  a configuration adds the terms in one order, so it gives the same bits on every run. */
#include "parts/conv_loaders.cuh"

#include "parts/split_sum.cuh"
#include "parts/wgmma_loop.cuh"

#if FILTER_FORM == FILTER_WINDOWS
#include "parts/window_loaders.cuh"
#elif LOADER == LOADER_GATHER
#include "parts/window_gather.cuh"
#endif
#if STORE_BUFFERS > 0
#include "parts/store_boxes.cuh"
#elif PIXEL_RUN > 0
#include "parts/store_pixels.cuh"
#endif

enum { X_LOADER_WARP = MATH_WARPS, W_LOADER_WARP, FIRST_TURNING_WARP };
enum { X_LOADERS = LOADER == LOADER_GATHER ? GATHER_WARPS : 1 + TURNS_WINDOWS * TURNING_WARPS };

/* Touches no global memory, so it can overlap the kernel before this one. */
INLINE void set_up(const conv_wgmma_args *args, int warp)
{
    const pipeline_args *pipeline = &args->pipeline;
    if (elect_one()) {
        if (LOADER != LOADER_GATHER && warp == X_LOADER_WARP)
            tma_prefetch_map(&args->x);
        if (warp == W_LOADER_WARP)
            tma_prefetch_map(&args->w);
        if (STORE_BUFFERS > 0 && STORE_RUN == 0 && warp == 0)
            tma_prefetch_map(&args->y);
        if (ADDEND_BY_COPY && warp == 1)
            tma_prefetch_map(&args->addend);
        if (ADDEND_BY_COPY && warp < MATH_WARPS)
            barrier_init(shared_base() + pipeline->addend_barriers + 8 * (u32)warp, 1);
        ring_init(ring_start(&pipeline->x, SHARE == SHARE_X), X_LOADERS, TEAM_WARPS, warp, THREADS / 32);
        ring_init(ring_start(&pipeline->w, SHARE == SHARE_W), 1, TEAM_WARPS, warp, THREADS / 32);
        if (TEAMS > 1 && warp < TEAMS)
            barrier_init(shared_base() + pipeline->turn_barriers + 8 * (u32)warp, TEAM_WARPS);
        if (SPLIT_K > 1 && warp == X_LOADER_WARP)
            barrier_init(shared_base() + pipeline->split_barrier, TEAM_WARPS);
    }
    barrier_init_fence();
    sync_block();
    if (CLUSTER_BLOCKS > 1)
        sync_cluster();
}

/* Moves a team's cursors past a tile of the other team's. */
INLINE void skip_tile(operand_cursor *next)
{
    ring_skip_tile(&next->x);
    ring_skip_tile(&next->w);
}

/* Threads store their own elements. That starts sooner and takes any layout, but is slower in bulk. */
INLINE void store_directly(const conv_wgmma_args *args, warp_sums sums, tile_origin tile,
                           const tile_channels *channels, int team_warp)
{
    UNROLL
    for (int slab = 0; slab < SLABS; slab++) {
        const output_rows rows = place_rows(args, tile.row + first_row_of(team_warp, slab));
        UNROLL
        for (int piece = 0; piece < TILE_N / 8; piece++)
            store_quad(&args->epilogue, &sums[slab][4 * piece], rows, channels, piece);
    }
}

INLINE void compute_tiles(const conv_wgmma_args *args, int warp)
{
    const pipeline_args *pipeline = &args->pipeline;
    const int team = TEAMS > 1 && warp >= TEAM_WARPS, team_warp = warp - team * TEAM_WARPS;
    const int job_step = TEAMS * args->schedule.clusters;
    const u32 turns = shared_base() + pipeline->turn_barriers;
    u32 turn_parity = team == 0;

#if STORE_BUFFERS > 0
    tile_store store = start_stores(pipeline, warp);
#endif

    operand_cursor next = {ring_start(&pipeline->x, SHARE == SHARE_X),
                           ring_start(&pipeline->w, SHARE == SHARE_W), first_step(args)};
    if (team == 1)
        skip_tile(&next);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    for (int job = first_job(&args->schedule) + team * args->schedule.clusters;
         job < args->schedule.jobs.value; job += job_step) {
        const tile_origin tile = tile_of(&args->schedule, job);
        const tile_channels channels =
            fetch_tile_channels(&args->epilogue, tile.column, args->schedule.columns);
#if STORE_BUFFERS > 0
        request_addend(args, &store, tile, team_warp);
#endif
        stages_in_use used = {next.x, next.w, false};
        warp_sums sums;
        if (pipeline->filter_is_resident)
            next.w.parity = 0; /* the ring is one tile long, and was filled once */

        /* Teams take turns at the rings: a parity cannot tell a stage's next filling from the one after. */
        if (TEAMS > 1)
            barrier_wait(turns + 8 * (u32)team, turn_parity);
        multiply_tile(sums, args, &next, &used, team_warp);
        if (TEAMS > 1) {
            if (lane_index() == 0)
                barrier_arrive(turns + 8 * (u32)(1 - team));
            turn_parity ^= 1;
            skip_tile(&next);
        }
        finish_tile(sums, args, &used);

#if SPLIT_K > 1
        store_split_tile(args, sums, tile, &channels, team_warp);
        break;
#elif STORE_BUFFERS > 0
        store_tile(args, &store, sums, tile, &channels, team_warp);
#elif PIXEL_RUN > 0
        store_pixels(args, sums, tile, &channels, warp);
#else
        store_directly(args, sums, tile, &channels, team_warp);
#endif
    }
#if STORE_BUFFERS > 0
    finish_stores();
#endif
}

KERNEL(conv_wgmma, conv_wgmma_args, THREADS, BLOCKS)
{
    const int warp = warp_broadcast(thread_index() / 32, 0);

    set_up(&args, warp);
    if (warp >= MATH_WARPS) {
#if MATH_REGISTERS
        warpgroup_shrink_registers(LOADER_REGISTERS);
#endif
#if FILTER_FORM == FILTER_WINDOWS
        if (warp == X_LOADER_WARP && elect_one())
            load_gradients(&args);
        if (warp == W_LOADER_WARP && elect_one())
            load_windows(&args);
#if TURNS_WINDOWS
        if (warp >= FIRST_TURNING_WARP)
            turn_windows(&args, warp - FIRST_TURNING_WARP);
#endif
#elif LOADER == LOADER_GATHER
        if (warp != W_LOADER_WARP)
            gather_inputs(&args, warp == X_LOADER_WARP ? 0 : warp - W_LOADER_WARP);
        else if (elect_one())
            load_filters(&args);
#else
        if (warp == X_LOADER_WARP && elect_one())
            load_inputs(&args);
        if (warp == W_LOADER_WARP && elect_one())
            load_filters(&args);
#endif
    } else {
#if MATH_REGISTERS
        warpgroup_grow_registers(MATH_REGISTERS);
#endif
        compute_tiles(&args, warp);
    }
}
