/* Which configurations of the mma tier are legal, and what they need of a multiprocessor. */
#include "core/arithmetic.h"
#include "cuda/families/mma_tier.h"
#include "cuda/target.h"
#include "parts/mma_store_staged.h"

const char *const wk_mma_store_words[] = {"direct", "staged", NULL};

enum { MOST_STAGES = 8, MOST_SPLITS = 1024, MOST_THREADS = 512, MOST_BLOCKS = 8, MOST_REGISTERS = 255 };
enum { PROCESSOR_REGISTERS = 65536, PROCESSOR_THREADS = 1024, SYSTEM_SHARED_BYTES = 1024 };

/* Elements: the most that the staged store takes, and that a lane can hold several values of each for. */
enum { SHORT_RUN = 8 };

/* Beside the arrays: counters and addresses in the main loop and in each kind of store. */
enum { LOOP_REGISTERS = 22, PERSISTENT_REGISTERS = 8, DIRECT_REGISTERS = 24, STAGED_REGISTERS = 80 };
enum { RUN_REGISTERS = 4, TAP_REGISTERS = 5, DIVISION_REGISTERS = 6 };
enum { STAGED_LOOP_REGISTERS = 6, BLACKWELL_REGISTERS = 14 }; /* what the same loop then takes more */
enum { LEAST_REGISTERS = 80 };

/* The sums before the zero points are taken out must not saturate: 255 * 255 times this is below 2^31. */
enum { MOST_TERMS_WITH_ZERO_POINTS = 33025 };

const char *wk_mma_type_limit(const wk_problem *problem)
{
    const wk_dtype dtype = problem->operand[WK_X].dtype;
    if (problem->compute_capability < 75)
        return "needs compute capability 7.5 or later";
    if (dtype == WK_F32 && problem->math != WK_MATH_TF32)
        return "takes f32 only with WK_MATH_TF32";
    if ((dtype == WK_F32 || dtype == WK_BF16) && problem->compute_capability < 80)
        return "needs compute capability 8.0 or later for bf16 and tf32";
    return NULL;
}

static bool is_power_of_two_within(int value, int least, int most)
{
    return value >= least && value <= most && (value & (value - 1)) == 0;
}

static bool shape_is_legal(const wk_mma_product *product, const int32_t *knob)
{
    const int warp_m = knob[WK_WARP_M];
    return (is_power_of_two_within(warp_m, 16, 64) || warp_m == 48) && knob[WK_TILE_M] % warp_m == 0 &&
           is_power_of_two_within(knob[WK_WARP_N], 16, 64) &&
           is_power_of_two_within(knob[WK_TILE_M] / warp_m, 1, 256 / warp_m) &&
           is_power_of_two_within(knob[WK_TILE_N], knob[WK_WARP_N], 256) &&
           is_power_of_two_within(knob[WK_TILE_K] * product->bits, 8 * 64, 8 * 128) &&
           knob[WK_MMA_STAGES] >= 2 &&
           knob[WK_MMA_STAGES] <= (wk_mma_has_async_copy(product) ? MOST_STAGES : 2) &&
           knob[WK_SPLIT_K] <= MOST_SPLITS && knob[WK_MMA_OVERLAP] <= (product->target >= 90);
}

/* Split sums always go straight to the workspace. */
static bool store_is_legal(const wk_mma_product *product, const int32_t *knob)
{
    if (product->is_transposed)
        return knob[WK_MMA_STORE] == WK_MMA_DIRECT && knob[WK_MMA_PERSISTENT] <= 1;
    if (knob[WK_MMA_STORE] == WK_MMA_DIRECT)
        return knob[WK_MMA_PERSISTENT] <= 1 &&
               (knob[WK_SPLIT_K] > 1 ||
                (product->y_is_matrix && !product->y_by_columns && product->y_access > 1));
    return knob[WK_SPLIT_K] == 1 && !knob[WK_MMA_PERSISTENT] &&
           !(product->y_by_columns && knob[WK_WARP_M] == 48);
}

static int y_access_of(const wk_mma_product *product, const int32_t *knob)
{
    if (knob[WK_SPLIT_K] > 1)
        return 2;
    const bool is_staged = knob[WK_MMA_STORE] == WK_MMA_STAGED;
    const int64_t run = is_staged ? product->y_access : wk_min(product->y_access, knob[WK_WARP_N] / 4);
    return (int)(is_staged || product->channel_values > 1 ? wk_min(run, SHORT_RUN) : run);
}

/* Narrows a share until every thread has a piece. False if it cannot cover the tile. */
static bool fit_share(const wk_mma_product *product, int rows, int tile_k, int threads, wk_mma_share *share)
{
    const int elements = rows * tile_k / threads;
    share->piece = (int)wk_min(share->piece, elements & -elements);
    share->run = (int)wk_min(share->run, share->piece);
    share->access = (int)wk_min(share->access, share->piece);
    share->passes = elements / (int)wk_max(share->piece, 1);
    if (product->is_transposed) { /* as LINE_THREADS in parts/mma_transposed.cuh */
        const int64_t bits = (int64_t)rows * product->bits | 1024;
        share->lines =
            (int)wk_max((bits & -bits) / product->bits * tile_k / wk_max(share->piece, 1) / threads, 1);
    }
    return elements * threads == rows * tile_k && share->piece * product->bits >= 32 &&
           threads * share->piece >= 8 * tile_k;
}

/* What a loader keeps from step to step. */
static int kept_registers(wk_mma_share share)
{
    if (share.lines > 0)
        return share.passes / share.lines * (share.has_taps ? TAP_REGISTERS : 1) +
               share.has_taps * RUN_REGISTERS;
    return share.passes * share.row_registers + share.has_taps * share.piece / share.run * RUN_REGISTERS;
}

/* What it needs within a step: the loads that wait there, and an address for each of a piece's accesses. */
static int loading_registers(const wk_mma_product *product, wk_mma_share share)
{
    const int accesses = share.piece / share.access, words = (share.access * product->bits + 31) / 32;
    const int narrow_rows =
        share.access * product->bits < 128 ? share.passes * (share.row_registers ? 2 : 1) : 0;
    const int held = accesses * (share.passes * words + 2) + accesses * share.passes / 2;
    return narrow_rows + share.has_taps * DIVISION_REGISTERS +
           (wk_mma_copies_directly(product, share) ? 0 : held);
}

static int store_registers(const wk_mma_product *product, const int32_t *knob, const wk_mma_layout *layout)
{
    if (knob[WK_MMA_STORE] == WK_MMA_STAGED)
        return STAGED_REGISTERS;
    const int run_words = (layout->y_access * product->y_bits + 31) / 32;
    return DIRECT_REGISTERS + (product->channel_values + 1) * layout->y_access +
           (product->has_addend * run_words + 2 + product->has_zero_points) * knob[WK_WARP_M] / 8;
}

/* An estimate, on the high side: the compiler is held to the blocks that it allows. */
static int registers_of(const wk_mma_product *product, const int32_t *knob, const wk_mma_layout *layout)
{
    const int sums = knob[WK_WARP_M] * knob[WK_WARP_N] / 32, rows = (knob[WK_WARP_M] + knob[WK_WARP_N]) / 8;
    const int fragments = rows * layout->slice_bytes / 16;
    const int kept = kept_registers(layout->a) + kept_registers(layout->b) +
                     knob[WK_MMA_PERSISTENT] * PERSISTENT_REGISTERS;
    const int converted = product->widening > 1 ? fragments : product->bits == 32 ? fragments / 4 : 0;
    const int places = product->is_transposed ? rows * product->bits / 32 : 0; /* of fragments in a stage */
    const int loop = 2 * fragments + places + converted + product->has_zero_points * rows + kept +
                     loading_registers(product, layout->a) + loading_registers(product, layout->b) +
                     LOOP_REGISTERS + (knob[WK_MMA_STORE] == WK_MMA_STAGED) * STAGED_LOOP_REGISTERS;
    const int store = store_registers(product, knob, layout) + knob[WK_MMA_PERSISTENT] * kept;
    return (int)wk_max(LEAST_REGISTERS,
                       sums + wk_max(loop, store) + (product->target >= 100 ? BLACKWELL_REGISTERS : 0));
}

static unsigned shared_bytes_of(const wk_mma_product *product, const int32_t *knob,
                                const wk_mma_layout *layout)
{
    const int stages = knob[WK_MMA_STAGES] * (knob[WK_TILE_M] + knob[WK_TILE_N]) * layout->row_bytes;
    const int line = knob[product->y_by_columns ? WK_WARP_M : WK_WARP_N];
    const int stores = layout->threads / 32 * STORE_SPACE_BYTES(line, knob[WK_WARP_M]);
    return (unsigned)wk_max(stages, knob[WK_MMA_STORE] == WK_MMA_STAGED ? stores : 0);
}

int64_t wk_mma_least_splits(const wk_mma_product *product, int tile_k)
{
    if (!product->has_zero_points || product->terms <= MOST_TERMS_WITH_ZERO_POINTS)
        return 1;
    return wk_divide_up(wk_divide_up(product->terms, tile_k), MOST_TERMS_WITH_ZERO_POINTS / tile_k);
}

static bool count_jobs(const wk_mma_product *product, const int32_t *knob, wk_mma_layout *layout)
{
    const int64_t down = wk_divide_up(product->rows, knob[WK_TILE_M]);
    const int64_t across =
        wk_divide_up(product->columns, knob[WK_TILE_N]) * product->count * knob[WK_SPLIT_K];
    if (down > INT32_MAX / across)
        return false;
    layout->jobs = down * across;
    layout->steps = (int)wk_divide_up(product->terms, knob[WK_TILE_K]);
    return knob[WK_SPLIT_K] >= wk_mma_least_splits(product, knob[WK_TILE_K]);
}

/* The smallest block is never refused for its registers, so that every problem has one. */
static int64_t blocks_by_registers(const wk_mma_product *product, const int32_t *knob,
                                   const wk_mma_layout *layout)
{
    const bool is_smallest = knob[WK_TILE_M] <= 32 && knob[WK_TILE_N] <= 32 && layout->threads == 128 &&
                             layout->row_bytes == 64 && !knob[WK_MMA_PERSISTENT];
    const int registers = registers_of(product, knob, layout);
    if (registers > MOST_REGISTERS && !is_smallest)
        return 0;
    const int64_t threads =
        wk_min(PROCESSOR_THREADS, PROCESSOR_REGISTERS / wk_round_up(wk_min(registers, MOST_REGISTERS), 8));
    return threads / 128 * 128 / wk_max(layout->threads, 32);
}

/* False if no block fits a multiprocessor. */
static bool place_blocks(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                         wk_mma_layout *layout)
{
    const int64_t system = product->target >= 80 ? SYSTEM_SHARED_BYTES : 0;
    const int64_t shared = wk_target_shared_bytes(product->target, device) + system;
    layout->shared_bytes = shared_bytes_of(product, knob, layout);
    const int64_t fitting = wk_min(wk_min(shared / wk_max(layout->shared_bytes + system, 1), MOST_BLOCKS),
                                   blocks_by_registers(product, knob, layout));
    layout->blocks_per_processor = (int)fitting;
    layout->blocks =
        knob[WK_MMA_PERSISTENT] ? wk_min(layout->jobs, fitting * device->processors) : layout->jobs;

    /* Blocks that start early go wherever there is room, so room for more than a fair share is taken away. */
    const int64_t fair = wk_divide_up(layout->jobs, device->processors);
    if (knob[WK_MMA_OVERLAP] && fair < fitting)
        layout->shared_bytes = (unsigned)wk_max(layout->shared_bytes, shared / (fair + 1));
    return fitting > 0;
}

bool wk_mma_lay_out(const wk_mma_product *product, const wk_device_info *device, const int32_t *knob,
                    wk_mma_layout *layout)
{
    if (!shape_is_legal(product, knob) || !store_is_legal(product, knob))
        return false;
    *layout = (wk_mma_layout){
        .a = product->a,
        .b = product->b,
        .y_access = y_access_of(product, knob),
        .threads = 32 * (knob[WK_TILE_M] / knob[WK_WARP_M]) * (knob[WK_TILE_N] / knob[WK_WARP_N]),
        .row_bytes = knob[WK_TILE_K] * product->bits / 8,
        .slice_bytes = product->target >= 80 ? 32 : 16,
    };
    if (!fit_share(product, knob[WK_TILE_M], knob[WK_TILE_K], layout->threads, &layout->a) ||
        !fit_share(product, knob[WK_TILE_N], knob[WK_TILE_K], layout->threads, &layout->b))
        return false;
    return layout->threads <= MOST_THREADS && count_jobs(product, knob, layout) &&
           place_blocks(product, device, knob, layout);
}

void wk_mma_add_defines(const int32_t *knob, const wk_mma_layout *layout, wk_kernel_spec *spec)
{
    wk_add_defines(spec, (wk_define[]){
                             {"TILE_M", knob[WK_TILE_M]},
                             {"TILE_N", knob[WK_TILE_N]},
                             {"TILE_K", knob[WK_TILE_K]},
                             {"WARP_M", knob[WK_WARP_M]},
                             {"WARP_N", knob[WK_WARP_N]},
                             {"STAGES", knob[WK_MMA_STAGES]},
                             {"BLOCKS", layout->blocks_per_processor},
                             {"PERSISTENT", knob[WK_MMA_PERSISTENT]},
                             {"X_PIECE", layout->a.piece},
                             {"X_ACCESS", layout->a.access},
                             {"X_IS_MATRIX", !layout->a.has_taps},
                             {"W_PIECE", layout->b.piece},
                             {"W_ACCESS", layout->b.access},
                             {"W_IS_MATRIX", !layout->b.has_taps},
                             {0},
                         });
}
