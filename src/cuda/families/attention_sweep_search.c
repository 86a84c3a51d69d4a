/* Which sweeps are legal, and which are worth trying. */
#include "cuda/families/attention_sweeps.h"

#include "attention_merge.h"
#include "core/tensor.h"
#include "cuda/attention_parts.h"
#include "cuda/runs.h"
#include "cuda/target.h"

enum { MOST_SWEEPS = 192, MOST_SPLITS = 1024, LEAST_SPLIT_ROWS = 128, INVARIANT_SPLIT_ROWS = 512 };
enum { REGISTERS = 65536, MOST_THREAD_REGISTERS = 256, MOST_BLOCKS = 16, RESERVED_SHARED_BYTES = 1024 };

static bool has_rows_of_queries(const wk_problem *problem, int operand)
{
    const bool is_gradient = problem->op == WK_OP_ATTENTION_GRADIENT;
    return wk_problem_has(problem, (wk_operand)operand) && operand != WK_KEY && operand != WK_VALUE &&
           !(is_gradient && operand > WK_DQUERY);
}

/* A group's few queries then share a tile, and their keys are read once. */
static void join_group_to_queries(wk_problem *problem)
{
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    if (problem->attention.causal || sizes.group * sizes.queries > INT32_MAX / 2)
        return;
    wk_problem joined = *problem;
    for (int operand = 0; operand < WK_OPERANDS; operand++) {
        wk_tensor *tensor = &joined.operand[operand];
        const int64_t head = tensor->strides[WK_AXIS_HEAD], row = tensor->strides[WK_AXIS_ROW];
        if (!has_rows_of_queries(problem, operand))
            continue;
        if (sizes.group == 1 || (sizes.queries > 1 && head != sizes.queries * row))
            return;
        wk_tensor_set_axis(tensor, WK_AXIS_ROW, sizes.group * sizes.queries, sizes.queries > 1 ? row : head);
        wk_tensor_set_axis(tensor, WK_AXIS_HEAD, sizes.key_heads, sizes.group * head);
    }
    *problem = joined;
}

wk_attention_job wk_attention_job_of(const wk_problem *problem, const wk_device *device, bool tensor_cores)
{
    wk_attention_job job = {.problem = *problem, .device = device, .tensor_cores = tensor_cores};
    join_group_to_queries(&job.problem);
    job.sizes = wk_attention_sizes_of(&job.problem);
    job.head_columns = (int)wk_round_up(job.sizes.head_size, 32);
    job.value_columns = (int)wk_round_up(job.sizes.value_size, 32);
    job.element_bytes = wk_dtype_bits(problem->operand[WK_QUERY].dtype) / 8;
    job.access = WK_USEFUL_ALIGNMENT;
    static const int inputs[] = {WK_QUERY, WK_KEY, WK_VALUE, WK_ATTENTION_DY};
    for (int index = 0; index < WK_COUNT(inputs); index++) {
        const wk_tensor *tensor = &problem->operand[inputs[index]];
        if (tensor->dtype)
            job.access =
                (int)wk_min(job.access, wk_run_along(tensor, WK_AXIS_COLUMN, tensor->shape[WK_AXIS_COLUMN]));
    }
    return job;
}

static wk_attention_sweep read_knobs(wk_attention_role role, const int32_t *knob)
{
    if (role == WK_SWEEP_FOR_DQUERY)
        return (wk_attention_sweep){role,
                                    knob[WK_KNOB_DQUERY_ROWS],
                                    knob[WK_KNOB_DQUERY_STEP],
                                    knob[WK_KNOB_DQUERY_WARP_ROWS],
                                    knob[WK_KNOB_DQUERY_STAGES],
                                    1};
    return (wk_attention_sweep){role,
                                knob[WK_TILE_M],
                                knob[WK_TILE_N],
                                knob[WK_KNOB_WARP_ROWS],
                                knob[WK_KNOB_STAGES],
                                knob[WK_SPLIT_K]};
}

int wk_attention_sweeps_of(const wk_attention_job *job, const wk_config *config, wk_attention_sweep sweeps[2])
{
    const bool is_forward = job->problem.op == WK_OP_ATTENTION;
    sweeps[0] = read_knobs(is_forward ? WK_SWEEP_FOR_Y : WK_SWEEP_FOR_DKEY_AND_DVALUE, config->knob);
    sweeps[1] = read_knobs(WK_SWEEP_FOR_DQUERY, config->knob);
    return is_forward ? 1 : 2;
}

int wk_attention_part_columns(const wk_attention_job *job, wk_attention_role role, int result)
{
    if (role == WK_SWEEP_FOR_Y)
        return result == 0 ? job->value_columns : 2;
    return result == 0 ? job->head_columns : job->value_columns;
}

/* Beside those that are held: for addresses, fragments, and loads that pass through registers. */
static int other_registers(const wk_attention_job *job)
{
    const bool loads_pass = job->problem.compute_capability < 80 || job->access * job->element_bytes < 16;
    const bool has_mask = wk_problem_has(&job->problem, (wk_operand)WK_MASK);
    return job->tensor_cores && !loads_pass && !has_mask ? 64 : 96;
}

static int count_resident_blocks(const wk_attention_job *job, const wk_attention_extent *extent)
{
    const int64_t shared = wk_min(
        job->device->info.shared_bytes_per_processor,
        wk_target_shared_bytes(job->problem.compute_capability, &job->device->info) + RESERVED_SHARED_BYTES);
    const int reserved = job->problem.compute_capability < 80 ? 0 : RESERVED_SHARED_BYTES;
    /* Each of four schedulers has its own registers. */
    const int warps =
        REGISTERS / 4 / 32 / (int)wk_round_up(extent->held_registers + other_registers(job), 8) * 4;
    return (int)wk_min(wk_min(shared / (extent->shared_bytes + reserved), warps * 32 / extent->threads),
                       MOST_BLOCKS);
}

wk_attention_extent wk_attention_extent_of(const wk_attention_job *job, const wk_attention_sweep *sweep)
{
    const wk_attention_sizes *sizes = &job->sizes;
    const bool is_forward = sweep->role == WK_SWEEP_FOR_Y,
               by_keys = sweep->role == WK_SWEEP_FOR_DKEY_AND_DVALUE;
    const int both = job->head_columns + job->value_columns;
    wk_attention_extent extent = {.heads = sizes->batch * (by_keys ? sizes->key_heads : sizes->heads),
                                  .rows = by_keys ? sizes->keys : sizes->queries,
                                  .head_steps =
                                      wk_divide_up(by_keys ? sizes->queries : sizes->keys, sweep->step_rows),
                                  .apart = by_keys && both > WK_MAX_HEAD_SIZE,
                                  .threads = sweep->tile_rows / sweep->warp_rows * 32};
    extent.tiles = wk_divide_up(extent.rows, sweep->tile_rows);
    extent.steps = extent.head_steps * (by_keys ? sizes->group : 1);
    extent.blocks = extent.heads * extent.tiles * sweep->splits * (1 + extent.apart);

    const int own_bytes = (is_forward ? job->head_columns : both) * job->element_bytes;
    const int swept_bytes = both * job->element_bytes + (by_keys ? (int)sizeof(row_terms) : 0);
    extent.shared_bytes = sweep->tile_rows * own_bytes + sweep->stages * sweep->step_rows * swept_bytes;
    const int sums = is_forward     ? job->value_columns
                     : !by_keys     ? job->head_columns
                     : extent.apart ? (int)wk_max(job->head_columns, job->value_columns)
                                    : both;
    extent.held_registers = sweep->warp_rows * (sums + (is_forward ? 1 : 2) * sweep->step_rows) / 32;
    extent.resident_blocks = count_resident_blocks(job, &extent);
    for (int result = 0; result < 2 && sweep->splits > 1; result++)
        extent.part_bytes[result] = extent.heads * sweep->splits * extent.rows * (int64_t)sizeof(float) *
                                    wk_attention_part_columns(job, sweep->role, result);
    return extent;
}

static bool is_legal(const wk_attention_job *job, const wk_attention_sweep *sweep)
{
    if (sweep->splits > MOST_SPLITS)
        return false;
    const wk_attention_extent extent = wk_attention_extent_of(job, sweep);
    const int64_t merging_warps = extent.heads * extent.rows * (WK_MAX_HEAD_SIZE / MERGE_COLUMNS);
    return extent.shared_bytes <=
               wk_target_shared_bytes(job->problem.compute_capability, &job->device->info) &&
           extent.held_registers + other_registers(job) <= MOST_THREAD_REGISTERS &&
           wk_max(extent.blocks, 2 * extent.steps) <= INT32_MAX &&
           (sweep->splits == 1 || merging_warps <= INT32_MAX / 2);
}

typedef struct {
    wk_attention_sweep items[MOST_SWEEPS];
    double microseconds[MOST_SWEEPS];
    int count, best;
} sweep_list;

static bool meets(int32_t pinned, int value)
{
    return pinned == WK_UNPINNED || pinned == value;
}

static void add_sweep(const wk_attention_job *job, const wk_attention_sweep *sweep,
                      const wk_attention_sweep *pins, sweep_list *list)
{
    if (!meets(pins->tile_rows, sweep->tile_rows) || !meets(pins->step_rows, sweep->step_rows) ||
        !meets(pins->warp_rows, sweep->warp_rows) || !meets(pins->stages, sweep->stages) ||
        !is_legal(job, sweep))
        return;
    list->items[list->count] = *sweep;
    list->microseconds[list->count] = wk_attention_sweep_microseconds(job, sweep);
    if (list->microseconds[list->count] < list->microseconds[list->best])
        list->best = list->count;
    list->count++;
}

/* No split, and those that fill the GPU or half of it. The parts stay smaller than what a split reads. */
static void add_splits(const wk_attention_job *job, wk_attention_sweep sweep, const wk_attention_sweep *pins,
                       sweep_list *list)
{
    const wk_attention_extent whole = wk_attention_extent_of(job, &sweep);
    const int64_t places = (int64_t)job->device->info.processors * whole.resident_blocks;
    const int64_t most =
        wk_min(whole.steps * sweep.step_rows / wk_max(2 * whole.rows, LEAST_SPLIT_ROWS), MOST_SPLITS);
    sweep.splits = pins->splits == WK_UNPINNED ? 1 : pins->splits;
    add_sweep(job, &sweep, pins, list);
    for (int halves = 1; halves <= 2 && pins->splits == WK_UNPINNED && whole.blocks > 0; halves++) {
        const int64_t splits = wk_min(places * halves / 2 / whole.blocks, most);
        if (splits > sweep.splits) {
            sweep.splits = (int)splits;
            add_sweep(job, &sweep, pins, list);
        }
    }
}

/* Only the steps and the splits order the sums, so these two follow from one sample. */
static bool pin_invariant_order(const wk_attention_job *job, wk_attention_sweep *pins)
{
    wk_attention_sweep least = {pins->role, 16, 32, 16, 1, 1};
    while (least.step_rows > 8 && !is_legal(job, &least))
        least.step_rows /= 2;
    const int64_t split_rows = wk_max(INVARIANT_SPLIT_ROWS, 2 * job->sizes.group * job->sizes.queries);
    if (pins->role == WK_SWEEP_FOR_Y && job->sizes.queries <= 64)
        least.splits = (int)wk_min(wk_max(job->sizes.keys / split_rows, 1), MOST_SPLITS);
    const bool agrees = meets(pins->step_rows, least.step_rows) && meets(pins->splits, least.splits);
    pins->step_rows = least.step_rows;
    pins->splits = least.splits;
    return agrees;
}

static void list_sweeps(const wk_attention_job *job, wk_attention_sweep pins, sweep_list *list)
{
    list->count = list->best = 0;
    if (job->problem.batch_invariant && !pin_invariant_order(job, &pins))
        return;
    const int least_step = job->tensor_cores ? 16 : 8;
    for (int warp_rows = 16; warp_rows <= 32; warp_rows *= 2)
        for (int warps = 1; warps <= 8; warps *= 2)
            for (int step_rows = least_step; step_rows <= 8 * least_step; step_rows *= 2)
                for (int stages = 1; stages <= 2; stages++)
                    add_splits(
                        job,
                        (wk_attention_sweep){pins.role, warps * warp_rows, step_rows, warp_rows, stages, 1},
                        &pins, list);
}

static void add_config(const wk_attention_job *job, const sweep_list lists[2], int first, int second,
                       const wk_config *pins, wk_config_list *list)
{
    const wk_attention_sweep *chief = &lists[0].items[first], *other = &lists[1].items[second];
    const wk_attention_extent extent = wk_attention_extent_of(job, chief);
    wk_config config = {.knob = {chief->tile_rows, chief->step_rows, job->head_columns, chief->splits,
                                 chief->warp_rows, chief->stages},
                        .workspace_bytes = extent.part_bytes[0] + extent.part_bytes[1],
                        .microseconds = lists[0].microseconds[first]};
    if (job->problem.op == WK_OP_ATTENTION_GRADIENT) {
        config.knob[WK_KNOB_DQUERY_ROWS] = other->tile_rows;
        config.knob[WK_KNOB_DQUERY_STEP] = other->step_rows;
        config.knob[WK_KNOB_DQUERY_WARP_ROWS] = other->warp_rows;
        config.knob[WK_KNOB_DQUERY_STAGES] = other->stages;
        config.workspace_bytes += wk_row_terms_bytes(&job->problem);
        config.microseconds +=
            lists[1].microseconds[second] + wk_row_terms_microseconds(&job->problem, job->device);
    }
    wk_config_list_add(list, &config, pins);
}

/* A gradient's sweeps do not depend on each other, so each is tried beside the best of the other. */
void wk_attention_list_sweeps(const wk_attention_job *job, const wk_config *pins, wk_config_list *list)
{
    wk_attention_sweep pinned[2];
    sweep_list lists[2] = {0};
    const int count = wk_attention_sweeps_of(job, pins, pinned);
    for (int index = 0; index < count; index++) {
        list_sweeps(job, pinned[index], &lists[index]);
        if (lists[index].count == 0)
            return;
    }
    for (int first = 0; first < lists[0].count; first++)
        add_config(job, lists, first, lists[1].best, pins, list);
    for (int second = 0; second < lists[1].count; second++)
        if (second != lists[1].best)
            add_config(job, lists, lists[0].best, second, pins, list);
}
