/* Which configurations of the mma tier are legal, and what they need of a multiprocessor. */
#include "core/arithmetic.h"
#include "cuda/families/mma_tier.h"
#include "cuda/target.h"
#include "parts/mma_store.h"

enum { MOST_STAGES = 8, MOST_SPLITS = 1024, MOST_THREADS = 512, MOST_REGISTERS = 255 };
enum { PROCESSOR_REGISTERS = 65536, PROCESSOR_THREADS = 1024, SYSTEM_SHARED_BYTES = 1024 };

/* Beside the arrays: counters and addresses in the main loop, and a few runs in the epilogue. */
enum { LOOP_REGISTERS = 24, RUN_REGISTERS = 6, EPILOGUE_REGISTERS = 80 };
enum { SM100_LOOP_REGISTERS = 32 }; /* what the same loop takes more when it is compiled for 10.x */

/* The sums before the zero points are taken out must not saturate: 255 * 255 times this is below 2^31. */
enum { MOST_TERMS_WITH_ZERO_POINTS = 33025 };

static bool is_power_of_two_within(int value, int least, int most)
{
    return value >= least && value <= most && (value & (value - 1)) == 0;
}

static bool shape_is_legal(const wk_mma_product *product, const int32_t *knob)
{
    return is_power_of_two_within(knob[WK_WARP_M], 16, 64) &&
           is_power_of_two_within(knob[WK_WARP_N], 16, 64) &&
           is_power_of_two_within(knob[WK_TILE_M], knob[WK_WARP_M], 256) &&
           is_power_of_two_within(knob[WK_TILE_N], knob[WK_WARP_N], 256) &&
           is_power_of_two_within(knob[WK_TILE_K] * product->bits, 8 * 64, 8 * 128) &&
           knob[WK_MMA_STAGES] >= 2 &&
           knob[WK_MMA_STAGES] <= (wk_mma_has_async_copy(product) ? MOST_STAGES : 2) &&
           knob[WK_SPLIT_K] <= MOST_SPLITS && knob[WK_MMA_OVERLAP] <= (product->target >= 90);
}

/* Narrows a share until every thread has a piece. Gives its registers, or -1 if it cannot cover the tile. */
static int fit_share(const wk_mma_product *product, int rows, int tile_k, int threads, wk_mma_share *share)
{
    const int elements = rows * tile_k / threads;
    share->piece = (int)wk_min(share->piece, elements);
    share->run = (int)wk_min(share->run, share->piece);
    share->access = (int)wk_min(share->access, share->piece);
    if (share->piece * product->bits < 32 || threads * share->piece < 8 * tile_k)
        return -1;
    const int held = wk_mma_copies_directly(product, *share)
                         ? 0
                         : elements / share->access * ((share->access * product->bits + 31) / 32);
    return held + elements / share->piece * share->row_registers + share->piece / share->run * RUN_REGISTERS;
}

/* An estimate, on the high side: the compiler is held to the blocks that it allows. */
static int registers_of(const wk_mma_product *product, const int32_t *knob, int loaders, int slice_bytes)
{
    const int sums = knob[WK_WARP_M] * knob[WK_WARP_N] / 32, rows = (knob[WK_WARP_M] + knob[WK_WARP_N]) / 8;
    const int fragments = rows * slice_bytes / 16;
    const int loop = 2 * fragments + (product->widening - 1) * fragments + product->has_zero_points * rows +
                     loaders + LOOP_REGISTERS + (product->target / 10 == 10) * SM100_LOOP_REGISTERS;
    return sums + (int)wk_max(loop, EPILOGUE_REGISTERS);
}

static unsigned shared_bytes_of(const wk_mma_product *product, const int32_t *knob,
                                const wk_mma_layout *layout)
{
    const int stages = knob[WK_MMA_STAGES] * (knob[WK_TILE_M] + knob[WK_TILE_N]) * layout->row_bytes;
    const int line = knob[product->y_by_columns ? WK_WARP_M : WK_WARP_N];
    const int stores = layout->threads / 32 * STORE_SPACE_BYTES(line, knob[WK_WARP_M]);
    return (unsigned)wk_max(stages, stores);
}

int64_t wk_mma_least_splits(const wk_mma_product *product, int tile_k)
{
    if (!product->has_zero_points || product->terms <= MOST_TERMS_WITH_ZERO_POINTS)
        return 1;
    return wk_divide_up(wk_divide_up(product->terms, tile_k), MOST_TERMS_WITH_ZERO_POINTS / tile_k);
}

static bool count_blocks(const wk_mma_product *product, const int32_t *knob, wk_mma_layout *layout)
{
    const int64_t down = wk_divide_up(product->rows, knob[WK_TILE_M]);
    const int64_t across =
        wk_divide_up(product->columns, knob[WK_TILE_N]) * product->count * knob[WK_SPLIT_K];
    if (down > INT32_MAX / across)
        return false;
    layout->blocks = down * across;
    layout->steps = (int)wk_divide_up(product->terms, knob[WK_TILE_K]);
    return knob[WK_SPLIT_K] >= wk_mma_least_splits(product, knob[WK_TILE_K]);
}

bool wk_mma_lay_out(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                    wk_mma_layout *layout)
{
    if (!shape_is_legal(product, knob))
        return false;
    *layout = (wk_mma_layout){
        .a = product->a,
        .b = product->b,
        .threads = 32 * (knob[WK_TILE_M] / knob[WK_WARP_M]) * (knob[WK_TILE_N] / knob[WK_WARP_N]),
        .row_bytes = knob[WK_TILE_K] * product->bits / 8,
        .slice_bytes = product->target >= 80 ? 32 : 16,
    };
    const int a = fit_share(product, knob[WK_TILE_M], knob[WK_TILE_K], layout->threads, &layout->a);
    const int b = fit_share(product, knob[WK_TILE_N], knob[WK_TILE_K], layout->threads, &layout->b);
    const int registers = registers_of(product, knob, a + b, layout->slice_bytes);
    if (a < 0 || b < 0 || layout->threads > MOST_THREADS || registers > MOST_REGISTERS)
        return false;

    layout->shared_bytes = shared_bytes_of(product, knob, layout);
    const int64_t system = product->target >= 80 ? SYSTEM_SHARED_BYTES : 0;
    const int64_t by_shared =
        (wk_target_shared_bytes(product->target, device) + system) / (layout->shared_bytes + system);
    const int64_t threads = wk_min(PROCESSOR_THREADS, PROCESSOR_REGISTERS / wk_round_up(registers, 8));
    layout->blocks_per_processor = (int)wk_min(wk_min(by_shared, 8), threads / 128 * 128 / layout->threads);
    return layout->blocks_per_processor > 0 && count_blocks(product, knob, layout);
}
