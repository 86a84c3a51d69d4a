/* The configurations of kernels/rows.cu that are worth trying. */
#include "rows.h"

#include "core/arithmetic.h"
#include "cuda/families/rows_tier.h"

#include <stdlib.h>

enum { LEAST_THREADS = 128, MOST_THREADS = 512, LARGEST_TEAM = 1024 };
enum { NOMINAL_ELEMENTS = 1 << 23, NOMINAL_PROCESSORS = 128 };

typedef struct {
    wk_rows_shape shape;
    const wk_device_info *device;
    const wk_config *pins;
    wk_config_list *list;
} search;

static bool is_pinned(const search *s, int index)
{
    return s->pins->knob[index] != WK_UNPINNED;
}

/* Takes a knob from 0 through the powers of two in a range, or through its pin, and back to 0. */
static bool next_value(const search *s, int32_t *knob, int index, int64_t least, int64_t most)
{
    knob[index] = knob[index] ? 2 * knob[index] : wk_pinned_or(s->pins, index, wk_max(least, 1));
    if (knob[index] > wk_pinned_or(s->pins, index, wk_max(most, 1)))
        knob[index] = 0;
    return knob[index] > 0;
}

/* As many parts as are resident at once, half as many, and one, which needs no workspace. */
static void try_parts(const search *s, wk_config config)
{
    int32_t *knob = config.knob;
    wk_rows_layout layout;
    if (!wk_rows_lay_out(&s->shape, s->device, knob, &layout))
        return;
    const int64_t sections = wk_max(layout.chunks, knob[WK_ROWS_CLUSTER]), groups = wk_max(layout.groups, 1);
    const int64_t proposals[] = {1, layout.slots / sections / 2, layout.slots / sections};
    for (int index = 0; index < (s->shape.sums ? WK_COUNT(proposals) : 1); index++) {
        const int64_t even = wk_divide_up(groups, wk_divide_up(groups, wk_max(proposals[index], 1)));
        const int32_t parts = s->shape.sums ? wk_pinned_or(s->pins, WK_ROWS_PARTS, even) : 1;
        if (parts <= knob[WK_ROWS_PARTS] || parts > INT32_MAX / sections)
            continue;
        knob[WK_ROWS_PARTS] = parts;
        config.workspace_bytes = wk_rows_workspace_bytes(&s->shape, knob);
        config.microseconds = wk_rows_microseconds(&s->shape, s->device, knob, &layout);
        wk_config_list_add(s->list, &config, s->pins);
    }
}

/* Long counts of runs are rounded, so that more lengths share a kernel. Short ones are made up for by depth.
 */
static void try_holding(const search *s, wk_config config)
{
    int32_t *knob = config.knob;
    const int64_t run = knob[WK_ROWS_RUN], runs = wk_max(s->shape.length / (s->shape.across ? 1 : run), 1);
    const int64_t useful = wk_max(runs, run > s->shape.plain_run ? 2 * run : 1);
    knob[WK_ROWS_STAGE] = ROWS_HOLD;
    knob[WK_SPLIT_K] = 1;
    while (next_value(s, knob, WK_ROWS_CLUSTER, 1, WK_ROWS_MOST_CLUSTER)) {
        const int64_t sharers = (int64_t)knob[WK_TILE_N] * knob[WK_ROWS_CLUSTER];
        const int64_t held = wk_min(wk_divide_up(runs, sharers), WK_ROWS_MOST_HELD);
        if (sharers >= 2 * useful && !is_pinned(s, WK_TILE_N))
            return;
        knob[WK_TILE_K] = wk_pinned_or(s->pins, WK_TILE_K, held > 8 ? wk_round_up(held, 2) : held);
        while (next_value(s, knob, WK_ROWS_DEPTH, 1, (s->shape.sums ? 64 : 32) / (knob[WK_TILE_K] * run)))
            try_parts(s, config);
    }
}

/* A survey has enough blocks to fill the device once, or four times. */
static void try_chunks(const search *s, wk_config config)
{
    int32_t *knob = config.knob;
    const wk_op op = s->shape.problem->op;
    const int elements = op == WK_OP_SOFTMAX || op == WK_OP_NORM ? 32 : 16;
    knob[WK_TILE_K] = wk_pinned_or(s->pins, WK_TILE_K, wk_min(elements / knob[WK_ROWS_RUN], 16));
    knob[WK_ROWS_CLUSTER] = knob[WK_ROWS_DEPTH] = knob[WK_SPLIT_K] = 1;
    knob[WK_ROWS_STAGE] = ROWS_SURVEY;
    wk_rows_layout layout;
    if (!wk_rows_lay_out(&s->shape, s->device, knob, &layout) ||
        (layout.chunks == 1 && !is_pinned(s, WK_ROWS_STAGE)))
        return;
    const int64_t filling = wk_max(layout.slots / wk_max(layout.groups, 1), 1);
    for (int64_t waves = 1, before = 0; waves <= 4; waves *= 4, before = knob[WK_SPLIT_K]) {
        knob[WK_SPLIT_K] = wk_pinned_or(s->pins, WK_SPLIT_K, wk_min(waves * filling, layout.chunks));
        if (knob[WK_SPLIT_K] > before)
            try_parts(s, config);
    }
    knob[WK_ROWS_STAGE] = ROWS_SWEEP;
    knob[WK_SPLIT_K] = 1;
    try_parts(s, config);
}

static void try_all(const search *s)
{
    wk_config config = {0};
    int32_t *knob = config.knob;
    while (next_value(s, knob, WK_ROWS_RUN, s->shape.across ? 1 : s->shape.plain_run, s->shape.longest_run))
        while (next_value(s, knob, WK_TILE_N, 1, LARGEST_TEAM))
            while (next_value(s, knob, WK_TILE_M, LEAST_THREADS / knob[WK_TILE_N],
                              MOST_THREADS / knob[WK_TILE_N])) {
                try_holding(s, config);
                if (s->shape.across || knob[WK_TILE_M] == 1 || is_pinned(s, WK_TILE_M))
                    try_chunks(s, config);
            }
}

/* The order of summing is that of the model's best for a nominal batch on a nominal device. Alignment is
 * left out of it too, since a sample that is taken from a batch may have less. */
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
