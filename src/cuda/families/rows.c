/* Softmax, the norms and their gradients: kernels/rows.cu as four families. */
#include "rows.h"

#include "core/operations.h"
#include "core/status.h"
#include "cuda/families/rows_tier.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/nest.h"

#include <stdio.h>
#include <stdlib.h>

_Static_assert((int)SLOT_DY == WK_ROWS_DY && (int)SLOT_BIAS == WK_BIAS &&
                   (int)SLOT_MEAN == WK_ROWS_GIVEN_MEAN && (int)SLOT_SCALE == WK_SCALE &&
                   (int)SLOT_INVERSE_DEVIATION == WK_ROWS_GIVEN_INVERSE_DEVIATION &&
                   WK_OP_NORM_GRADIENT - WK_OP_SOFTMAX == ROWS_NORM_GRADIENT,
               "the kernel numbers operands and operations as a problem does");

enum { MOST_LAUNCHES = 3, MOST_LINE_BITS = 5, PARTS_OF_A_LINE = 8 };

/* The launches are a survey if there is one, the kernel that writes, and the sum of its parts if it has
 * several. */
typedef struct {
    wk_rows_shape shape; /* as the kernels see it: with parts, dscale and dbias lie in the workspace */
    wk_problem problem;
    wk_rows_layout layout;
    const int32_t *knob;
    bool surveys, has_parts;
} arrangement;

typedef struct {
    rows_args args; /* without addresses, as are the next */
    column_sums_args sums_args;
    int64_t partial_offset[2];
    int count;
    bool surveys;
    const wk_cuda_kernel *kernel[MOST_LAUNCHES];
    wk_launch_shape launch[MOST_LAUNCHES];
    divisor sections[MOST_LAUNCHES];
} rows_state;

static void arrange(const wk_problem *problem, const wk_device *device, const wk_config *config,
                    arrangement *a)
{
    *a = (arrangement){.shape = wk_rows_shape_of(problem),
                       .problem = *problem,
                       .knob = config->knob,
                       .surveys = config->knob[WK_ROWS_STAGE] == ROWS_SURVEY,
                       .has_parts = config->knob[WK_ROWS_PARTS] > 1};
    (void)wk_rows_lay_out(&a->shape, &device->info, a->knob, &a->layout);
    for (wk_operand sum = WK_SECOND_OUTPUT; a->has_parts && sum <= WK_THIRD_OUTPUT; sum++) {
        if (!wk_problem_has(problem, sum))
            continue;
        a->problem.operand[sum] = (wk_tensor){.dtype = WK_F32, .alignment = WK_USEFUL_ALIGNMENT};
        int64_t stride = 1;
        for (wk_loop *loop = a->shape.along.loop; loop < a->shape.along.loop + a->shape.along.count; loop++) {
            loop->stride[sum] = stride;
            stride *= loop->length;
        }
    }
}

static int access_of(const arrangement *a, wk_operand operand)
{
    const wk_rows_shape *shape = &a->shape;
    const bool has_rows = operand == WK_X || operand == (wk_operand)WK_ROWS_DY || operand == WK_Y;
    const int run = a->knob[WK_ROWS_RUN];
    if (!wk_problem_has(&a->problem, operand) || (!has_rows && (shape->across || a->layout.fringe)))
        return 1;
    if (a->layout.fringe)
        return (int)wk_min(run, 8 * WK_USEFUL_ALIGNMENT / wk_dtype_bits(a->problem.operand[operand].dtype));
    return (int)wk_min(run, shape->across
                                ? wk_nest_access(&a->problem, operand, &shape->rows, &shape->along)
                                : wk_nest_access(&a->problem, operand, &shape->along, &shape->rows));
}

static bool is_long(const wk_rows_shape *shape)
{
    return wk_nest_is_long(&(nest_args){.steps = wk_max(shape->row_count, shape->length)});
}

/* A survey writes no operand, and so is the same kernel whatever the outputs are. */
static wk_kernel_spec rows_spec(const arrangement *a, int stage)
{
    static const struct {
        wk_operand operand;
        const char *type, *access;
    } names[] = {{WK_X, "X_TYPE", "X_ACCESS"},
                 {(wk_operand)WK_ROWS_DY, "DY_TYPE", "DY_ACCESS"},
                 {WK_SCALE, "SCALE_TYPE", "SCALE_ACCESS"},
                 {WK_BIAS, "BIAS_TYPE", "BIAS_ACCESS"},
                 {WK_Y, "Y_TYPE", "Y_ACCESS"},
                 {WK_SECOND_OUTPUT, "SECOND_TYPE", "SECOND_ACCESS"},
                 {WK_THIRD_OUTPUT, "THIRD_TYPE", "THIRD_ACCESS"}};
    const wk_problem *problem = &a->problem;
    wk_kernel_spec spec = {"rows",
                           {{"OPERATION", (int)(problem->op - WK_OP_SOFTMAX)},
                            {"LOGARITHM", problem->rows.logarithm},
                            {"CENTRES", problem->rows.centres},
                            {"STAGE", stage},
                            {"TEAMS", a->knob[WK_TILE_M]},
                            {"TEAM", a->knob[WK_TILE_N]},
                            {"HELD", a->knob[WK_TILE_K]},
                            {"CLUSTER", a->knob[WK_ROWS_CLUSTER]},
                            {"RUN", a->knob[WK_ROWS_RUN]},
                            {"DEPTH", a->knob[WK_ROWS_DEPTH]},
                            {"FRINGE", a->layout.fringe},
                            {"ACROSS", a->shape.across},
                            {"ROW_LOOPS", a->shape.rows.count},
                            {"ALONG_LOOPS", a->shape.along.count},
                            {"IS_LONG", is_long(&a->shape)},
                            {"SLOT_BYTES", a->layout.slot_bytes},
                            {"RING", stage == ROWS_SURVEY ? 0 : a->layout.ring},
                            {"BLOCKS", a->layout.resident}},
                           .compute_capability = problem->compute_capability};
    for (int index = 0; index < WK_COUNT(names); index++) {
        const wk_operand operand = names[index].operand;
        const bool is_used = stage != ROWS_SURVEY || operand < WK_Y;
        wk_add_defines(&spec,
                       (wk_define[]){{names[index].type, is_used ? (int)problem->operand[operand].dtype : 0},
                                     {names[index].access, is_used ? access_of(a, operand) : 1},
                                     {0}});
    }
    return spec;
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    arrangement a;
    arrange(problem, device, config, &a);
    int count = 0;
    specs[count++] = rows_spec(&a, a.knob[WK_ROWS_STAGE]);
    if (a.surveys)
        specs[count++] = rows_spec(&a, ROWS_APPLY);
    if (a.has_parts)
        specs[count++] = (wk_kernel_spec){"column_sums",
                                          {{"SECOND_TYPE", (int)problem->operand[WK_SECOND_OUTPUT].dtype},
                                           {"THIRD_TYPE", (int)problem->operand[WK_THIRD_OUTPUT].dtype},
                                           {"ALONG_LOOPS", a.shape.along.count},
                                           {"IS_LONG", is_long(&a.shape)}},
                                          .compute_capability = problem->compute_capability};
    return count;
}

static rows_args args_of(const arrangement *a)
{
    const wk_rows_shape *shape = &a->shape;
    const int run = a->knob[WK_ROWS_RUN];
    rows_args args = {.rows = wk_nest_args(&shape->rows, shape->across ? run : 1),
                      .along = wk_nest_args(&shape->along, shape->across ? 1 : run),
                      .length = shape->length,
                      .groups = a->layout.groups,
                      .chunks = a->layout.chunks,
                      .splits = a->knob[WK_SPLIT_K],
                      .parts = a->knob[WK_ROWS_PARTS],
                      .inverse_length = (float)(1 / (double)shape->length),
                      .epsilon = a->problem.rows.epsilon};
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        args.run_stride[operand] = (shape->across ? &shape->rows : &shape->along)->loop[0].stride[operand];
    return args;
}

static void add_launch(rows_state *state, const arrangement *a, int64_t groups, int64_t sections)
{
    state->sections[state->count] = wk_divisor(sections);
    state->launch[state->count++] = (wk_launch_shape){
        wk_max(groups, 1) * sections, (unsigned)a->layout.threads, (unsigned)a->layout.shared_bytes,
        (unsigned)a->knob[WK_ROWS_CLUSTER], a->problem.compute_capability >= 90};
}

static void add_column_sums(rows_state *state, const wk_problem *problem, const arrangement *a)
{
    const wk_rows_shape given = wk_rows_shape_of(problem);
    column_sums_args *args = &state->sums_args;
    *args = (column_sums_args){.columns = wk_nest_args(&given.along, 1), .parts = a->knob[WK_ROWS_PARTS]};
    while (args->line_bits < MOST_LINE_BITS && PARTS_OF_A_LINE << args->line_bits < args->parts)
        args->line_bits++;
    state->partial_offset[0] = wk_rows_summary_bytes(&given, a->knob);
    state->partial_offset[1] =
        wk_rows_workspace_bytes(&given, a->knob) - args->parts * given.length * (int64_t)sizeof(float);
    state->launch[state->count++] = (wk_launch_shape){
        (unsigned)wk_divide_up(given.length, COLUMN_SUMS_THREADS >> args->line_bits), COLUMN_SUMS_THREADS,
        8 * COLUMN_SUMS_THREADS, .overlap = problem->compute_capability >= 90};
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    arrangement a;
    arrange(problem, device, config, &a);
    rows_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (rows_state){.args = args_of(&a), .surveys = a.surveys};
    if (a.surveys)
        add_launch(state, &a, a.layout.groups, a.knob[WK_SPLIT_K]);
    add_launch(state, &a, a.shape.sums ? a.knob[WK_ROWS_PARTS] : a.layout.groups,
               a.surveys ? a.layout.chunks : a.knob[WK_ROWS_CLUSTER]);
    if (a.has_parts)
        add_column_sums(state, problem, &a);
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "fma.rn.f32");

    wk_kernel_spec specs[WK_MAX_KERNELS];
    const int count = specialise(problem, device, config, specs);
    for (int index = 0; index < count; index++)
        WK_TRY(wk_cuda_kernel_get(device, &specs[index], &state->kernel[index]));
    return WK_OK;
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const rows_state *state = prepared;
    rows_args args = state->args;
    args.summaries = buffers->workspace;
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        args.operand[operand] = buffers->operand[operand];
    for (int which = 0; args.parts > 1 && which < 2; which++)
        args.operand[SLOT_SECOND + which] = args.summaries + state->partial_offset[which];
    for (int index = 0; index <= state->surveys; index++) {
        args.sections = state->sections[index];
        WK_TRY(wk_cuda_launch(state->kernel[index], &state->launch[index], &args, stream));
    }
    if (args.parts == 1)
        return WK_OK;
    column_sums_args sums = state->sums_args;
    for (int which = 0; which < 2; which++) {
        sums.sums[which] = buffers->operand[WK_SECOND_OUTPUT + which];
        sums.partial[which] = args.operand[SLOT_SECOND + which];
    }
    return wk_cuda_launch(state->kernel[state->count - 1], &state->launch[state->count - 1], &sums, stream);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)problem, (void)device;
    return NULL;
}

static const wk_knob knobs[] = {
    {"stage", (const char *const[]){"hold", "sweep", "survey", NULL}, .orders_sums = true},
    {"run", .orders_sums = true},
    {"cluster", .orders_sums = true},
    {.name = "depth"},
    {"sum_parts", .at_run_time = true},
    {0},
};

#define ROWS_FAMILY(family_name, operation)                                               \
    {                                                                                     \
        .name = (family_name), .op = (operation), .device_kind = WK_CUDA, .knobs = knobs, \
        .supports = supports, .candidates = wk_rows_candidates, .specialise = specialise, \
        .prepare = prepare, .run = run                                                    \
    }

const wk_family wk_softmax_rows = ROWS_FAMILY("softmax_rows", WK_OP_SOFTMAX);
const wk_family wk_softmax_gradient_rows = ROWS_FAMILY("softmax_gradient_rows", WK_OP_SOFTMAX_GRADIENT);
const wk_family wk_norm_rows = ROWS_FAMILY("norm_rows", WK_OP_NORM);
const wk_family wk_norm_gradient_rows = ROWS_FAMILY("norm_gradient_rows", WK_OP_NORM_GRADIENT);
