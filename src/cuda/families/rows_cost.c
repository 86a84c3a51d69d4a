/* How long kernels/rows.cu should take. The constants are estimates from Hopper's rates and from counts of
 * instructions: none is fitted to a measurement. */
#include "rows.h"

#include "core/arithmetic.h"
#include "core/operations.h"
#include "cuda/families/rows_tier.h"

#include <math.h>

enum { SECTOR_BYTES = 32, LINE_BYTES = 128 };

/* Rates are of one multiprocessor in a microsecond. */
static const double memory_bytes = 30e3, thread_instructions = 128 * 1500, blocks_started = 16;
static const double launch_microseconds = 1.5, load_microseconds = 0.9;
static const double barrier_microseconds = 0.15, cluster_microseconds = 0.5;
static const double stalled_warps = 8; /* with so many, half the chances to issue are lost */

typedef struct {
    const wk_rows_shape *shape;
    const wk_device_info *device;
    const int32_t *knob;
    const wk_rows_layout *layout;
} candidate;

typedef struct {
    double blocks, bytes;
    double instructions, waits; /* of each thread; the second in microseconds */
} kernel_work;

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

/* This and the next are of one thread. */
static double chunk_instructions(const candidate *c)
{
    const int inputs = 1 + wk_problem_has(c->shape->problem, (wk_operand)WK_ROWS_DY);
    const int each = c->shape->problem->op == WK_OP_NORM_GRADIENT ? 13 : 9;
    return 30 + each * c->layout->elements + 4 * (inputs + 1) * c->knob[WK_TILE_K];
}

static double pool_instructions(const candidate *c)
{
    const wk_op op = c->shape->problem->op;
    const double sharers = c->knob[WK_TILE_N] * c->knob[WK_ROWS_CLUSTER];
    const double warp_members = c->shape->across ? 32 / fmin(c->knob[WK_TILE_M], 32) : 32;
    const double merges = log2(sharers) + sharers / warp_members / warp_members;
    const double of_a_row = 20 + merges * (op == WK_OP_SOFTMAX || op == WK_OP_NORM ? 12 : 4);
    return of_a_row * (c->shape->across ? c->knob[WK_ROWS_RUN] : 1);
}

static double pool_microseconds(const candidate *c)
{
    return c->knob[WK_ROWS_CLUSTER] > 1 ? cluster_microseconds : c->layout->trades ? barrier_microseconds : 0;
}

static double kernel_microseconds(const candidate *c, kernel_work work)
{
    const wk_rows_layout *layout = c->layout;
    const double busiest = ceil(work.blocks / c->device->processors);
    const double warps = fmax(fmin(busiest, layout->resident) * layout->threads / 32, 1);
    const double issue = work.instructions * layout->threads / thread_instructions;
    const double issuing = busiest * (issue * (1 + stalled_warps / warps) + 1 / blocks_started);

    /* A ring hides a block's work behind its waits, but for the time that a place stays empty. */
    const double alone = issue * fmax(1, stalled_warps * 32 / layout->threads);
    const double life =
        layout->ring ? fmax(work.waits + alone / 2 / c->knob[WK_ROWS_DEPTH], alone) : work.waits + alone;
    const double waves = work.blocks / (double)layout->slots;
    const double streaming = work.bytes * scatter(c->shape, c->knob) / (memory_bytes * c->device->processors);
    return launch_microseconds +
           soft_maximum(streaming, issuing, life * (c->shape->sums ? ceil(waves) : fmax(waves, 1)));
}

static double count_elements(const wk_rows_shape *shape)
{
    return (double)shape->row_count * (double)shape->length;
}

static double sweep_microseconds(const candidate *c)
{
    const bool writes = c->knob[WK_ROWS_STAGE] == ROWS_SWEEP;
    const double splits = c->knob[WK_SPLIT_K],
                 turns = (1 + writes) * ceil((double)c->layout->chunks / splits);
    const double bytes = (1 + writes) * c->shape->read_bytes + writes * c->shape->written_bytes;
    return kernel_microseconds(c, (kernel_work){(double)c->layout->groups * splits,
                                                count_elements(c->shape) * bytes,
                                                pool_instructions(c) + turns * chunk_instructions(c),
                                                pool_microseconds(c) + turns * load_microseconds});
}

/* With the adding of its parts, which the cache mostly still holds. */
static double hold_microseconds(const candidate *c)
{
    const wk_rows_shape *shape = c->shape;
    const int32_t *knob = c->knob;
    const bool applies = knob[WK_ROWS_STAGE] == ROWS_SURVEY;
    const double groups = (double)c->layout->groups, parts = shape->sums ? knob[WK_ROWS_PARTS] : groups;
    const double rounds = ceil(groups / fmax(parts, 1)), depth = knob[WK_ROWS_DEPTH];
    const double collected = applies ? rounds * ceil((double)knob[WK_SPLIT_K] / knob[WK_TILE_N]) : 0;
    const double pools = depth * pool_microseconds(c);
    const double sums_bytes =
        (double)(wk_rows_workspace_bytes(shape, knob) - wk_rows_summary_bytes(shape, knob));
    const kernel_work work = {
        .blocks = parts * (applies ? (double)c->layout->chunks : knob[WK_ROWS_CLUSTER]),
        .bytes = count_elements(shape) * (shape->read_bytes + shape->written_bytes) + 1.5 * sums_bytes,
        .instructions = 40 + rounds * depth * (chunk_instructions(c) + pool_instructions(c)) + 20 * collected,
        .waits =
            (1 + collected / 2) * load_microseconds + pools + (rounds - 1) * fmax(load_microseconds, pools),
    };
    return kernel_microseconds(c, work) + (sums_bytes > 0 ? launch_microseconds + load_microseconds : 0);
}

double wk_rows_microseconds(const wk_rows_shape *shape, const wk_device_info *device, const int32_t *knob,
                            const wk_rows_layout *layout)
{
    const candidate c = {shape, device, knob, layout};
    const int stage = knob[WK_ROWS_STAGE];
    return (stage == ROWS_HOLD ? 0 : sweep_microseconds(&c)) +
           (stage == ROWS_SWEEP ? 0 : hold_microseconds(&c));
}
