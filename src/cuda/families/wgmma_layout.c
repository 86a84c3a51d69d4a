/* Fits a configuration of the wgmma main loop onto the GPU: registers, grid and shared memory. */
#include "core/arithmetic.h"
#include "cuda/divisor.h"
#include "cuda/families/wgmma_tier.h"

#include <math.h>

enum {
    MAX_TILE = 256,       /* the instruction's widest N, and the copy engine's longest box */
    COPY_ALIGNMENT = 128, /* of a box in shared memory */
    MAX_CLUSTER_BLOCKS = 8,
    MAX_STAGES = 40,
    ENOUGH_STAGE_BYTES = 8192, /* rings of larger stages gain nothing beyond... */
    ENOUGH_STAGES = 16,        /* ...this many */
    SWIZZLE_PERIOD = 1024,
    RESERVED_SHARED_BYTES = 1024, /* the driver's, for each block */
    SCHEDULER_REGISTERS = 512,    /* for each lane, in each quarter of a multiprocessor */
    MAX_REGISTERS = 248,
    MIN_REGISTERS = 24,
    GATHER_REGISTERS = 56,
    TURNING_REGISTERS = 72,
};

static bool is_between(int value, int least, int most)
{
    return value >= least && value <= most;
}

int64_t wk_wgmma_rows(const wk_wgmma_product *product, const int32_t *knob)
{
    const int64_t job_rows = (int64_t)knob[WK_TILE_M] * (knob[WK_SHARE] == SHARE_W ? 2 : 1);
    if (product->filter_images > 0)
        return product->filter_images * wk_round_up(product->rows / product->filter_images, job_rows);
    return wk_wgmma_pads_images(product, knob[WK_LOADER]) ? (int64_t)product->slabs * SLAB_ROWS
                                                          : product->rows;
}

wk_wgmma_product wk_wgmma_slice_product(const wk_wgmma_product *product)
{
    wk_wgmma_product slice = *product;
    slice.y_bits = 32;
    slice.has_addend = false;
    slice.y_reach = slice.addend_reach = WK_REACH_NONE;
    slice.line_run = slice.image_run = slice.channel_vectors = 0;
    slice.channel_run = product->columns % 4 == 0 ? 4 : 2;
    return slice;
}

static bool split_is_legal(const wk_wgmma_product *product, const int32_t *knob)
{
    const int splits = knob[WK_SPLIT_K];
    if (product->must_meet_in_memory && !wk_wgmma_meets_in_memory(knob))
        return false;
    if (splits == 1)
        return product->must_meet_in_memory || !wk_wgmma_meets_in_memory(knob);
    if (knob[WK_TEAMS] > 1 || knob[WK_RESIDENT] || knob[WK_LOADER] == LOADER_PATCH)
        return false;
    return wk_wgmma_meets_in_memory(knob)
               ? splits > 1
               : is_between(splits, 2, MAX_CLUSTER_BLOCKS) && knob[WK_SHARE] == SHARE_NONE &&
                     knob[WK_STORE] == WK_STORE_DIRECT;
}

static bool store_is_legal(const wk_wgmma_product *product, const int32_t *knob)
{
    if (knob[WK_STORE] == WK_STORE_PIXELS)
        return product->line_run > 0;
    if (knob[WK_STORE] == WK_STORE_ROWS)
        return product->channel_run > 0;
    return knob[WK_STORE] == WK_STORE_DIRECT || wk_wgmma_reaches(product, knob[WK_LOADER], product->y_reach);
}

static bool knobs_are_legal(const wk_wgmma_product *product, const int32_t *knob)
{
    const int row_bytes = knob[WK_TILE_K] * product->w_bits / 8;
    const bool ranges = is_between(knob[WK_GROUPS], 1, 4) && is_between(knob[WK_TEAMS], 1, 2) &&
                        knob[WK_GROUPS] * knob[WK_TEAMS] <= 4 && is_between(knob[WK_BLOCKS], 1, 2) &&
                        knob[WK_RESIDENT] <= 1 && knob[WK_OVERLAP] <= 1;
    if (!ranges || !(product->loaders >> knob[WK_LOADER] & 1))
        return false;
    if (knob[WK_TILE_M] > MAX_TILE || knob[WK_TILE_M] % (SLAB_ROWS * knob[WK_GROUPS]) != 0 ||
        knob[WK_TILE_N] > MAX_TILE || knob[WK_TILE_N] % 32 != 0 ||
        (row_bytes != 32 && row_bytes != 64 && row_bytes != 128))
        return false;
    if (knob[WK_LOADER] == LOADER_PATCH && knob[WK_SHARE] == SHARE_X)
        return false;
    if (knob[WK_LOADER] == LOADER_GATHER && (knob[WK_SHARE] == SHARE_X || row_bytes != GATHER_ROW_BYTES))
        return false;
    if (product->turns_windows && (row_bytes != WK_STRIP_BYTES || knob[WK_RESIDENT]))
        return false;
    /* Neither a step nor the tiles that share x may reach into the next group. */
    const int width = knob[WK_TILE_N] * (knob[WK_SHARE] == SHARE_X ? 2 : 1);
    if (product->groups > 1 &&
        (product->columns / product->groups % width != 0 || product->channels % knob[WK_TILE_K] != 0))
        return false;
    if (knob[WK_RESIDENT] && (knob[WK_SHARE] == SHARE_W || product->filter_images > 0))
        return false;
    return split_is_legal(product, knob) && store_is_legal(product, knob);
}

static int registers_at_launch(int warps)
{
    const int most = SCHEDULER_REGISTERS / ((warps + 3) / 4) / 8 * 8;
    return most < MAX_REGISTERS ? most : MAX_REGISTERS;
}

static bool fit_registers(const wk_wgmma_product *product, const int32_t *knob, wk_wgmma_layout *layout)
{
    /* Beside the sums: addresses and cursors, and the larger of the loop's and the epilogue's values. */
    const int groups = knob[WK_GROUPS] * knob[WK_TEAMS],
              slabs = knob[WK_TILE_M] / SLAB_ROWS / knob[WK_GROUPS];
    const int loop = product->promotes                   ? knob[WK_TILE_N] / 2
                     : product->x_bits < product->w_bits ? 8 + 24 * slabs
                     : product->turns_windows            ? 8 + 16 * slabs
                                                         : 0;
    const int epilogue = 16 + (product->has_addend ? 8 + 8 * !layout->addend_by_copy : 0) +
                         (knob[WK_STORE] == WK_STORE_PIXELS ? 2 * slabs * (1 + product->has_addend) : 0) +
                         (knob[WK_STORE] == WK_STORE_ROWS ? 8 : 0);
    const int channels = product->channel_vectors * 2 * (int)wk_divide_up(knob[WK_TILE_N], 64);
    const int needed = slabs * knob[WK_TILE_N] / 2 + 24 + channels + (loop > epilogue ? loop : epilogue);

    /* The estimate is rough, so a large tile that only just fits takes the loaders' registers too. */
    const int margin = slabs * knob[WK_TILE_N] > 128 ? 8 : 0;
    const bool gathers = knob[WK_LOADER] == LOADER_GATHER;
    const int warps = 4 * groups + 1 + (gathers ? GATHER_WARPS : 1) + product->turns_windows * TURNING_WARPS;
    layout->threads = 32 * warps;
    if (needed + margin <= registers_at_launch(warps * knob[WK_BLOCKS]))
        return true;
    layout->threads = 128 * (groups + 1);
    layout->launch_registers = registers_at_launch(4 * (groups + 1) * knob[WK_BLOCKS]);
    const int pool = layout->launch_registers * (groups + 1);
    const int for_loaders = gathers                  ? GATHER_REGISTERS
                            : product->turns_windows ? TURNING_REGISTERS
                                                     : MIN_REGISTERS;
    layout->math_registers = (int)wk_min((pool - for_loaders) / groups, MAX_REGISTERS) / 8 * 8;
    layout->loader_registers = (int)wk_min(pool - groups * layout->math_registers, layout->launch_registers);
    /* The compiler wants each single instruction to fit the registers that the block starts with. */
    return needed <= layout->math_registers && knob[WK_TILE_N] / 2 + 32 <= layout->launch_registers;
}

/* The copy engine is slower at zeros beyond a tensor than at data. So where one tile has all the rows, a load
 * ends with them. The rest of the stage holds anything, and makes sums that are never stored. */
static int loaded_rows(const wk_wgmma_product *product, const int32_t *knob)
{
    const bool may_end =
        (knob[WK_LOADER] == LOADER_MATRIX || knob[WK_LOADER] == LOADER_IM2COL) && knob[WK_SHARE] != SHARE_X;
    return (int)wk_min(may_end ? product->rows / wk_max(product->filter_images, 1) : INT32_MAX,
                       knob[WK_TILE_M]);
}

static bool fit_loads(const wk_wgmma_product *product, const int32_t *knob, wk_wgmma_layout *layout)
{
    const bool patches = knob[WK_LOADER] == LOADER_PATCH;
    const int slabs = knob[WK_TILE_M] / SLAB_ROWS,
              slab_rows = patches ? product->patch_width * product->patch_height : SLAB_ROWS;
    const int slab_bytes = slab_rows * (knob[WK_TILE_K] * product->x_bits / 8);
    layout->steps_per_load = patches ? product->patch_taps : 1;
    layout->loads =
        product->taps / layout->steps_per_load * (int)wk_divide_up(product->channels, knob[WK_TILE_K]);
    layout->x_slab_bytes = (int)wk_round_up(slab_bytes, COPY_ALIGNMENT);

    ring_args *x = &layout->pipeline.x, *w = &layout->pipeline.w;
    layout->x_box_rows = loaded_rows(product, knob) / (knob[WK_SHARE] == SHARE_X ? 2 : 1);
    x->load_bytes = (unsigned)((int64_t)slab_bytes * loaded_rows(product, knob) / SLAB_ROWS);
    x->stage_bytes = (unsigned)wk_round_up((int64_t)slabs * layout->x_slab_bytes, SWIZZLE_PERIOD);
    w->stage_bytes = w->load_bytes = (unsigned)(knob[WK_TILE_N] * knob[WK_TILE_K] * product->w_bits / 8);
    return layout->loads >= knob[WK_SPLIT_K];
}

/* While the filters fit into L2 beside the rest, x should pass only once. Beyond that, the tiles at work had
 * best make a square. */
static int64_t panel_width(const wk_wgmma_product *product, const wk_device_info *device, const int32_t *knob,
                           const wk_wgmma_layout *layout)
{
    const double filter_bytes =
        (double)product->columns * product->taps * product->channels * product->w_bits / 8;
    const double width = knob[WK_TILE_N] * (knob[WK_SHARE] == SHARE_X ? 2 : 1);
    if (knob[WK_RESIDENT] || product->groups > 1 || filter_bytes < (double)device->cache_bytes / 4)
        return layout->jobs_across;
    const double side =
        sqrt((double)layout->clusters * layout->cluster_blocks * knob[WK_TILE_M] * knob[WK_TILE_N]);
    return wk_divide_up(layout->jobs_across, (int64_t)ceil(layout->jobs_across * width / side));
}

static bool fit_grid(const wk_wgmma_product *product, const wk_device_info *device, const int32_t *knob,
                     wk_wgmma_layout *layout)
{
    const int64_t rows = wk_wgmma_rows(product, knob);
    const int64_t down = wk_divide_up(rows, (int64_t)knob[WK_TILE_M] * (knob[WK_SHARE] == SHARE_W ? 2 : 1));
    const int64_t across =
        wk_divide_up(product->columns, (int64_t)knob[WK_TILE_N] * (knob[WK_SHARE] == SHARE_X ? 2 : 1));
    layout->slices_in_memory = wk_wgmma_meets_in_memory(knob) ? knob[WK_SPLIT_K] : 1;
    layout->cluster_blocks = knob[WK_SHARE] == SHARE_NONE ? knob[WK_SPLIT_K] / layout->slices_in_memory : 2;
    int64_t clusters = down * across;
    if (rows > WK_WGMMA_MAX_INDEX ||
        clusters * layout->cluster_blocks > INT32_MAX / 2 / layout->slices_in_memory)
        return false;
    if (knob[WK_SPLIT_K] == 1)
        clusters = wk_min(clusters, wk_max(device->processors * knob[WK_BLOCKS] / layout->cluster_blocks, 1));
    /* A block that keeps its filter must meet the same columns in each of its jobs. */
    if (knob[WK_RESIDENT])
        clusters = clusters / across * across;
    layout->jobs = (int)(down * across);
    layout->jobs_across = (int)across;
    layout->clusters = (int)clusters;
    layout->panel_width = (int)panel_width(product, device, knob, layout);
    return clusters > 0;
}

static void fit_stores(const wk_wgmma_product *product, const int32_t *knob, wk_wgmma_layout *layout)
{
    const int row_bytes = knob[WK_TILE_N] * product->y_bits / 8;
    if (knob[WK_STORE] == WK_STORE_PIXELS)
        layout->pixel_run =
            (int)wk_min(knob[WK_LOADER] == LOADER_PATCH ? product->line_run : product->image_run, 4);
    if (knob[WK_STORE] == WK_STORE_DIRECT || knob[WK_STORE] == WK_STORE_PIXELS)
        return;
    layout->store_bytes = (int)wk_min(row_bytes & -row_bytes, 128);
    layout->store_boxes = knob[WK_TILE_M] / SLAB_ROWS / knob[WK_GROUPS] * (row_bytes / layout->store_bytes);
    if (knob[WK_STORE] == WK_STORE_ROWS) {
        layout->store_run = product->channel_run * product->y_bits / 8;
        layout->store_buffers = 1;
        return;
    }
    layout->store_buffers = (int)wk_min(layout->store_boxes, knob[WK_STORE] == WK_STORE_BOXES ? 2 : 8);
    layout->addend_by_copy = wk_wgmma_reaches(product, knob[WK_LOADER], product->addend_reach) &&
                             layout->store_buffers == layout->store_boxes;
}

static int64_t staging_bytes(const int32_t *knob, const wk_wgmma_layout *layout)
{
    const int slabs = knob[WK_TILE_M] / SLAB_ROWS / knob[WK_GROUPS];
    const int64_t groups = (int64_t)knob[WK_GROUPS] * knob[WK_TEAMS];
    if (knob[WK_SPLIT_K] > layout->slices_in_memory)
        return wk_round_up((int64_t)knob[WK_TILE_M] / 16 * (knob[WK_TILE_N] / 8), knob[WK_SPLIT_K]) *
               SPLIT_PIECE_BYTES;
    if (knob[WK_STORE] == WK_STORE_PIXELS)
        return groups * TURNED_COLUMNS_OF(slabs) * TURNED_PITCH_OF(slabs);
    return groups * layout->store_buffers * SLAB_ROWS * layout->store_bytes;
}

/* Shares `room` between the rings. Neither gets more stages than the block will ever fill. */
static bool fit_stages(const int32_t *knob, int64_t room, wk_wgmma_layout *layout)
{
    ring_args *x = &layout->pipeline.x, *w = &layout->pipeline.w;
    const int64_t x_bytes = x->stage_bytes + RING_BARRIER_BYTES,
                  w_bytes = w->stage_bytes + RING_BARRIER_BYTES;
    const int64_t loads =
        wk_divide_up(layout->jobs, layout->clusters) * wk_divide_up(layout->loads, knob[WK_SPLIT_K]);
    const int64_t steps = layout->steps_per_load, filter_stages = layout->loads * steps;

    /* A stage is released one step late, so a ring that is refilled needs two. Gatherers also hand one over
     * late. */
    const int64_t fewest = wk_min(loads, knob[WK_LOADER] == LOADER_GATHER ? GATHER_STAGES : 2);
    int64_t x_stages = knob[WK_STAGES];
    if (x_stages == WK_UNPINNED) {
        /* A stage of patches lasts for many steps, so the filter's ring needs only a few to keep up. */
        const int64_t w_each = wk_min(steps, 4);
        x_stages = knob[WK_RESIDENT] ? (room - filter_stages * w_bytes) / x_bytes
                                     : room / (x_bytes + w_each * w_bytes);
        x_stages = wk_min(wk_max(x_stages, 2),
                          wk_min(loads, x_bytes + w_bytes > ENOUGH_STAGE_BYTES ? ENOUGH_STAGES : MAX_STAGES));
    }
    const int64_t w_room = (room - x_stages * x_bytes) / w_bytes;
    const int64_t w_stages =
        knob[WK_RESIDENT] ? filter_stages : wk_min(wk_min(w_room, x_stages * steps), MAX_STAGES);
    x->stages = (unsigned)x_stages;
    w->stages = (unsigned)w_stages;
    return x_stages >= fewest && x_stages <= MAX_STAGES && w_stages <= w_room &&
           (knob[WK_RESIDENT] || w_stages >= wk_min(loads * steps, 2));
}

static void measure_tile(ring_args *ring, int stages)
{
    ring->tile_laps = (unsigned)stages / ring->stages;
    ring->tile_stages = (unsigned)stages % ring->stages;
}

static unsigned take(unsigned *used, int64_t bytes)
{
    *used += (unsigned)bytes;
    return *used - (unsigned)bytes;
}

static bool fit_shared_memory(const wk_device_info *device, const int32_t *knob, wk_wgmma_layout *layout)
{
    pipeline_args *pipeline = &layout->pipeline;
    const int64_t budget =
        wk_min(device->shared_bytes_per_block,
               device->shared_bytes_per_processor / knob[WK_BLOCKS] - RESERVED_SHARED_BYTES);
    const int64_t staging = staging_bytes(knob, layout), turn_bytes = 16, split_bytes = 8;
    const int64_t addend_bytes = layout->addend_by_copy ? layout->threads / 32 * 8 : 0;
    if (!fit_stages(knob, budget - staging - turn_bytes - split_bytes - addend_bytes, layout))
        return false;

    /* In order of falling alignment. */
    unsigned *used = &layout->shared_bytes;
    pipeline->x.first_stage = take(used, (int64_t)pipeline->x.stages * pipeline->x.stage_bytes);
    pipeline->w.first_stage = take(used, (int64_t)pipeline->w.stages * pipeline->w.stage_bytes);
    pipeline->output_staging = take(used, staging);

    pipeline->x.first_barrier = take(used, (int64_t)pipeline->x.stages * RING_BARRIER_BYTES);
    pipeline->w.first_barrier = take(used, (int64_t)pipeline->w.stages * RING_BARRIER_BYTES);
    pipeline->turn_barriers = take(used, turn_bytes);
    pipeline->split_barrier = take(used, split_bytes);
    pipeline->addend_barriers = take(used, addend_bytes);
    measure_tile(&pipeline->x, layout->loads);
    measure_tile(&pipeline->w, layout->loads * layout->steps_per_load);
    pipeline->filter_is_resident = knob[WK_RESIDENT];

    /* Where a third block fits, a launch that overlaps the one before it starts on whichever multiprocessors
     * have room, and some end up with three persistent blocks while others have one. */
    if (knob[WK_SPLIT_K] == layout->slices_in_memory &&
        layout->clusters * layout->cluster_blocks * layout->slices_in_memory > device->processors)
        *used = (unsigned)wk_max(*used, device->shared_bytes_per_processor / (knob[WK_BLOCKS] + 1));
    return true;
}

bool wk_wgmma_lay_out(const wk_wgmma_product *product, const wk_device_info *device, const int32_t *knob,
                      wk_wgmma_layout *layout)
{
    *layout = (wk_wgmma_layout){0};
    if (!knobs_are_legal(product, knob))
        return false;
    fit_stores(product, knob, layout);
    return fit_registers(product, knob, layout) && fit_loads(product, knob, layout) &&
           fit_grid(product, device, knob, layout) && fit_shared_memory(device, knob, layout) &&
           (!product->turns_windows || layout->pipeline.x.stages == layout->pipeline.w.stages);
}

schedule_args wk_wgmma_schedule(const wk_wgmma_product *product, const int32_t *knob,
                                const wk_wgmma_layout *layout)
{
    const int last_panel = (layout->jobs_across - 1) / layout->panel_width;
    return (schedule_args){
        .rows = (int)wk_wgmma_rows(product, knob),
        .columns = product->columns,
        .clusters = layout->clusters,
        .last_panel = last_panel,
        .jobs = wk_divisor(layout->jobs),
        .panel_jobs = wk_divisor((int64_t)layout->jobs / layout->jobs_across * layout->panel_width),
        .jobs_across = wk_divisor(layout->panel_width),
        .last_jobs_across = wk_divisor(layout->jobs_across - last_panel * layout->panel_width),
        .slice_loads = layout->loads / knob[WK_SPLIT_K],
        .longer_slices = layout->loads % knob[WK_SPLIT_K],
        .slice_elements = (int64_t)product->rows * product->columns,
    };
}
