/* Attention and its gradient on Hopper: kernels/attention_wgmma.cu and attention_gradient_wgmma.cu as
 * families. The tile is the queries of a block, the keys of a step and the head size. The gradient's second
 * pass, by keys, has two knobs of its own. */
#include "core/arithmetic.h"
#include "core/status.h"
#include "cuda/attention_parts.h"
#include "cuda/context.h"
#include "cuda/families/attention_wgmma_launch.h"
#include "cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>

enum { CLUSTER = WK_FIRST_OWN_KNOB, TURNS, KEY_TILE, QUERY_STEP };
enum { MOST_PASSES = 3, MOST_SUMMED_COLUMNS = 320 };
enum { ALL_SHAPES = MOST_GROUPS * WK_MOST_STEP_ROWS / 16, TRIED_SHAPES = 4 };

/* The own rows of a block, and the streamed rows of a step. */
typedef struct {
    int tile, step;
    double microseconds;
} shape;

typedef struct {
    wk_attention_launch passes[MOST_PASSES];
    int pass_count;
    wk_row_terms terms; /* without a kernel in the forward pass */
    wk_device *device;
} attention_state;

static bool is_forward(const wk_problem *problem)
{
    return problem->op == WK_OP_ATTENTION;
}

static int padded_columns(const wk_problem *problem)
{
    return wk_attention_padded_size(problem, OF_HEAD) + wk_attention_padded_size(problem, OF_VALUE);
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    static const int mapped[] = {WK_QUERY, WK_KEY, WK_VALUE, WK_Y, WK_ATTENTION_DY, WK_DKEY, WK_DVALUE};
    const wk_attention_sizes sizes = wk_attention_sizes_of(problem);
    if (device->info.compute_capability != 90 || problem->compute_capability != 90)
        return "needs compute capability 9.0";
    if (problem->operand[WK_QUERY].dtype == WK_F32)
        return "needs f16 or bf16";
    if (sizes.queries == 0 || sizes.keys == 0 || sizes.queries > INT32_MAX / 4)
        return "needs a key, and from 1 to 2^29 queries";
    for (int i = 0; i < (is_forward(problem) ? 4 : WK_COUNT(mapped)); i++)
        if (!wk_attention_can_map(&problem->operand[mapped[i]]))
            return "needs rows of adjacent elements, in multiples of 8, each aligned to 16 bytes";
    /* Costs may not choose the family then, and decoding needs one that splits the keys. */
    if (problem->batch_invariant && is_forward(problem) && sizes.queries < SLAB_ROWS)
        return "needs 64 queries under batch_invariant";
    return wk_attention_size_limit(problem);
}

/* The passes by queries or by keys: how many, or 0 if they do not fit. Where the registers cannot hold dkey
 * beside dvalue, each gets a pass. */
static int fit_side(const wk_problem *problem, const wk_device *device, bool by_keys, shape tried,
                    int cluster, wk_attention_pass *passes)
{
    const int count = by_keys && padded_columns(problem) > MOST_SUMMED_COLUMNS ? 2 : 1;
    for (int i = 0; i < count; i++) {
        passes[i] = (wk_attention_pass){
            .by_keys = by_keys,
            .sums = {!is_forward(problem) && i == 0, is_forward(problem) || (by_keys && i == count - 1)},
            .tile_rows = tried.tile,
            .step_rows = tried.step,
            .cluster_blocks = cluster};
        if (!wk_attention_fit_pass(problem, &device->info, &passes[i]))
            return 0;
    }
    return count;
}

/* Only the forward pass's step changes a result's bits, so batch_invariant fixes it. */
static bool may_try(const wk_problem *problem, const wk_config *pins, bool by_keys, shape tried)
{
    const int invariant_step = padded_columns(problem) > 256 || problem->operand[WK_MASK].dtype ? 64 : 128;
    if (problem->batch_invariant && is_forward(problem) && tried.step != invariant_step)
        return false;
    return wk_pinned_or(pins, by_keys ? KEY_TILE : WK_TILE_M, tried.tile) == tried.tile &&
           wk_pinned_or(pins, by_keys ? QUERY_STEP : WK_TILE_N, tried.step) == tried.step;
}

static int cheaper_first(const void *first, const void *second)
{
    const shape *a = first, *b = second;
    if (a->microseconds != b->microseconds)
        return a->microseconds < b->microseconds ? -1 : 1;
    return a->tile != b->tile ? a->tile - b->tile : a->step - b->step;
}

/* Lists one side's shapes that fit, the best first, and gives the number that are worth trying. */
static int rank_shapes(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       bool by_keys, int cluster, shape shapes[ALL_SHAPES])
{
    int count = 0;
    for (int i = 0; i < ALL_SHAPES; i++) {
        shape tried = {SLAB_ROWS * (1 + i % MOST_GROUPS), 16 * (1 + i / MOST_GROUPS), 0};
        wk_attention_pass passes[MOST_PASSES];
        const int fitted = may_try(problem, pins, by_keys, tried)
                               ? fit_side(problem, device, by_keys, tried, cluster, passes)
                               : 0;
        for (int pass = 0; pass < fitted; pass++)
            tried.microseconds += passes[pass].microseconds;
        if (fitted)
            shapes[count++] = tried;
    }
    qsort(shapes, (size_t)count, sizeof *shapes, cheaper_first);
    /* The model is least sure of the number of warpgroups, so the last has another than the best, unless that
     * is hopeless. */
    const int places = is_forward(problem) ? TRIED_SHAPES : TRIED_SHAPES / 2;
    for (int i = places - 1; i < count && shapes[i].microseconds < 1.25 * shapes[0].microseconds; i++)
        if (shapes[i].tile != shapes[0].tile) {
            shapes[places - 1] = shapes[i];
            break;
        }
    return (int)wk_min(count, places);
}

/* Guesses, which only set the order in which the tuner tries these two knobs. */
static double preference(const wk_problem *problem, int cluster, int turns)
{
    static const double of_turns[] = {[TURNS_NONE] = 1.02, [TURNS_EARLY] = 1.005, [TURNS_LATE] = 1};
    const bool sharing_pays = padded_columns(problem) >= 256 && !problem->attention.causal;
    return of_turns[turns] * (cluster == 1 ? 1 : sharing_pays ? 0.99 : 1.01);
}

static void add_turns(const wk_problem *problem, wk_config config, const wk_config *pins,
                      wk_config_list *list)
{
    const double microseconds = config.microseconds;
    for (int turns = TURNS_NONE; turns <= TURNS_LATE; turns++) {
        config.knob[TURNS] = turns;
        config.microseconds = microseconds * preference(problem, config.knob[CLUSTER], turns);
        wk_config_list_add(list, &config, pins);
    }
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const bool is_gradient = !is_forward(problem);
    const double terms = is_gradient ? wk_row_terms_microseconds(problem, device) : 0;
    for (int cluster = 1; cluster <= 2; cluster++) {
        shape by_queries[ALL_SHAPES], by_keys[ALL_SHAPES] = {0};
        const int firsts = rank_shapes(problem, device, pins, false, cluster, by_queries),
                  seconds = is_gradient ? rank_shapes(problem, device, pins, true, cluster, by_keys) : 1;
        for (int i = 0; i < firsts * seconds; i++) {
            const shape first = by_queries[i / seconds], second = by_keys[i % seconds];
            const wk_config config = {.knob = {first.tile, first.step,
                                               wk_attention_padded_size(problem, OF_HEAD), 1,
                                               cluster, [KEY_TILE] = second.tile, second.step},
                                      .workspace_bytes = is_gradient ? wk_row_terms_bytes(problem) : 0,
                                      .microseconds = terms + first.microseconds + second.microseconds};
            add_turns(problem, config, pins, list);
        }
    }
}

static int passes_of(const wk_problem *problem, const wk_device *device, const wk_config *config,
                     wk_attention_pass passes[MOST_PASSES])
{
    const int32_t *knob = config->knob;
    const shape by_queries = {knob[WK_TILE_M], knob[WK_TILE_N], 0},
                by_keys = {knob[KEY_TILE], knob[QUERY_STEP], 0};
    const int first = fit_side(problem, device, false, by_queries, knob[CLUSTER], passes);
    return is_forward(problem)
               ? first
               : first + fit_side(problem, device, true, by_keys, knob[CLUSTER], passes + first);
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    wk_attention_pass passes[MOST_PASSES];
    int count = passes_of(problem, device, config, passes);
    for (int i = 0; i < count; i++)
        specs[i] = wk_attention_pass_spec(problem, &passes[i], config->knob[TURNS]);
    if (!is_forward(problem))
        specs[count++] = wk_row_terms_spec(problem);
    return count;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    wk_attention_pass passes[MOST_PASSES];
    attention_state *state = prepared->state = aligned_alloc(_Alignof(attention_state), sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (attention_state){.pass_count = passes_of(problem, device, config, passes), .device = device};
    for (int i = 0; i < state->pass_count; i++)
        WK_TRY(
            wk_attention_pass_prepare(problem, device, &passes[i], config->knob[TURNS], &state->passes[i]));
    const char *type = wk_dtype_name(problem->operand[WK_QUERY].dtype);
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "wgmma.m64n%dk16.%s",
                   config->knob[WK_TILE_N], type);
    return is_forward(problem) ? WK_OK : wk_row_terms_prepare(problem, device, &state->terms);
}

static wk_status run(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const attention_state *state = prepared;
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(state->device, &scope));
    wk_status status = state->terms.kernel ? wk_row_terms_launch(&state->terms, buffers, stream) : WK_OK;
    for (int i = 0; i < state->pass_count && status == WK_OK; i++)
        status = wk_attention_pass_launch(state->device, &state->passes[i], buffers, stream);
    return wk_gpu_leave(&scope, status);
}

static const char *const turn_words[] = {"none", "early", "late", NULL};

#define FAMILY(family_name, operation, ...)                                                              \
    {                                                                                                    \
        .name = (family_name), .op = (operation), .device_kind = WK_CUDA, .tensor_cores = true,          \
        .knobs =                                                                                         \
            (const wk_knob[]){{.name = "cluster"}, {.name = "turns", .words = turn_words}, __VA_ARGS__}, \
        .supports = supports, .candidates = candidates, .specialise = specialise, .prepare = prepare,    \
        .run = run,                                                                                      \
    }

const wk_family wk_attention_wgmma = FAMILY("attention_wgmma", WK_OP_ATTENTION, {0});
const wk_family wk_attention_gradient_wgmma = FAMILY("attention_gradient_wgmma", WK_OP_ATTENTION_GRADIENT,
                                                     {.name = "key_tile"}, {.name = "query_step"}, {0});
