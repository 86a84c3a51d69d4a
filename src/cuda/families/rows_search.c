/* The configurations of kernels/rows.cu, and a model of their time. Its constants come from Hopper's
 * published rates and from counts of instructions: none is fitted to a measurement. */
#include "rows.h"

#include "core/arithmetic.h"
#include "cuda/families/rows_tier.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_THREADS = 128, MOST_THREADS = 512, SECTOR_BYTES = 32, LINE_BYTES = 128 };
enum { NOMINAL_ELEMENTS = 1 << 23, NOMINAL_PROCESSORS = 128 };

/* Rates are of one multiprocessor in a microsecond. */
static const double memory_bytes = 30e3, thread_instructions = 128 * 1500, blocks_started = 16;
static const double stalled_warps = 8; /* with so many, half the chances to issue are lost */
static const double launch_microseconds = 1.5, load_microseconds = 0.9, barrier_microseconds = 0.15,
                    cluster_microseconds = 0.5;

typedef struct {
    wk_rows_shape shape;
    const wk_device_info *device;
    const wk_config *pins;
    wk_config_list *list;
} search;

/* ---- The model ------------------------------------------------------------------------------------- */

/* Limits that are close to each other cost more than the tightest alone. */
static double soft_maximum(double a, double b, double c)
{
    return sqrt(hypot(hypot(a * a, b * b), c * c));
}

/* What the accesses cost beside wide ones of whole cache lines, from blocks that wait for no other. */
static double scatter(const wk_rows_shape *shape, const int32_t *knob)
{
    const int64_t lanes = wk_min(knob[shape->across ? WK_TILE_M : WK_TILE_N], 32), run = knob[WK_ROWS_RUN];
    const int64_t line = shape->across ? shape->rows.loop[0].length : shape->length;
    const bool takes_line = lanes * run >= line && !shape->problem->batch_invariant;
    const double span = takes_line ? LINE_BYTES : (double)(lanes * run * shape->least_bytes);
    const double narrowness = log2((double)WK_USEFUL_ALIGNMENT / (double)(run * shape->least_bytes));
    return fmax(SECTOR_BYTES / span, 1) + 0.04 * fmax(LINE_BYTES / span - 1, 0) + 0.04 * narrowness +
           (shape->sums ? 0.03 : 0.01) * log2(knob[WK_ROWS_CLUSTER]);
}

/* Of a thread, for one chunk. */
static double count_instructions(const wk_rows_shape *shape, const int32_t *knob,
                                 const wk_rows_layout *layout, bool pools)
{
    const wk_op op = shape->problem->op;
    const bool is_gradient = op == WK_OP_SOFTMAX_GRADIENT || op == WK_OP_NORM_GRADIENT;
    const int sharers = knob[WK_TILE_N] * knob[WK_ROWS_CLUSTER],
              rows_each = shape->across ? knob[WK_ROWS_RUN] : 1;
    const int warp_members = shape->across ? 32 / (int)wk_min(knob[WK_TILE_M], 32) : 32;
    const double merges = log2(sharers) + (double)sharers / warp_members / warp_members;
    return (op == WK_OP_NORM_GRADIENT ? 13 : 9) * layout->elements +
           (is_gradient ? 12 : 8) * knob[WK_TILE_K] + 30 +
           (pools ? rows_each * (20 + merges * (is_gradient ? 4 : 12)) : 0);
}

static double pool_microseconds(const int32_t *knob, const wk_rows_layout *layout)
{
    return knob[WK_ROWS_CLUSTER] > 1 ? cluster_microseconds : layout->trades ? barrier_microseconds : 0;
}

/* Clusters cannot fill the multiprocessors that their size leaves over in each part of the chip. */
static int64_t count_slots(const search *s, const int32_t *knob, const wk_rows_layout *layout)
{
    const int cluster = knob[WK_ROWS_CLUSTER];
    const double usable = cluster <= 2 ? 1 : cluster == 4 ? 0.9 : 0.84;
    return wk_max((int64_t)(usable * s->device->processors * layout->resident), cluster);
}

typedef struct {
    double blocks, bytes;
    double instructions, waits; /* of each thread; the second in microseconds */
} kernel_work;

static double kernel_microseconds(const search *s, const int32_t *knob, const wk_rows_layout *layout,
                                  kernel_work work)
{
    const double processors = s->device->processors, slots = (double)count_slots(s, knob, layout);
    const double busiest = ceil(work.blocks / processors),
                 warps = fmin(busiest, layout->resident) * layout->threads / 32;
    const double issue = work.instructions * layout->threads / thread_instructions;
    const double issuing = busiest * (issue * (1 + stalled_warps / fmax(warps, 1)) + 1 / blocks_started);

    const double alone = issue * fmax(1, 2.0 * LEAST_THREADS / layout->threads);
    const double waves = s->shape.sums ? ceil(work.blocks / slots) : fmax(work.blocks / slots, 1);
    /* A ring hides the work behind the waits, but for the time that its place stays empty. */
    const double living = waves * (layout->ring ? fmax(work.waits + alone / 2 / knob[WK_ROWS_DEPTH], alone)
                                                : work.waits + alone);
    return launch_microseconds +
           soft_maximum(work.bytes * scatter(&s->shape, knob) / (memory_bytes * processors), issuing, living);
}

static double model(const search *s, const int32_t *knob, const wk_rows_layout *layout)
{
    const wk_rows_shape *shape = &s->shape;
    const double elements = (double)shape->row_count * (double)shape->length, groups = (double)layout->groups;
    const double chunks = (double)layout->chunks, splits = knob[WK_SPLIT_K], depth = knob[WK_ROWS_DEPTH];
    const double read = elements * shape->read_bytes, moved = read + elements * shape->written_bytes;
    const double pooled = count_instructions(shape, knob, layout, true),
                 pool = pool_microseconds(knob, layout);
    const double unpooled = count_instructions(shape, knob, layout, false), turns = ceil(chunks / splits);
    if (knob[WK_ROWS_STAGE] == ROWS_SWEEP)
        return kernel_microseconds(s, knob, layout,
                                   (kernel_work){groups, read + moved, pooled + 2 * turns * unpooled,
                                                 pool + 2 * turns * load_microseconds});

    const double parts = shape->sums ? knob[WK_ROWS_PARTS] : groups, rounds = ceil(groups / fmax(parts, 1));
    const double sums_bytes =
        (double)(wk_rows_workspace_bytes(shape, knob) - wk_rows_summary_bytes(shape, knob));
    kernel_work holding = {
        parts * knob[WK_ROWS_CLUSTER], moved + 1.5 * sums_bytes, 40 + rounds * depth * pooled,
        load_microseconds + depth * pool + (rounds - 1) * fmax(load_microseconds, depth * pool)};
    double others = sums_bytes > 0 ? launch_microseconds + load_microseconds : 0;
    if (knob[WK_ROWS_STAGE] == ROWS_SURVEY) {
        const double collected = ceil(splits / knob[WK_TILE_N]);
        holding.blocks = parts * chunks;
        holding.instructions += rounds * collected * 20;
        holding.waits += rounds * collected * load_microseconds / 2;
        others += kernel_microseconds(s, knob, layout,
                                      (kernel_work){groups * splits, read, pooled + turns * unpooled,
                                                    pool + turns * load_microseconds});
    }
    return others + kernel_microseconds(s, knob, layout, holding);
}

/* ---- The search ------------------------------------------------------------------------------------ */

/* The values of a knob are powers of two, unless a pin allows just one. */
#define EACH_VALUE(s, config, index, least, most)                                                   \
    for ((config).knob[index] = wk_pinned_or((s)->pins, index, least);                              \
         (config).knob[index] >= 1 && (config).knob[index] <= wk_pinned_or((s)->pins, index, most); \
         (config).knob[index] *= 2)

static void offer(const search *s, wk_config config, const wk_rows_layout *layout)
{
    config.workspace_bytes = wk_rows_workspace_bytes(&s->shape, config.knob);
    config.microseconds = model(s, config.knob, layout);
    wk_config_list_add(s->list, &config, s->pins);
}

/* As many parts as are resident at once, half as many, and one, which needs no workspace. */
static void try_parts(const search *s, wk_config config)
{
    wk_rows_layout layout;
    if (!wk_rows_lay_out(&s->shape, s->device, config.knob, &layout))
        return;
    const int64_t sections = wk_max(layout.chunks, config.knob[WK_ROWS_CLUSTER]),
                  groups = wk_max(layout.groups, 1);
    const int64_t filling = count_slots(s, config.knob, &layout) / sections,
                  proposals[] = {1, filling / 2, filling};
    int64_t before = 0;
    for (int index = 0; index < (s->shape.sums ? WK_COUNT(proposals) : 1); index++) {
        const int64_t even = wk_divide_up(groups, wk_divide_up(groups, wk_max(proposals[index], 1)));
        config.knob[WK_ROWS_PARTS] = s->shape.sums ? wk_pinned_or(s->pins, WK_ROWS_PARTS, even) : 1;
        if (config.knob[WK_ROWS_PARTS] > before && config.knob[WK_ROWS_PARTS] <= INT32_MAX / sections)
            offer(s, config, &layout);
        before = config.knob[WK_ROWS_PARTS];
    }
}

static int64_t count_runs(const search *s, const wk_config *config)
{
    return wk_max(s->shape.across ? s->shape.length : s->shape.length / config->knob[WK_ROWS_RUN], 1);
}

/* Long counts are rounded, so that more lengths share a kernel. */
static void try_holding(const search *s, wk_config config)
{
    const int32_t *knob = config.knob;
    const bool pins_team = s->pins->knob[WK_TILE_N] != WK_UNPINNED;
    config.knob[WK_ROWS_STAGE] = ROWS_HOLD;
    config.knob[WK_SPLIT_K] = 1;
    EACH_VALUE(s, config, WK_ROWS_CLUSTER, 1, WK_ROWS_MOST_CLUSTER)
    {
        const int64_t sharers = (int64_t)knob[WK_TILE_N] * knob[WK_ROWS_CLUSTER],
                      held = wk_divide_up(count_runs(s, &config), sharers);
        if (!pins_team &&
            sharers >= 2 * wk_max(count_runs(s, &config),
                                  knob[WK_ROWS_RUN] > s->shape.plain_run ? 2 * knob[WK_ROWS_RUN] : 1))
            return;
        config.knob[WK_TILE_K] = wk_pinned_or(
            s->pins, WK_TILE_K, wk_min(held > 8 ? wk_round_up(held, 2) : held, 2 * WK_ROWS_MOST_HELD));
        EACH_VALUE(s, config, WK_ROWS_DEPTH, 1,
                   wk_max((s->shape.sums ? 64 : 32) / (knob[WK_TILE_K] * knob[WK_ROWS_RUN]), 1))
        try_parts(s, config);
    }
}

/* A survey has enough blocks to fill the device once or twice. */
static void try_chunks(const search *s, wk_config config)
{
    const int32_t *knob = config.knob;
    const int elements =
        s->shape.problem->op == WK_OP_SOFTMAX || s->shape.problem->op == WK_OP_NORM ? 32 : 16;
    config.knob[WK_TILE_K] = wk_pinned_or(s->pins, WK_TILE_K, wk_min(elements / knob[WK_ROWS_RUN], 16));
    config.knob[WK_ROWS_CLUSTER] = config.knob[WK_ROWS_DEPTH] = config.knob[WK_SPLIT_K] = 1;
    config.knob[WK_ROWS_STAGE] = ROWS_SURVEY;
    wk_rows_layout layout;
    if (!wk_rows_lay_out(&s->shape, s->device, knob, &layout) ||
        (layout.chunks == 1 && s->pins->knob[WK_ROWS_STAGE] == WK_UNPINNED))
        return;
    const int64_t filling = wk_max(count_slots(s, knob, &layout) / wk_max(layout.groups, 1), 1);
    int64_t before = 0;
    for (int64_t waves = 1; waves <= 4; waves *= 4) {
        config.knob[WK_SPLIT_K] = wk_pinned_or(s->pins, WK_SPLIT_K, wk_min(waves * filling, layout.chunks));
        if (knob[WK_SPLIT_K] > before)
            try_parts(s, config);
        before = knob[WK_SPLIT_K];
    }
    config.knob[WK_ROWS_STAGE] = ROWS_SWEEP;
    config.knob[WK_SPLIT_K] = 1;
    try_parts(s, config);
}

static void try_all(const search *s)
{
    wk_config config = {0};
    const int32_t *knob = config.knob;
    EACH_VALUE(s, config, WK_ROWS_RUN, s->shape.across ? 1 : s->shape.plain_run, s->shape.longest_run)
    EACH_VALUE(s, config, WK_TILE_N, 1, 2 * MOST_THREADS)
    EACH_VALUE(s, config, WK_TILE_M, wk_max(LEAST_THREADS / knob[WK_TILE_N], 1),
               wk_max(MOST_THREADS / knob[WK_TILE_N], 1))
    {
        try_holding(s, config);
        if (s->shape.across || knob[WK_TILE_M] == 1 || s->pins->knob[WK_TILE_M] != WK_UNPINNED)
            try_chunks(s, config);
    }
}

/* The order of summing is that of the model's best for a nominal batch on a nominal device. Alignment and
 * strides are left out of it too, since a sample that is taken from a batch may have others. */
static bool pin_invariant_order(const search *s, wk_config *pins)
{
    wk_config_list list = {0};
    wk_config unpinned = *pins;
    for (int index = 0; index < WK_MAX_KNOBS; index++)
        unpinned.knob[index] = WK_UNPINNED;
    wk_device_info device = *s->device;
    device.processors = NOMINAL_PROCESSORS;
    search nominal = {s->shape, &device, &unpinned, &list};
    nominal.shape.row_count = wk_divide_up(NOMINAL_ELEMENTS, wk_max(s->shape.length, 1));
    nominal.shape.has_plain_addresses = true;
    nominal.shape.can_copy = false;
    try_all(&nominal);
    wk_config_list_rank(&list, 1);
    s->list->out_of_memory |= list.out_of_memory;
    const wk_config order = list.count > 0 ? wk_config_order(&list.items[0]) : unpinned;
    bool agrees = list.count > 0;
    for (int index = 0; agrees && index < WK_MAX_KNOBS; index++)
        if (index <= WK_TILE_N || order.knob[index] != WK_UNPINNED) {
            pins->knob[index] = wk_pinned_or(pins, index, list.items[0].knob[index]);
            agrees = pins->knob[index] == list.items[0].knob[index];
        }
    free(list.items);
    return agrees;
}

void wk_rows_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                        wk_config_list *list)
{
    wk_config all_pins = *pins;
    const search s = {wk_rows_shape_of(problem), &device->info, &all_pins, list};
    if (!problem->batch_invariant || pin_invariant_order(&s, &all_pins))
        try_all(&s);
}
