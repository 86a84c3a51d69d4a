/* kernels/map_tiled.cu as a family. Its tile's three lengths are along the axes that `choose_axes` picks. */
#include "cuda/families/map_tier.h"
#include "cuda/gpu.h"
#include "cuda/nest.h"
#include "parts/map_staging.h"

enum { RUN = WK_FIRST_OWN_KNOB };
enum { LEAST_TILE = 1024, MOST_TILE = 32768, MOST_WHOLE_AXIS = 256, MOST_RUN = 32, MOST_TURNS = 16 };
static const double barrier_slowdown = 1.03;
static const int order_of_y[MAP_AXES] = {0, 1, 2};

typedef struct {
    wk_nest nest;        /* the tile's axes first, in y's order */
    int order[MAP_AXES]; /* the same axes as the staged inputs have them, the fastest first */
    unsigned staged;     /* a bit for each slot */
} tile_axes;

typedef struct {
    wk_map_layout map;
    int step[MAP_AXES], group; /* as in the kernel */
} tile_layout;

/* Whether an input's first or second fastest loop is not y's, other than by a broadcast. */
static bool is_turned(const wk_nest *nest, int slot)
{
    if (nest->count < 2 || nest->loop[0].stride[slot] == 0)
        return false;
    return wk_fastest_loop(nest, slot, 0) > 0 ||
           (nest->loop[1].stride[slot] && wk_fastest_loop(nest, slot, 1) > 1);
}

/* The largest turned input, or -1. */
static int find_leader(const wk_problem *problem, const wk_nest *nest)
{
    int leader = -1;
    int64_t most = 0;
    for (int slot = 0; slot < WK_Y; slot++) {
        const int64_t bits = wk_distinct_elements(nest, slot) * wk_slot_bits(problem, slot);
        if (bits > most && is_turned(nest, slot)) {
            most = bits;
            leader = slot;
        }
    }
    return leader;
}

/* The fastest loops of y and of the leader, and the next of whichever has the shorter lines. */
static unsigned choose_axes(const wk_problem *problem, const wk_nest *nest, int leader)
{
    const int fastest = wk_fastest_loop(nest, leader, 0);
    const unsigned chosen = 1U | 1U << (fastest ? fastest : 1);
    const bool leader_is_shorter =
        fastest == 0 || nest->loop[fastest].length * wk_slot_bits(problem, leader) <
                            nest->loop[0].length * wk_slot_bits(problem, WK_Y);
    const int next = leader_is_shorter ? wk_fastest_loop(nest, leader, chosen) : -1;
    return chosen | 1U << (next >= 0 ? next : __builtin_ctz(~chosen));
}

/* Those along which the operand does not move come last. */
static void order_axes(const wk_nest *nest, int slot, int order[MAP_AXES])
{
    unsigned taken = ~0U << MAP_AXES;
    for (int place = 0; place < MAP_AXES; place++) {
        const int fastest = wk_fastest_loop(nest, slot, taken);
        order[place] = fastest >= 0 ? fastest : __builtin_ctz(~taken);
        taken |= 1U << order[place];
    }
}

static tile_axes axes_of(const wk_problem *problem)
{
    wk_nest nest = wk_map_nest(problem);
    const int leader = find_leader(problem, &nest);
    const unsigned chosen = choose_axes(problem, &nest, leader);
    if (nest.count < MAP_AXES)
        nest.loop[nest.count++] = (wk_loop){.length = 1};
    tile_axes axes = {.nest.count = nest.count};
    for (int index = 0, inside = 0, outside = MAP_AXES; index < nest.count; index++)
        axes.nest.loop[chosen >> index & 1 ? inside++ : outside++] = nest.loop[index];
    order_axes(&axes.nest, leader, axes.order);
    for (int slot = 0; slot < WK_Y; slot++) {
        int order[MAP_AXES];
        order_axes(&axes.nest, slot, order);
        const bool agrees = order[0] == axes.order[0] && order[1] == axes.order[1];
        axes.staged |= (unsigned)(agrees && is_turned(&nest, slot)) << slot;
    }
    return axes;
}

/* Follows the axes in this order for as long as the tile's elements are adjacent in an operand. Sets the
 * piece, and gives the widest access that never leaves one. */
static int64_t find_piece(const wk_problem *problem, wk_map_layout *map, int slot, const int order[MAP_AXES])
{
    int64_t piece = 1, line = 1;
    unsigned joined = 0;
    for (int place = 0; place < MAP_AXES && piece == line; place++) {
        const wk_loop *loop = &map->nest.loop[order[place]];
        if (loop->stride[slot] != line)
            break;
        piece *= map->box[order[place]];
        line *= loop->length;
        joined |= 1U << order[place];
    }
    map->piece[slot] = wk_min(piece, line);
    const bool has_spare_nibble = problem->operand[slot].dtype == WK_S4 && line % 2;
    int64_t multiples = wk_aligned_elements(problem, slot) | piece | (line + has_spare_nibble);
    for (int index = 0; index < map->nest.count; index++)
        multiples |= joined >> index & 1 ? 0 : map->nest.loop[index].stride[slot];
    return multiples & -multiples;
}

static bool offsets_fit(const wk_map_layout *map, int slot)
{
    double last = 0;
    for (int axis = 0; axis < MAP_AXES; axis++)
        last += (double)(map->box[axis] - 1) * (double)map->nest.loop[axis].stride[slot];
    return last <= INT32_MAX;
}

static int turns_of(const wk_map_layout *map, int64_t access)
{
    return (int)wk_divide_up(map->box[0] * map->box[1] * map->box[2], MAP_TILE_THREADS * access);
}

/* Lanes that are a group apart may meet in a bank, and each further round takes as long as four instructions.
 */
static int pick_instructions(const tile_layout *layout, int bits, int access)
{
    const wk_map_layout *map = &layout->map;
    const int apart = layout->group * bits / 8 + GAP_BYTES(bits, access, layout->group);
    const int64_t lanes = wk_min(wk_max(map->box[0] / map->run, 1), 32);
    const int rounds = (int)wk_max(lanes * wk_min(apart & -apart, 128) / 128, 1);
    return (map->box[0] % map->run ? 6 : 2) + 4 * (rounds - 1);
}

static bool add_staged(const wk_problem *problem, const tile_axes *axes, int slot, tile_layout *layout)
{
    wk_map_layout *map = &layout->map;
    const int bits = wk_slot_bits(problem, slot), tile = (int)(map->box[0] * map->box[1] * map->box[2]);
    const int access = map->access[slot] = (int)find_piece(problem, map, slot, axes->order);
    const int turns = turns_of(map, access);
    map->shared_bytes += STAGING_BYTES(tile, bits, access, layout->group);
    map->words_in_flight += turns * (int)wk_divide_up((int64_t)access * bits, 32);
    map->instructions +=
        7 * turns + turns_of(map, map->run) * map->run * pick_instructions(layout, bits, access);
    return access * bits >= 8 && turns <= MAP_MOST_TURNS;
}

static void add_unstaged(const wk_problem *problem, int slot, wk_map_layout *map)
{
    const wk_loop *loop = map->nest.loop;
    const int64_t widest = find_piece(problem, map, slot, order_of_y);
    const bool repeats = loop[0].stride[slot] == 0 &&
                         (map->box[0] % map->run == 0 || (loop[1].stride[slot] | loop[2].stride[slot]) == 0);
    map->access[slot] = repeats ? 0 : (int)wk_min(widest, map->run);
    map->piece[slot] = loop[0].stride[slot] ? map->piece[slot] : MOST_TILE;
    const int turns = turns_of(map, map->run);
    map->words_in_flight += slot == WK_Y ? 0 : turns * wk_map_run_words(problem, map, slot);
    map->instructions += 7 * turns * (repeats ? 1 : map->run / map->access[slot]);
}

/* False if the configuration is not legal. */
static bool lay_out(const wk_problem *problem, const tile_axes *axes, const int32_t *knob,
                    tile_layout *layout)
{
    const int run = knob[RUN];
    if ((double)knob[0] * knob[1] * knob[2] > MOST_TILE || run < 1 || run > MOST_RUN || (run & (run - 1)))
        return false;
    *layout = (tile_layout){.map = {.nest = axes->nest,
                                    .box = {knob[0], knob[1], knob[2]},
                                    .run = run,
                                    .threads = MAP_TILE_THREADS},
                            .step = {1, 1, 1}};
    wk_map_layout *map = &layout->map;
    for (int place = 0, step = 1; place < MAP_AXES; step *= knob[axes->order[place++]])
        layout->step[axes->order[place]] = step;
    layout->group = knob[0] > run && layout->step[0] > 1 ? run * layout->step[0]
                                                         : (int)wk_max(run / knob[0], 1) * layout->step[1];
    map->instructions =
        20 + 10 * map->nest.count + turns_of(map, run) * run * wk_map_element_instructions(problem);
    map->blocks = 1;
    for (int index = 0; index < map->nest.count; index++)
        map->blocks *= wk_divide_up(map->nest.loop[index].length, index < MAP_AXES ? knob[index] : 1);

    bool is_legal = turns_of(map, run) <= MOST_TURNS && map->blocks <= INT32_MAX;
    for (int slot = 0; slot < MAP_SLOTS && is_legal; slot++) {
        is_legal = offsets_fit(map, slot);
        if (axes->staged >> slot & 1)
            is_legal &= add_staged(problem, axes, slot, layout);
        else if (wk_problem_has(problem, (wk_operand)slot))
            add_unstaged(problem, slot, map);
    }
    /* One store takes a run, and no two threads share a byte. */
    return is_legal && map->access[WK_Y] == run && run * wk_slot_bits(problem, WK_Y) >= 8 &&
           map->words_in_flight <= WK_MAP_MOST_WORDS;
}

static const char *supports(const wk_problem *problem, const wk_device *device)
{
    (void)device;
    const wk_nest nest = wk_map_nest(problem);
    return find_leader(problem, &nest) < 0 ? "needs an input whose fastest axes lie in another order than y's"
                                           : NULL;
}

/* The two longest runs that are legal. */
static void propose(const wk_problem *problem, const wk_device *device, const tile_axes *axes,
                    const wk_config *pins, wk_config config, wk_config_list *list)
{
    const bool is_pinned = pins->knob[RUN] != WK_UNPINNED;
    int run = wk_pinned_or(pins, RUN, 128 / wk_slot_bits(problem, WK_Y));
    for (int wanted = 2; run >= 1 && wanted > 0; run = is_pinned ? 0 : run / 2) {
        tile_layout layout;
        config.knob[RUN] = run;
        if (!lay_out(problem, axes, config.knob, &layout) ||
            layout.map.shared_bytes > device->info.shared_bytes_per_block)
            continue;
        config.microseconds = barrier_slowdown * wk_map_microseconds(problem, device, &layout.map);
        wk_config_list_add(list, &config, pins);
        wanted--;
    }
}

/* Powers of two, up to the first that covers the axis, and then all of a short axis. 0 after the last. */
static int32_t next_length(int32_t length, const wk_loop *axis)
{
    if (length < axis->length && length < MOST_TILE)
        return 2 * length;
    return length > axis->length && axis->length <= MOST_WHOLE_AXIS && length > 2 ? (int32_t)axis->length : 0;
}

static void candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list)
{
    const tile_axes axes = axes_of(problem);
    const wk_loop *loop = axes.nest.loop;
    if (pins->knob[WK_TILE_M] != WK_UNPINNED) {
        propose(problem, device, &axes, pins,
                (wk_config){.knob = {pins->knob[0], pins->knob[1], pins->knob[2], 1}}, list);
        return;
    }
    const int64_t least = wk_min(LEAST_TILE, loop[0].length * loop[1].length * loop[2].length);
    const bool needs_depth = axes.order[2] != 2 || loop[0].length * loop[1].length < MOST_TILE;
    for (int32_t k = 1; k; k = needs_depth ? next_length(k, &loop[2]) : 0)
        for (int32_t n = 1; n; n = next_length(n, &loop[1]))
            for (int32_t m = 2; m; m = next_length(m, &loop[0]))
                if ((int64_t)m * n * k >= least && (int64_t)m * n * k <= MOST_TILE)
                    propose(problem, device, &axes, pins, (wk_config){.knob = {m, n, k, 1}}, list);
}

static int specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS])
{
    (void)device;
    const tile_axes axes = axes_of(problem);
    tile_layout layout = {0};
    (void)lay_out(problem, &axes, config->knob, &layout);
    specs[0] = wk_map_spec("map_tiled", problem, &layout.map);
    wk_add_defines(&specs[0], (wk_define[]){{"TILE_0", config->knob[0]},
                                            {"TILE_1", config->knob[1]},
                                            {"TILE_2", config->knob[2]},
                                            {"STEP_0", layout.step[0]},
                                            {"STEP_1", layout.step[1]},
                                            {"STEP_2", layout.step[2]},
                                            {"GROUP", layout.group},
                                            {"STAGED", (int)axes.staged},
                                            {0}});
    return 1;
}

static wk_status prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared)
{
    const tile_axes axes = axes_of(problem);
    tile_layout layout = {0};
    (void)lay_out(problem, &axes, config->knob, &layout);
    return wk_map_prepare(problem, device, config, &layout.map, prepared);
}

const wk_family wk_map_tiled = {
    .name = "map_tiled",
    .op = WK_OP_MAP,
    .device_kind = WK_CUDA,
    .knobs = (const wk_knob[]){{.name = "run"}, {0}},
    .supports = supports,
    .candidates = candidates,
    .specialise = specialise,
    .prepare = prepare,
    .run = wk_map_launch,
};
