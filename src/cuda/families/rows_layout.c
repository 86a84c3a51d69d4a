#include "rows.h"

#include "core/arithmetic.h"
#include "core/operations.h"
#include "cuda/families/rows_tier.h"
#include "cuda/target.h"

enum { REGISTERS = 65536, MOST_REGISTERS = 232, MOST_RING_DEPTH = 4, MOST_RUN_ACROSS = 4 };

static const wk_operand elementwise[] = {WK_X, (wk_operand)WK_ROWS_DY, WK_Y};

static bool is_power_of_two(int64_t value, int64_t most)
{
    return value >= 1 && value <= most && (value & (value - 1)) == 0;
}

/* Whether the rows lie across x's fastest axis. For batch_invariant the batch must not decide that. */
static bool lies_across(const wk_problem *problem)
{
    const wk_tensor *x = &problem->operand[WK_X];
    int fastest = -1;
    for (int axis = problem->batch_invariant && !(problem->rows.axes & 1); axis < x->rank; axis++)
        if (x->strides[axis] > 0 && (fastest < 0 || x->strides[axis] <= x->strides[fastest]))
            fastest = axis;
    return fastest >= 0 && !(problem->rows.axes >> fastest & 1);
}

/* A fringe serves rows that start anywhere, if x, dy and y all start the same way off a boundary. */
static bool can_have_fringe(const wk_rows_shape *shape, int run)
{
    const wk_problem *problem = shape->problem;
    if (shape->across || shape->sums || shape->along.count > 1 || problem->batch_invariant)
        return false;
    for (int index = 0; index < WK_COUNT(elementwise); index++) {
        const wk_operand operand = elementwise[index];
        if (!wk_problem_has(problem, operand))
            continue;
        if (problem->operand[operand].alignment < WK_USEFUL_ALIGNMENT ||
            shape->along.loop[0].stride[operand] != 1)
            return false;
        for (const wk_loop *loop = shape->rows.loop; loop < shape->rows.loop + shape->rows.count; loop++)
            if ((loop->stride[operand] - loop->stride[WK_X]) % run != 0)
                return false;
    }
    return true;
}

/* For batch_invariant a run along a row is as long as the length allows, whatever the accesses are. */
static void choose_runs(wk_rows_shape *shape)
{
    const wk_problem *problem = shape->problem;
    const wk_nest *nest = shape->across ? &shape->rows : &shape->along,
                  *other = shape->across ? &shape->along : &shape->rows;
    const int64_t full = shape->across ? MOST_RUN_ACROSS : WK_USEFUL_ALIGNMENT / shape->least_bytes;
    int64_t run = 1;
    shape->can_copy = problem->compute_capability >= 80;
    for (int index = 0; index < WK_COUNT(elementwise); index++) {
        const int access = wk_nest_access(problem, elementwise[index], nest, other);
        run = wk_max(run, access);
        shape->can_copy &= elementwise[index] == WK_Y ||
                           access * wk_dtype_bits(problem->operand[elementwise[index]].dtype) >= 32;
    }
    if (problem->batch_invariant)
        run = shape->across ? 1 : (nest->loop[0].length | full) & -(nest->loop[0].length | full);
    shape->plain_run = (int)wk_min(run, full);
    shape->longest_run = can_have_fringe(shape, (int)full) ? (int)full : shape->plain_run;
}

static bool has_plain_addresses(const wk_rows_shape *shape)
{
    bool is_plain = shape->along.count == 1;
    for (int index = 0; index < WK_COUNT(elementwise) && shape->plain_run > 1; index++)
        is_plain &= !wk_problem_has(shape->problem, elementwise[index]) ||
                    (shape->across ? &shape->rows : &shape->along)->loop[0].stride[elementwise[index]] == 1;
    return is_plain;
}

wk_rows_shape wk_rows_shape_of(const wk_problem *problem)
{
    wk_rows_shape shape = {.problem = problem,
                           .rows = wk_nest_of(problem, ~problem->rows.axes, WK_X),
                           .along = wk_nest_of(problem, problem->rows.axes, WK_X),
                           .across = lies_across(problem),
                           .least_bytes = sizeof(float)};
    shape.row_count = wk_nest_steps(&shape.rows);
    shape.length = wk_nest_steps(&shape.along);
    if (problem->op == WK_OP_NORM_GRADIENT)
        shape.sums = wk_problem_has(problem, WK_SECOND_OUTPUT) + wk_problem_has(problem, WK_THIRD_OUTPUT);
    for (int index = 0; index < WK_COUNT(elementwise); index++) {
        const int bytes = wk_dtype_bits(problem->operand[elementwise[index]].dtype) / 8;
        *(elementwise[index] == WK_Y ? &shape.written_bytes : &shape.read_bytes) += bytes;
        shape.least_bytes = bytes ? (int)wk_min(shape.least_bytes, bytes) : shape.least_bytes;
    }
    choose_runs(&shape);
    shape.has_plain_addresses = has_plain_addresses(&shape);
    return shape;
}

static bool are_legal(const wk_rows_shape *shape, const int32_t *knob)
{
    const int teams = knob[WK_TILE_M], team = knob[WK_TILE_N], stage = knob[WK_ROWS_STAGE],
              cluster = knob[WK_ROWS_CLUSTER];
    if (!is_power_of_two(teams, 1024) || !is_power_of_two(team, 1024 / teams) || teams * team < 32 ||
        knob[WK_TILE_K] > WK_ROWS_MOST_HELD || !is_power_of_two(knob[WK_ROWS_RUN], shape->longest_run) ||
        !is_power_of_two(cluster, WK_ROWS_MOST_CLUSTER) ||
        !is_power_of_two(knob[WK_ROWS_DEPTH], WK_ROWS_MOST_DEPTH))
        return false;
    if (cluster > 1 &&
        (stage != ROWS_HOLD || teams > 1 || shape->across || shape->problem->compute_capability < 90))
        return false;
    if (knob[WK_ROWS_RUN] > shape->plain_run && team < 2 * knob[WK_ROWS_RUN])
        return false; /* a thread takes one element of the fringe */
    return (stage == ROWS_HOLD || knob[WK_ROWS_DEPTH] == 1) &&
           (stage == ROWS_SURVEY || knob[WK_SPLIT_K] == 1) && (stage != ROWS_SWEEP || !shape->sums);
}

/* A little more than the compiler was seen to need for dense operands. */
static int64_t count_registers(const wk_rows_shape *shape, const int32_t *knob, const wk_rows_layout *layout)
{
    const wk_problem *problem = shape->problem;
    const int run = knob[WK_ROWS_RUN], inputs = 1 + wk_problem_has(problem, (wk_operand)WK_ROWS_DY);
    const int rows_each = shape->across ? run : 1, columns = layout->elements / rows_each;
    const int words = run == 1 ? inputs * layout->elements : (int)(shape->read_bytes * layout->elements / 4);
    const int statistics = problem->op == WK_OP_NORM_GRADIENT ? 2 * rows_each : 0;
    const int shared_by_rows = wk_problem_has(problem, WK_SCALE) + wk_problem_has(problem, WK_BIAS);
    const int shared_bits =
        wk_dtype_bits(problem->operand[WK_SCALE].dtype) + wk_dtype_bits(problem->operand[WK_BIAS].dtype);
    const int waiting = layout->ring ? 0 : knob[WK_ROWS_DEPTH] - 1;
    return 18 + 4 * layout->fringe + 4 * rows_each + inputs * layout->elements +
           waiting * (words + statistics + 2) + statistics + shape->sums * columns + (shape->sums ? 20 : 0) +
           (layout->fringe || run == 1 ? shared_by_rows * columns * 3 / 4 : shared_bits * columns / 40) +
           12 * (knob[WK_ROWS_STAGE] != ROWS_HOLD) +
           (shape->across || run == 1 || knob[WK_TILE_K] > 8 ? knob[WK_TILE_K] : 0);
}

static int count_resident(const wk_rows_shape *shape, const wk_device_info *device,
                          const wk_rows_layout *layout, int64_t registers)
{
    const int chip = shape->problem->compute_capability;
    const int most_threads = chip < 80 ? 1024 : chip == 80 || chip == 90 || chip / 10 == 10 ? 2048 : 1536;
    const int64_t allowed = wk_round_up(shape->has_plain_addresses ? registers : 2 * registers, 8);
    const int64_t by_memory = device->shared_bytes_per_processor / (layout->shared_bytes + 1024);
    return (int)wk_max(
        wk_min(wk_min(wk_min(most_threads, REGISTERS / allowed) / layout->threads, by_memory), 16), 1);
}

/* Clusters cannot fill the multiprocessors that their size leaves over in each part of the chip. */
static int64_t count_slots(const wk_device_info *device, int cluster, int resident)
{
    const double usable = cluster <= 2 ? 1 : cluster == 4 ? 0.9 : 0.84;
    return wk_max((int64_t)(usable * device->processors * resident), cluster);
}

static void lay_out_shared(const wk_rows_shape *shape, int64_t most_bytes, const int32_t *knob,
                           wk_rows_layout *layout)
{
    const int teams = knob[WK_TILE_M], run = knob[WK_ROWS_RUN], cluster = knob[WK_ROWS_CLUSTER];
    const int spacing = shape->across ? (int)wk_min(teams, 32) : 1;
    const int senders = (int)wk_divide_up((int64_t)knob[WK_TILE_N] * spacing, 32) * cluster;
    layout->slot_bytes =
        cluster > 1 || (shape->problem->op == WK_OP_NORM && shape->problem->rows.centres) ? 16 : 8;
    const int slots = senders > 1 ? 2 * (shape->across ? run : 1) * teams * senders : 0;
    const int column_bytes =
        shape->sums && teams > spacing ? 4 * (shape->across ? 1 : run) * layout->threads : 0;
    layout->trades = senders > 1;
    layout->shared_bytes =
        ROWS_BARRIER_BYTES + (int)wk_round_up(wk_max((int64_t)slots * layout->slot_bytes, column_bytes), 16);
    const int64_t ring_bytes = (int64_t)knob[WK_ROWS_DEPTH] * layout->threads *
                               ((int)shape->read_bytes * layout->elements + 8 * (shape->across ? run : 1));
    if (shape->sums && shape->can_copy && run * shape->least_bytes >= 4 &&
        knob[WK_ROWS_DEPTH] <= MOST_RING_DEPTH && layout->shared_bytes + ring_bytes <= most_bytes) {
        layout->ring = layout->shared_bytes;
        layout->shared_bytes += (int)ring_bytes;
    }
}

bool wk_rows_lay_out(const wk_rows_shape *shape, const wk_device_info *device, const int32_t *knob,
                     wk_rows_layout *layout)
{
    if (!are_legal(shape, knob))
        return false;
    const int run = knob[WK_ROWS_RUN];
    const int64_t runs = shape->across ? shape->length : shape->length / run;
    const int64_t steps = shape->across ? shape->row_count / run : shape->row_count;
    *layout =
        (wk_rows_layout){.fringe = run > shape->plain_run,
                         .threads = knob[WK_TILE_M] * knob[WK_TILE_N],
                         .groups = wk_divide_up(steps, (int64_t)knob[WK_TILE_M] * knob[WK_ROWS_DEPTH]),
                         .chunks = wk_max(wk_divide_up(runs, (int64_t)knob[WK_TILE_N] * knob[WK_TILE_K]), 1)};
    layout->elements = knob[WK_TILE_K] * run + layout->fringe;
    const int64_t most_bytes = wk_target_shared_bytes(shape->problem->compute_capability, device);
    lay_out_shared(shape, most_bytes, knob, layout);
    const int64_t registers = count_registers(shape, knob, layout);
    layout->resident = count_resident(shape, device, layout, registers);
    layout->slots = count_slots(device, knob[WK_ROWS_CLUSTER], layout->resident);
    const int64_t sections = wk_max(wk_max(layout->chunks, knob[WK_SPLIT_K]), knob[WK_ROWS_CLUSTER]);
    return registers <= wk_min(MOST_REGISTERS, REGISTERS / layout->threads) &&
           layout->shared_bytes <= most_bytes &&
           (knob[WK_ROWS_STAGE] != ROWS_HOLD || layout->chunks <= knob[WK_ROWS_CLUSTER]) &&
           wk_max(layout->groups, 1) <= INT32_MAX / sections;
}

int64_t wk_rows_summary_bytes(const wk_rows_shape *shape, const int32_t *knob)
{
    return knob[WK_ROWS_STAGE] == ROWS_SURVEY ? shape->row_count * knob[WK_SPLIT_K] * ROWS_SUMMARY_BYTES : 0;
}

int64_t wk_rows_workspace_bytes(const wk_rows_shape *shape, const int32_t *knob)
{
    const int64_t parts = knob[WK_ROWS_PARTS] > 1 ? knob[WK_ROWS_PARTS] : 0;
    return wk_rows_summary_bytes(shape, knob) + shape->sums * parts * shape->length * (int64_t)sizeof(float);
}
