/* kernels/map_direct.cu as a family, which takes every map. Its tile is threads x run x turns. */
#include "cuda/families/map_tier.h"
#include "cuda/gpu.h"
#include "cuda/nest.h"

#include <math.h>

enum { THREADS = WK_TILE_M, RUN = WK_TILE_N, TURNS = WK_TILE_K, CROSSES = WK_FIRST_OWN_KNOB };
enum { MOST_THREADS = 512, MOST_RUN = 32, MOST_TURNS = 16 };

/* How many elements, in y's order, lie one after another. */
static int64_t adjacent_elements(const wk_nest *nest, int slot)
{
    int64_t adjacent = 1;
    for (int index = 0; index < nest->count && nest->loop[index].stride[slot] == adjacent; index++)
        adjacent *= nest->loop[index].length;
    return adjacent;
}

static int64_t widest_access(const wk_problem *problem, const wk_nest *nest, int slot, bool crosses)
{
    const bool repeats = crosses ? wk_distinct_elements(nest, slot) == 1 : nest->loop[0].stride[slot] == 0;
    if (repeats && slot != WK_Y)
        return wk_map_is_exact_copy(problem); /* which moves words, and so needs each element */
    if (crosses)
        return adjacent_elements(nest, slot) == wk_nest_steps(nest) ? wk_aligned_elements(problem, slot) : 1;
    wk_nest padded = *nest; /* the kernel sees to the end of a line */
    padded.loop[0].length = MOST_RUN;
    return wk_nest_access(problem, (wk_operand)slot, &padded, NULL);
}

/* Of a kernel that crosses lines: the slots that have one element, of at most a word, for each. */
static int slots_per_line(const wk_problem *problem, const wk_map_layout *layout)
{
    int slots = 0;
    for (int slot = 0; slot < WK_Y; slot++)
        if (layout->access[slot] == 1 && layout->nest.loop[0].stride[slot] == 0 &&
            wk_slot_bits(problem, slot) <= 32)
            slots |= 1 << slot;
    return slots;
}

static double run_instructions(const wk_problem *problem, const wk_map_layout *layout, bool crosses)
{
    const wk_nest *nest = &layout->nest;
    const int division = wk_nest_steps(nest) / layout->box[0] > INT32_MAX ? 60 : 5;
    const double arithmetic = layout->run * wk_map_element_instructions(problem);
    double whole = 8 + arithmetic + (nest->count - 1) * division * (crosses ? 2 : 1), singly = whole;
    for (int slot = 0; slot < MAP_SLOTS; slot++) {
        const int access = layout->access[slot], accesses = access ? layout->run / access : 1;
        if (!wk_problem_has(problem, (wk_operand)slot))
            continue;
        /* Several accesses of a run each meet as many more cache lines. */
        whole += 2 * nest->count + accesses * (access == 1 ? 4 : 1) + accesses * accesses / 2.0;
        singly += 2 * nest->count + 4 * layout->run;
    }
    const int64_t line = nest->loop[0].length;
    const double ragged_warps =
        crosses || line % layout->run == 0 ? 0 : fmin(32.0 * layout->run / (double)line, 1);
    return whole + ragged_warps * (singly + 100); /* the wait for the second round of loads */
}

/* False if the configuration is not legal. */
static bool lay_out(const wk_problem *problem, const int32_t *knob, wk_map_layout *layout)
{
    const int run = knob[RUN], turns = knob[TURNS];
    const bool crosses = knob[CROSSES];
    if (knob[THREADS] % 32 || knob[THREADS] > MOST_THREADS || (run & (run - 1)) || run > MOST_RUN ||
        turns > MOST_TURNS || knob[CROSSES] > 1)
        return false;
    *layout = (wk_map_layout){
        .nest = wk_map_nest(problem), .box = {crosses ? 1 : run, 1, 1}, .run = run, .threads = knob[THREADS]};
    const wk_nest *nest = &layout->nest;
    const int64_t line = nest->loop[0].length, elements = wk_nest_steps(nest);
    if (crosses && (nest->count == 1 || run == 1 || run > line + 1))
        return false;
    for (int slot = 0; slot < MAP_SLOTS; slot++) {
        if (!wk_problem_has(problem, (wk_operand)slot))
            continue;
        layout->access[slot] = (int)wk_min(widest_access(problem, nest, slot, crosses), run);
        layout->piece[slot] = nest->loop[0].stride[slot] ? adjacent_elements(nest, slot) : elements;
        layout->words_in_flight += turns * (slot == WK_Y ? 2 : wk_map_run_words(problem, layout, slot));
    }
    const int64_t runs = crosses ? wk_divide_up(elements, run) : elements / line * wk_divide_up(line, run);
    layout->blocks = wk_divide_up(runs, (int64_t)layout->threads * turns);
    layout->instructions = 10 + turns * run_instructions(problem, layout, crosses);
    /* One store takes a run, and no two threads share a byte. */
    return layout->access[WK_Y] == run && run * wk_slot_bits(problem, WK_Y) >= 8 &&
           layout->blocks <= INT32_MAX && layout->words_in_flight <= WK_MAP_MOST_WORDS;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)problem, (void)device;
    return NULL;
}

static void propose(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                    wk_config config, wk_config_list *list)
{
    wk_map_layout layout;
    for (config.knob[CROSSES] = 0; config.knob[CROSSES] <= 1; config.knob[CROSSES]++)
        if (lay_out(problem, config.knob, &layout)) {
            config.microseconds = wk_map_microseconds(problem, device, &layout);
            wk_config_list_add(list, &config, pins);
        }
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    if (pins->knob[THREADS] != WK_UNPINNED) {
        propose(problem, device, pins,
                (wk_config){.knob = {pins->knob[THREADS], pins->knob[RUN], pins->knob[TURNS], 1}}, list);
        return;
    }
    for (int run = MOST_RUN; run >= 1; run /= 2)
        for (int turns = 1; turns <= MOST_TURNS / 2; turns *= 2)
            for (int threads = 128; threads <= MOST_THREADS; threads *= 2)
                propose(problem, device, pins, (wk_config){.knob = {threads, run, turns, 1}}, list);
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    wk_map_layout layout = {0};
    (void)lay_out(problem, config->knob, &layout);
    const nest_args steps = wk_map_steps(&layout);
    specs[0] = wk_map_spec("map_direct", problem, &layout);
    wk_add_defines(&specs[0],
                   (wk_define[]){{"THREADS", layout.threads},
                                 {"TURNS", config->knob[TURNS]},
                                 {"CROSSES", config->knob[CROSSES]},
                                 {"PER_LINE", config->knob[CROSSES] ? slots_per_line(problem, &layout) : 0},
                                 {"IS_LONG", wk_nest_is_long(&steps)},
                                 {0}});
    return 1;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    wk_map_layout layout = {0};
    (void)lay_out(problem, config->knob, &layout);
    return wk_map_prepare(problem, device, config, &layout, prepared);
}

const wk_family wk_map_direct = {
    .name = "map_direct",
    .op = WK_OP_MAP,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{.name = "crosses"}, {0}},
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = wk_map_launch,
};
