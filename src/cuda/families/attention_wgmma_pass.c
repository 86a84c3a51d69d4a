#include "cuda/families/attention_wgmma_pass.h"

#include "core/arithmetic.h"
#include "core/tensor.h"
#include "cuda/attention_parts.h"
#include "cuda/divisor.h"

#include <math.h>

enum { ELEMENT_BYTES = 2, SIZE_MULTIPLE = 32, STAGING_MULTIPLE = 64, TERMS_STAGES = 4, LONGEST_BOX = 256 };

int wk_attention_padded_size(const wk_problem *problem, int operand)
{
    const wk_tensor *tensor = &problem->operand[operand == OF_HEAD ? WK_KEY : WK_VALUE];
    return (int)wk_round_up(tensor->shape[WK_AXIS_COLUMN], SIZE_MULTIPLE);
}

static bool is_forward(const wk_problem *problem)
{
    return problem->op == WK_OP_ATTENTION;
}

static int summed_columns(const wk_attention_pass *pass)
{
    return pass->sums[OF_HEAD] * pass->sizes[OF_HEAD] + pass->sums[OF_VALUE] * pass->sizes[OF_VALUE];
}

/* That a thread loads in a step, each into a register. */
static int mask_words(const wk_problem *problem, const wk_attention_pass *pass)
{
    const wk_tensor *mask = &problem->operand[WK_MASK];
    const bool in_pairs = !pass->by_keys && mask->dtype != WK_F32 && wk_attention_mask_access(mask) == 2;
    return mask->dtype ? pass->step_rows / (in_pairs ? 4 : 2) : 0;
}

static bool fit_registers(const wk_problem *problem, wk_attention_pass *pass)
{
    /* At launch, and after the exchange for each kind of warp. One warpgroup needs no exchange. */
    static const int registers[MOST_GROUPS][3] = {{0, 248, 0}, {168, 240, 24}, {128, 160, 32}};
    pass->launch_registers = registers[pass->groups - 1][0];
    pass->math_registers = registers[pass->groups - 1][1];
    pass->loader_registers = registers[pass->groups - 1][2];

    /* Two sets of scores, or one beside the rounded one of the step before. */
    const int scores = pass->sums[OF_HEAD] ? pass->step_rows : pass->step_rows * 3 / 4;
    /* The assembler keeps wgmma's operands out of the first 24 registers and the last few. */
    const int others = 28 + mask_words(problem, pass);
    return summed_columns(pass) / 2 + scores + others <= pass->math_registers;
}

/* ---- Shared memory ---- */

static ring_args ring_of(int stages, int stage_bytes)
{
    return (ring_args){.stages = (unsigned)stages,
                       .stage_bytes = (unsigned)stage_bytes,
                       .load_bytes = (unsigned)stage_bytes};
}

/* The tiles come first, which keeps them aligned. */
static void place_rings(wk_attention_pass *pass)
{
    ring_args *const rings[] = {&pass->own_ring, &pass->streamed_ring[OF_HEAD],
                                &pass->streamed_ring[OF_VALUE], &pass->terms_ring};
    unsigned end = (unsigned)(pass->tile_rows * pass->staged_columns * ELEMENT_BYTES);
    for (int i = 0; i < WK_COUNT(rings); i++) {
        rings[i]->first_stage = end;
        end += rings[i]->stages * rings[i]->stage_bytes;
    }
    for (int i = 0; i < WK_COUNT(rings); i++) {
        rings[i]->first_barrier = end;
        end += rings[i]->stages * RING_BARRIER_BYTES;
    }
    pass->shared_bytes = end;
}

/* In the gradient, a stage that is summed is held for two steps. */
static bool is_held_long(const wk_problem *problem, const wk_attention_pass *pass, int operand)
{
    return !is_forward(problem) && pass->sums[operand];
}

/* Starts with the least that works, and takes each improvement that still fits, the most useful first. */
static bool fit_shared_memory(const wk_problem *problem, const wk_device_info *device,
                              wk_attention_pass *pass)
{
    static const struct {
        int long_stages, stages, own_stages, staged_columns;
    } wishes[] = {{2, 2, 1, 64},     {.long_stages = 3},      {.staged_columns = 128},
                  {.own_stages = 2}, {.staged_columns = 256}, {3, 3, 0, 0},
                  {4, 4, 0, 0}};
    const int own_columns = pass->sizes[OF_HEAD] + (pass->own_operands - 1) * pass->sizes[OF_VALUE];
    const int64_t widest = wk_max(pass->sums[OF_HEAD] ? pass->sizes[OF_HEAD] : 0,
                                  pass->sums[OF_VALUE] ? pass->sizes[OF_VALUE] : 0);
    pass->terms_ring = ring_of(pass->by_keys ? TERMS_STAGES : 0, pass->step_rows * (int)sizeof(row_terms));
    for (int i = 0; i < WK_COUNT(wishes); i++) {
        wk_attention_pass better = *pass;
        for (int operand = OF_HEAD; operand <= OF_VALUE; operand++) {
            const int stages =
                is_held_long(problem, pass, operand) ? wishes[i].long_stages : wishes[i].stages;
            if (stages)
                better.streamed_ring[operand] =
                    ring_of(stages, pass->step_rows * pass->sizes[operand] * ELEMENT_BYTES);
        }
        if (wishes[i].own_stages)
            better.own_ring =
                ring_of(wishes[i].own_stages * pass->groups, SLAB_ROWS * own_columns * ELEMENT_BYTES);
        if (wishes[i].staged_columns)
            better.staged_columns =
                (int)wk_min(wishes[i].staged_columns, wk_round_up(widest, STAGING_MULTIPLE));
        place_rings(&better);
        if (better.shared_bytes <= device->shared_bytes_per_block)
            *pass = better;
        else if (i == 0)
            return false;
    }
    return true;
}

/* ---- The schedule ---- */

static int64_t job_rows(const wk_attention_pass *pass)
{
    return (int64_t)pass->tile_rows * pass->cluster_blocks;
}

static int64_t own_heads(const wk_attention_sizes *sizes, const wk_attention_pass *pass)
{
    return sizes->batch * (pass->by_keys ? sizes->key_heads : sizes->heads);
}

static attention_schedule schedule_of(const wk_problem *problem, const wk_device_info *device,
                                      const wk_attention_pass *pass)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const int64_t heads = own_heads(&sizes, pass), room = device->processors / pass->cluster_blocks;
    const int64_t tiles = wk_divide_up(pass->by_keys ? sizes.keys : sizes.queries, job_rows(pass));
    /* Three and a half rounds of sorted jobs leave the blocks within a few percent of each other. */
    const int64_t item_tiles = problem->attention.causal ? 2 : 1,
                  folded_heads =
                      item_tiles == 1 ? heads : wk_max(heads - wk_divide_up(7 * room, 2 * tiles), 0) / 2 * 2;
    const int64_t folded_items = folded_heads * tiles / item_tiles,
                  items = folded_items + (heads - folded_heads) * tiles;
    return (attention_schedule){.clusters = (int)wk_min(room, items),
                                .items = (int)items,
                                .folded_items = (int)folded_items,
                                .item_tiles = (int)item_tiles,
                                .first_sorted_head = (int)folded_heads,
                                .head_tiles = wk_divisor(tiles),
                                .sorted_heads = wk_divisor(wk_max(heads - folded_heads, 1))};
}

/* ---- The cost: from instruction counts and published rates, and not fitted to times ---- */

static const double cycles_per_microsecond = 1250; /* of useful work, under the power limit */
static const double launch_microseconds = 4, bytes_per_processor_microsecond = 22e3,
                    cache_bytes_per_cycle = 48;
static const double handover_cycles = 60, latency_cycles = 200, load_cycles = 1200, job_cycles = 400;

/* For a block: the busiest unit's time, or one warpgroup's from one turn to the next. */
static double step_cycles(const wk_problem *problem, const wk_attention_pass *pass)
{
    const double rows = pass->step_rows, groups = pass->groups;
    const int terms = pass->sizes[OF_HEAD] + (pass->sums[OF_HEAD] ? pass->sizes[OF_VALUE] : 0);
    /* With both operands in shared memory, a narrow instruction waits for their bytes. */
    const double scores = terms / 16.0 * fmax(rows / 2, 1.15 * (16 + rows / 4));
    const double sums = summed_columns(pass) * rows / 32, exponentials = 4.4 * rows;
    const double masking = 16.0 * mask_words(problem, pass);
    const double bytes = rows * (pass->sizes[OF_HEAD] + pass->sizes[OF_VALUE]) * ELEMENT_BYTES;

    double cycles = fmax(groups * fmax(scores + sums, exponentials + masking), bytes / cache_bytes_per_cycle);
    cycles = fmax(cycles, scores + sums + exponentials + masking + latency_cycles) + groups * handover_cycles;
    for (int operand = OF_HEAD; operand <= OF_VALUE; operand++)
        if (is_held_long(problem, pass, operand) && pass->streamed_ring[operand].stages < 3)
            return cycles + load_cycles / 2;
    return cycles;
}

static double job_steps(const wk_problem *problem, const wk_attention_pass *pass, int64_t tile)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const int64_t first = tile * job_rows(pass), step = pass->step_rows;
    const bool causal = problem->attention.causal;
    if (pass->by_keys)
        return (double)sizes.group * (double)(wk_divide_up(sizes.queries, step) -
                                              (causal ? wk_min(first, sizes.queries - 1) / step : 0));
    return (double)wk_divide_up(
        causal ? wk_min(sizes.keys, wk_min(first + job_rows(pass), sizes.queries)) : sizes.keys, step);
}

static double microseconds_of(const wk_problem *problem, const wk_device_info *device,
                              const wk_attention_pass *pass)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    const int64_t tiles = pass->schedule.head_tiles.value, samples = wk_min(tiles, 16);
    const double step = step_cycles(problem, pass);
    double mean = 0;
    for (int64_t i = 0; i < samples; i++)
        mean += job_steps(problem, pass, (2 * i + 1) * tiles / (2 * samples)) / (double)samples;
    const double longest = job_steps(problem, pass, pass->by_keys ? 0 : tiles - 1);
    const double share = (double)(own_heads(&sizes, pass) * tiles) / pass->schedule.clusters;
    const double jobs = longest > 1.2 * mean ? share + 0.2 : ceil(share);
    const double each_job = job_cycles * (pass->own_ring.stages > (unsigned)pass->groups ? 1 : 2);
    const double cycles = fmax(jobs * mean, longest) * step + jobs * each_job;

    double bytes = 0;
    for (int operand = WK_QUERY; operand <= WK_VALUE; operand++)
        bytes += wk_tensor_element_bytes(&problem->operand[operand]);
    const double working = cycles / cycles_per_microsecond,
                 fetching = bytes / (bytes_per_processor_microsecond * device->processors);
    /* Neither wholly hides the other, so where memory is the limit the shapes still differ. */
    return launch_microseconds + fmax(working, fetching) + 0.05 * fmin(working, fetching);
}

bool wk_attention_fit_pass(const wk_problem *problem, const wk_device_info *device, wk_attention_pass *pass)
{
    const int most_rows = pass->by_keys ? LONGEST_BOX / 2 : WK_MOST_STEP_ROWS; /* row terms are two words */
    pass->groups = pass->tile_rows / SLAB_ROWS;
    if (pass->tile_rows % SLAB_ROWS != 0 || pass->groups < 1 || pass->groups > MOST_GROUPS ||
        pass->step_rows % 16 != 0 || pass->step_rows < 32 || pass->step_rows > most_rows ||
        pass->cluster_blocks < 1 || pass->cluster_blocks > wk_min(2, device->processors))
        return false;
    pass->own_operands = 1 + pass->sums[OF_HEAD];
    for (int operand = OF_HEAD; operand <= OF_VALUE; operand++)
        pass->sizes[operand] = wk_attention_padded_size(problem, operand);
    if (!fit_registers(problem, pass) || !fit_shared_memory(problem, device, pass))
        return false;
    pass->schedule = schedule_of(problem, device, pass);
    pass->microseconds = microseconds_of(problem, device, pass);
    return true;
}
