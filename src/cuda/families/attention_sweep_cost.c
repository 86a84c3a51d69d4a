/* A model of a sweep's time, from counts of instructions and the chips' published rates. It is not fitted to
 * measurements. Times are in cycles, and rates are for one multiprocessor and one cycle. */
#include "cuda/families/attention_sweeps.h"

#include "core/arithmetic.h"
#include "core/tensor.h"

#include <math.h>

enum { SCHEDULERS = 4, SHARED_BYTES = 128, L2_BYTES = 40, CYCLES_PER_MICROSECOND = 1700 };
enum { LOAD_LATENCY = 900, STEP_LATENCY = 300, BLOCK_LATENCY = 2000 };
enum { SCORE_SLOTS = 8, STEP_SLOTS = 100, NARROW_COPY_SLOTS = 12, STORE_SLOTS = 4 };
static const double launch_microseconds = 2, merge_microseconds = 2.5;

/* The warps of one block reach the softmax together, and leave the Tensor Cores idle meanwhile. */
static const double lone_block_factor = 1.15;

typedef struct {
    int from_capability;
    double f16_products, f32_products, memory_bytes;
} chip_rates;

static chip_rates rates_of(const wk_device_info *device)
{
    static const chip_rates chips[] = {{120, 512, 128, 6}, {100, 1024, 128, 26}, {90, 1365, 128, 14},
                                       {86, 512, 128, 6},  {80, 1024, 64, 9},    {0, 512, 64, 5}};
    const chip_rates *chip = chips;
    while (chip->from_capability > device->compute_capability)
        chip++;
    return *chip;
}

/* What one warp's step takes of each of a multiprocessor's resources. */
typedef struct {
    double products, shared, issue, l2;
    double stall; /* for loads that pass through registers */
} step_cycles;

static step_cycles cycles_of_step(const wk_attention_job *job, const wk_attention_sweep *sweep,
                                  const wk_attention_extent *extent)
{
    /* The columns of the products that make scores, and of those that scores weigh. */
    const double head = job->head_columns, value = job->value_columns;
    const double scoring = sweep->role == WK_SWEEP_FOR_Y ? head
                           : extent->apart               ? head + value / 2
                                                         : head + value;
    const double weighed = sweep->role == WK_SWEEP_FOR_Y        ? value
                           : sweep->role == WK_SWEEP_FOR_DQUERY ? head
                                                                : (head + value) / (1 + extent->apart);
    const double products = sweep->warp_rows * sweep->step_rows * (scoring + weighed);
    const double read_bytes =
        (sweep->step_rows * (scoring + weighed) + sweep->warp_rows * scoring) * job->element_bytes;
    const double copied_bytes = sweep->step_rows * (head + value) * job->element_bytes * 32 / extent->threads;
    const int access_bytes = job->access * job->element_bytes;
    const double copies = copied_bytes / 32 / access_bytes;
    const chip_rates chip = rates_of(&job->device->info);
    /* Without ldmatrix, a load serves only 4 or 8 different lanes. */
    const double slots =
        (job->tensor_cores ? products / 2048 + read_bytes / 512
                           : products / 32 + read_bytes / (job->element_bytes == 2 ? 8 : 64)) +
        sweep->warp_rows * sweep->step_rows / 32.0 * SCORE_SLOTS + STEP_SLOTS +
        copies * (access_bytes == 16 ? 3 : NARROW_COPY_SLOTS);
    const bool loads_pass = job->problem.compute_capability < 80 || access_bytes < 4;
    return (step_cycles){.products = products / (job->tensor_cores ? chip.f16_products : chip.f32_products),
                         .shared = (read_bytes * (job->tensor_cores ? 1 : 6) + copied_bytes) / SHARED_BYTES,
                         .issue = slots / SCHEDULERS,
                         .l2 = copied_bytes / L2_BYTES,
                         .stall = loads_pass ? LOAD_LATENCY * ceil(copies / 4) : 0};
}

/* Of a step of all the warps on a multiprocessor. Resources overlap each other, and one warp's waits overlap
 * the others' work, but neither perfectly. */
static double step_time(const wk_attention_sweep *sweep, step_cycles step, double warps)
{
    const double busy = hypot(hypot(step.products, step.shared), hypot(step.issue, step.l2));
    const double work = SCHEDULERS * (step.products + step.issue) + STEP_LATENCY;
    const double alone = step.stall > 0 ? work + step.stall
                         : sweep->role == WK_SWEEP_FOR_Y
                             ? hypot(work, 2.0 * LOAD_LATENCY / (2 * sweep->stages - 1))
                         : sweep->stages == 1 ? work + LOAD_LATENCY
                                              : hypot(work, LOAD_LATENCY);
    return hypot(warps * busy, alone);
}

/* Of a block, on average. A causal mask hides about a triangle. */
static double steps_taken(const wk_attention_job *job, const wk_attention_sweep *sweep,
                          const wk_attention_extent *extent)
{
    const double queries = fmax((double)job->sizes.queries, 1), keys = fmax((double)job->sizes.keys, 1);
    const double side = fmin(queries, keys);
    const double seen = (side * (side + sweep->tile_rows + sweep->step_rows) / 2 + (queries - side) * keys);
    const double share = job->problem.attention.causal ? fmin(seen / (queries * keys), 1) : 1;
    return (double)wk_divide_up(extent->steps, sweep->splits) * share;
}

double wk_attention_sweep_microseconds(const wk_attention_job *job, const wk_attention_sweep *sweep)
{
    const wk_attention_extent extent = wk_attention_extent_of(job, sweep);
    const int processors = job->device->info.processors;
    const double blocks =
        (double)wk_max(wk_divide_up(extent.blocks, processors), 1); /* of a multiprocessor */
    const double together = fmin(blocks, extent.resident_blocks), rounds = blocks / together;
    const double lockstep = together == 1 ? lone_block_factor : 1;
    const double warps = together * extent.threads / 32;
    const double block = BLOCK_LATENCY + warps * extent.held_registers * STORE_SLOTS / SCHEDULERS +
                         lockstep * steps_taken(job, sweep, &extent) *
                             step_time(sweep, cycles_of_step(job, sweep, &extent), warps);

    const wk_tensor *operand = job->problem.operand;
    const double bytes = 2 * wk_tensor_element_bytes(&operand[WK_QUERY]) +
                         wk_tensor_element_bytes(&operand[WK_KEY]) +
                         wk_tensor_element_bytes(&operand[WK_VALUE]) +
                         2 * (double)(extent.part_bytes[0] + extent.part_bytes[1]);
    const double memory = bytes / (rates_of(&job->device->info).memory_bytes * processors);
    return launch_microseconds + (sweep->splits > 1 ? merge_microseconds : 0) +
           hypot((rounds + ceil(rounds)) / 2 * block, memory) / CYCLES_PER_MICROSECOND;
}
