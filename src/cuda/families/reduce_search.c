#include "cuda/families/reduce_search.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/families/streaming.h"

enum { MOST_ROWS = 4, MOST_LOADS = 16, MOST_SPLITS = 8192, LEAST_RAGGED_LOADS = 32, MERGING_TURNS = 8 };

static int kind_of(const wk_problem *problem)
{
    static const int kinds[] = {
        [WK_REDUCE_SUM] = REDUCE_SUM,       [WK_REDUCE_SUM_OF_MAGNITUDES] = REDUCE_MAGNITUDES,
        [WK_REDUCE_MIN] = REDUCE_MIN,       [WK_REDUCE_MAX] = REDUCE_MAX,
        [WK_REDUCE_ARGMAX] = REDUCE_LOCATE, [WK_REDUCE_MEAN] = REDUCE_MEAN};
    if (wk_problem_has(problem, WK_SECOND_OUTPUT))
        return problem->reduce.op == WK_REDUCE_MEAN ? REDUCE_MOMENTS : REDUCE_LOCATE;
    return kinds[problem->reduce.op];
}

/* With a fixed order a load brings one term of an output, as it must in some layouts. */
wk_reading wk_reading_of(const wk_problem *problem)
{
    wk_reading read = {
        .loops = wk_reduction_loops_of(problem), .kind = kind_of(problem), .width = 1, .run = 1};
    const wk_tensor *x = &problem->operand[WK_X];
    const wk_nest *kept = &read.loops.kept, *terms = &read.loops.terms;
    const int element_bytes = wk_dtype_bits(x->dtype) / 8,
              widest = (int)wk_max(x->alignment / element_bytes, 1);
    read.has_fixed_order = problem->batch_invariant && wk_total_rule_of(problem).kind <= WK_TOTAL_MOMENTS;
    if (read.loops.is_across)
        read.width =
            (int)wk_min(wk_nest_access(problem, WK_X, kept, terms), read.kind >= REDUCE_LOCATE ? 4 : 8);
    else if (!read.has_fixed_order) {
        read.run = wk_nest_access(problem, WK_X, &read.loops.terms, &read.loops.kept);
        const bool is_narrow = read.run < widest && terms->count == 1 && terms->loop[0].stride[WK_X] == 1;
        read.is_ragged = is_narrow && read.loops.term_count >= (int64_t)LEAST_RAGGED_LOADS * widest;
        read.is_staged = is_narrow && !read.is_ragged && read.run * element_bytes <= 4 &&
                         x->alignment == 16 && kept->count == 1 &&
                         kept->loop[0].stride[WK_X] == read.loops.term_count &&
                         read.loops.outputs >= REDUCE_THREADS;
        read.run = read.is_ragged ? widest : read.run;
    }
    read.access = read.width * read.run;
    read.access_bytes = read.access * element_bytes;
    read.items = read.loops.outputs / read.width;
    read.steps = read.loops.term_count / read.run;
    return read;
}

/* The second pass reads totals, one for each output. Its order depends on the number of splits alone. */
wk_reading wk_merging_of(wk_reading read, int splits, int32_t tile[WK_SPLIT_K + 1])
{
    const int team = wk_power_of_two_over(wk_divide_up(splits, MERGING_TURNS), REDUCE_THREADS);
    tile[ROWS] = tile[WK_SPLIT_K] = 1;
    tile[TEAM] = team == 1 ? 1 : team <= 16 ? 16 : REDUCE_THREADS;
    tile[TURNS] = MERGING_TURNS;
    read.loops.is_across = true;
    read.is_ragged = read.is_staged = false;
    read.access = read.width = read.run = 1;
    read.access_bytes = REDUCE_TOTAL_BYTES(read.kind);
    read.items = read.loops.outputs;
    read.steps = splits;
    return read;
}

int64_t wk_reduce_tiles(const wk_reading *read, const int32_t *knob)
{
    return wk_divide_up(read->items, (int64_t)knob[ROWS] * (REDUCE_THREADS / knob[TEAM]));
}

static bool is_power_of_two_up_to(int value, int most)
{
    return value >= 1 && value <= most && (value & (value - 1)) == 0;
}

int64_t wk_staged_bytes(const wk_reading *read, const int32_t *knob)
{
    return (int64_t)knob[ROWS] * (REDUCE_THREADS / knob[TEAM]) * read->steps * read->access_bytes;
}

/* The loads, the totals and the rows' addresses must fit the registers of REDUCE_BLOCKS blocks. */
static bool is_legal(const wk_reading *read, const int32_t *knob)
{
    if (!is_power_of_two_up_to(knob[ROWS], read->is_ragged ? 1 : MOST_ROWS) ||
        !is_power_of_two_up_to(knob[TEAM], REDUCE_THREADS) ||
        !is_power_of_two_up_to(knob[TURNS], MOST_LOADS) || knob[WK_SPLIT_K] < 1 ||
        knob[WK_SPLIT_K] > MOST_SPLITS)
        return false;
    if (read->is_staged &&
        (knob[TEAM] > 16 || knob[WK_SPLIT_K] > 1 || wk_staged_bytes(read, knob) > REDUCE_STAGING_BYTES))
        return false;
    const int totals = knob[ROWS] * read->width, loads = knob[ROWS] * knob[TURNS];
    const int64_t words =
        loads * wk_divide_up(read->access_bytes, 4) + (int64_t)totals * (read->kind >= REDUCE_LOCATE ? 3 : 1);
    return loads <= MOST_LOADS && words <= 40 && totals * REDUCE_TOTAL_BYTES(read->kind) <= 64 &&
           wk_reduce_tiles(read, knob) <= INT32_MAX / knob[WK_SPLIT_K] && read->items <= INT64_C(1) << 40;
}

static double pass_microseconds(const wk_device *device, const wk_reading *read, const int32_t *knob,
                                double bytes)
{
    const bool is_wide = read->kind >= REDUCE_LOCATE;
    const double merge = is_wide ? 14 : 2, totals = knob[ROWS] * read->width;
    const double batches =
        (double)wk_divide_up(read->steps, (int64_t)knob[WK_SPLIT_K] * knob[TEAM] * knob[TURNS]);
    /* Staged terms lie at constant distances, so they need no addresses. */
    const double addresses = read->is_staged ? 0 : 8.0 * read->loops.terms.count + 2 * knob[ROWS];
    const double batch =
        knob[TURNS] * (addresses + knob[ROWS] * (1 + read->access * (is_wide ? 4.5 : 1.5))) + totals * merge;
    const wk_streaming work = {
        .bytes = bytes,
        .blocks = (double)(wk_reduce_tiles(read, knob) * knob[WK_SPLIT_K]),
        .resident_blocks = REDUCE_BLOCKS,
        .threads = REDUCE_THREADS,
        .instructions = 30 + batches * batch + totals * (4 + merge * log2(knob[TEAM])) +
                        knob[ROWS] * 16.0 * read->loops.kept.count,
        .trips =
            (read->is_staged ? 1.3 : batches + read->is_ragged) + 0.3 * wk_reduce_spans_warps(read, knob),
    };
    return wk_streaming_microseconds(device, &work);
}

/* The threads that read adjacent memory either span the fastest loop, or pay for what they leave of it. */
static double waste_of(const wk_reading *read, const int32_t *knob)
{
    const wk_loop *fastest = (read->loops.is_across ? &read->loops.kept : &read->loops.terms)->loop;
    const int lanes = read->loops.is_across ? REDUCE_THREADS / knob[TEAM] : knob[TEAM];
    return read->is_staged || (int64_t)lanes * read->access >= fastest->length
               ? 1
               : wk_streaming_waste(lanes * read->access_bytes);
}

static void propose(const wk_problem *problem, const wk_device *device, const wk_reading *read,
                    wk_config config, const wk_config *pins, wk_config_list *list)
{
    const int splits = config.knob[WK_SPLIT_K];
    if (!is_legal(read, config.knob))
        return;
    const double bytes = wk_tensor_element_bytes(&problem->operand[WK_X]) * waste_of(read, config.knob) +
                         wk_tensor_element_bytes(&problem->operand[WK_Y]);
    config.microseconds = pass_microseconds(device, read, config.knob, bytes);
    if (splits > 1) {
        int32_t tile[WK_SPLIT_K + 1];
        const wk_reading merging = wk_merging_of(*read, splits, tile);
        if (wk_reduce_tiles(&merging, tile) > INT32_MAX)
            return;
        config.workspace_bytes = read->loops.outputs * splits * REDUCE_TOTAL_BYTES(read->kind);
        config.microseconds += pass_microseconds(device, &merging, tile, 2 * (double)config.workspace_bytes);
    }
    wk_config_list_add(list, &config, pins);
}

/* No split, and those that make some whole waves of blocks. */
static void propose_splits(const wk_problem *problem, const wk_device *device, const wk_reading *read,
                           wk_config config, const wk_config *pins, wk_config_list *list)
{
    static const int blocks_per_processor[] = {
        0, 1, REDUCE_BLOCKS, 2 * REDUCE_BLOCKS, 4 * REDUCE_BLOCKS, 8 * REDUCE_BLOCKS};
    config.knob[WK_SPLIT_K] = 1;
    if (!is_legal(read, config.knob))
        return;
    const int64_t batches = wk_divide_up(read->steps, (int64_t)config.knob[TEAM] * config.knob[TURNS]);
    for (int index = 0, before = 0; index < WK_COUNT(blocks_per_processor); index++) {
        const int64_t filling = (int64_t)blocks_per_processor[index] * device->info.processors /
                                wk_reduce_tiles(read, config.knob);
        config.knob[WK_SPLIT_K] =
            wk_pinned_or(pins, WK_SPLIT_K, wk_max(wk_min(wk_min(filling, batches), MOST_SPLITS), 1));
        if (config.knob[WK_SPLIT_K] > before)
            propose(problem, device, read, config, pins, list);
        before = config.knob[WK_SPLIT_K];
    }
}

/* The number of terms alone decides it. A team of 32 suits both ways of lying in a block. */
static void propose_fixed_order(const wk_problem *problem, const wk_device *device, const wk_reading *read,
                                const wk_config *pins, wk_config_list *list)
{
    enum { FIXED_TURNS = 4, SPLIT_TERMS = 4096 };
    const int team = wk_power_of_two_over(wk_divide_up(read->steps, FIXED_TURNS), 32);
    const int turns = wk_power_of_two_over(read->steps, FIXED_TURNS);
    const int splits = (int)wk_max(wk_min(read->steps / SPLIT_TERMS, MOST_SPLITS), 1);
    for (int rows = 1; rows * read->width <= 4 || rows == 1; rows *= 2)
        propose(problem, device, read, (wk_config){.knob = {rows, team, turns, splits}}, pins, list);
}

/* A thread takes several items only where one has too few loads for it, and has at least 32 bytes in flight
 * if it can. */
static bool is_promising(const wk_reading *read, int rows, int team, int turns)
{
    const int needed = wk_power_of_two_over(wk_divide_up(read->steps, team), MOST_LOADS);
    if (read->is_staged)
        return turns == wk_min(needed, MOST_LOADS / 2) || turns == wk_min(needed, MOST_LOADS / rows);
    return turns == needed ||
           (turns < needed && rows == 1 && (turns * read->access_bytes >= 32 || turns >= 8));
}

void wk_reduce_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                          wk_config_list *list)
{
    const wk_reading read = wk_reading_of(problem);
    if (read.has_fixed_order) {
        propose_fixed_order(problem, device, &read, pins, list);
        return;
    }
    if (pins->knob[TEAM] != WK_UNPINNED) {
        propose_splits(problem, device, &read,
                       (wk_config){.knob = {pins->knob[ROWS], pins->knob[TEAM], pins->knob[TURNS]}}, pins,
                       list);
        return;
    }
    for (int team = 1; team <= wk_power_of_two_over(read.steps, REDUCE_THREADS); team *= 2)
        for (int turns = 1; turns <= MOST_LOADS; turns *= 2)
            for (int rows = 1; rows <= MOST_ROWS; rows *= 2)
                if (is_promising(&read, rows, team, turns))
                    propose_splits(problem, device, &read, (wk_config){.knob = {rows, team, turns}}, pins,
                                   list);
}
