/* The direct convolutions' search and cost model. The search models every combination of the proposed values,
 * and keeps the best configuration that has each value, so that the tuner gets a few that really differ. */
#include "core/arithmetic.h"
#include "cuda/families/direct_tier.h"
#include "cuda/target.h"

#include <math.h>

enum { MOST_CONFIGURATIONS = 16, MOST_TILES = INT32_MAX - 1024 };
enum {
    SCHEDULERS = 4,
    LANE_REGISTERS = 512,
    MOST_WARPS = 48,
    MOST_BLOCKS = 24,
    RESERVED_SHARED_BYTES = 1024
};

/* Times are in microseconds and rates in bytes a microsecond. */
static const struct {
    double launch, cycle, round_trip;
    double issue_share,
        stalled_warps; /* w warps keep a scheduler issue_share * w / (w + stalled_warps) busy */
    double l2_rate, memory_rate;
} model = {
    .launch = 2,
    .cycle = 0.00057,
    .round_trip = 0.8,
    .issue_share = 0.95,
    .stalled_warps = 0.5,
    .l2_rate = 5e6,
    .memory_rate = 3.2e6,
};

typedef struct {
    const wk_direct_family *family;
    const wk_device_info *device;
    wk_direct_view view;
    int64_t shared_limit;
    double memory_bytes;
} search;

int wk_direct_blocks_by_registers(const wk_direct_layout *layout, int most_warps)
{
    const int64_t warps = SCHEDULERS * (LANE_REGISTERS / wk_round_up(layout->registers, 8));
    return (int)(wk_min(warps, most_warps) / (layout->threads / 32));
}

double wk_sector_bytes(double bytes)
{
    return bytes < 32 ? 48 : bytes + 16; /* on average the ends waste half a sector */
}

static double fourth_power(double value)
{
    return value * value * value * value;
}

/* Works out how long each resource would take alone, and blends those with a soft maximum. */
static double microseconds(const search *job, const wk_direct_layout *layout, int64_t all_blocks)
{
    const int64_t by_shared =
        job->device->shared_bytes_per_processor / (layout->shared_bytes + RESERVED_SHARED_BYTES);
    const int64_t room =
        wk_min(wk_direct_blocks_by_registers(layout, MOST_WARPS), wk_min(by_shared, MOST_BLOCKS));
    const int64_t blocks = wk_divide_up(all_blocks, job->device->processors); /* of the busiest processor */
    const int64_t resident = wk_min(wk_max(room, 1), blocks), warps = layout->threads / 32;
    const double rivals = fmax((double)(resident * warps) / SCHEDULERS, 1);

    const double issue = (double)wk_divide_up(blocks * warps, SCHEDULERS) * layout->instructions *
                         model.cycle * (rivals + model.stalled_warps) / (rivals * model.issue_share);
    const double l1 = (double)(blocks * warps) * layout->l1_cycles * model.cycle;
    const double tensor = (double)wk_divide_up(blocks * warps, SCHEDULERS) * layout->multiplies * 6 * model.cycle;
    const double wait = fmax(model.round_trip - layout->instructions_under_trip * rivals * model.cycle, 0);
    const double latency = (double)wk_divide_up(blocks, resident) *
                           (layout->round_trips * wait + layout->instructions * model.cycle);
    const double l2 = (double)all_blocks * layout->l2_bytes / model.l2_rate;
    const double memory = job->memory_bytes / model.memory_rate;
    return model.launch + sqrt(sqrt(fourth_power(issue) + fourth_power(l1) + fourth_power(latency) +
                                    fourth_power(l2) + fourth_power(tensor) + fourth_power(memory)));
}

static double memory_bytes(const wk_direct_view *view)
{
    const wk_conv_geometry *conv = &view->problem->conv;
    const wk_conv_axis *axes[] = {&conv->depth, &conv->height, &conv->width};
    double x_bits = (double)conv->c * view->x_bits, y_bits = (double)conv->k * view->y_bits;
    for (int axis = 0; axis < WK_COUNT(axes); axis++) {
        x_bits *= (double)wk_min(axes[axis]->in, axes[axis]->out * axes[axis]->filter);
        y_bits *= (double)axes[axis]->out;
    }
    return (double)conv->n * (x_bits + y_bits * (1 + view->has_addend)) / 8;
}

/* Fills in tile M and the cost. False if the configuration cannot run. */
static bool complete(const search *job, wk_config *config)
{
    const int32_t *knob = config->knob;
    wk_direct_layout layout;
    if (knob[WK_TILE_K] != 1 || knob[WK_SPLIT_K] != 1 ||
        knob[WK_DIRECT_OVERLAP] > (job->view.problem->compute_capability >= 90) || knob[WK_DIRECT_ROWS] < 1 ||
        knob[WK_DIRECT_ROWS] > WK_DIRECT_MOST_ROWS || !job->family->lay_out(&job->view, knob, &layout) ||
        layout.shared_bytes > job->shared_limit)
        return false;
    const int64_t blocks = wk_direct_blocks(&job->view, knob, &layout);
    if (blocks > INT32_MAX || wk_direct_tiles(&job->view, &layout) > MOST_TILES)
        return false;
    config->knob[WK_TILE_M] = layout.tile_m;
    config->microseconds = microseconds(job, &layout, blocks);
    return true;
}

void wk_propose(wk_proposals *proposals, int knob, const int64_t *values, int64_t most)
{
    int32_t *known = proposals->values[knob];
    int *count = &proposals->count[knob];
    for (; *values && *count < WK_MOST_PROPOSALS; values++) {
        int place = 0;
        known[*count] = (int32_t)wk_min(*values, most);
        while (known[place] != known[*count])
            place++;
        *count += place == *count;
    }
}

static wk_proposals proposals_for(const search *job, const wk_config *pins)
{
    wk_proposals proposals = {
        .values = {[WK_TILE_K] = {1},
                   [WK_SPLIT_K] = {1},
                   [WK_DIRECT_OVERLAP] = {job->view.problem->compute_capability >= 90}}};
    job->family->propose(&job->view, &proposals);
    for (int knob = 0; knob < WK_DIRECT_KNOBS; knob++) {
        if (pins->knob[knob] != WK_UNPINNED)
            proposals.values[knob][0] = pins->knob[knob];
        if (pins->knob[knob] != WK_UNPINNED || proposals.count[knob] == 0)
            proposals.count[knob] = 1;
    }
    return proposals;
}

/* Counts like an odometer. False after the last combination. */
static bool next_combination(const wk_proposals *proposals, int place[WK_DIRECT_KNOBS])
{
    for (int knob = 0; knob < WK_DIRECT_KNOBS; knob++) {
        if (++place[knob] < proposals->count[knob])
            return true;
        place[knob] = 0;
    }
    return false;
}

/* The best that has a value, and the number of its combination, from 1. */
typedef struct {
    wk_config config;
    int number;
} champion;

enum { CHAMPIONS = WK_DIRECT_KNOBS * WK_MOST_PROPOSALS };

static void add_best_champions(champion champions[CHAMPIONS], const wk_config *pins, wk_config_list *list)
{
    for (int added = 0; added < MOST_CONFIGURATIONS; added++) {
        const champion *best = NULL;
        for (const champion *each = champions; each < champions + CHAMPIONS; each++)
            if (each->number && (!best || each->config.microseconds < best->config.microseconds))
                best = each;
        if (!best)
            return;
        wk_config_list_add(list, &best->config, pins);
        const int number = best->number;
        for (champion *each = champions; each < champions + CHAMPIONS; each++)
            if (each->number == number)
                each->number = 0;
    }
}

void wk_direct_search(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                      wk_config_list *list)
{
    const wk_direct_family *family = wk_direct_family_of(pins);
    search job = {family, &device->info, wk_direct_view_of(family, problem),
                  wk_target_shared_bytes(problem->compute_capability, &device->info), 0};
    job.memory_bytes = memory_bytes(&job.view);
    const wk_proposals proposals = proposals_for(&job, pins);
    champion champions[CHAMPIONS] = {0};
    int place[WK_DIRECT_KNOBS] = {0}, number = 0;
    do {
        champion entry = {.number = ++number};
        for (int knob = 0; knob < WK_DIRECT_KNOBS; knob++)
            entry.config.knob[knob] = proposals.values[knob][place[knob]];
        if (!complete(&job, &entry.config) ||
            (pins->knob[WK_TILE_M] != WK_UNPINNED && pins->knob[WK_TILE_M] != entry.config.knob[WK_TILE_M]))
            continue;
        for (int knob = 0; knob < WK_DIRECT_KNOBS; knob++) {
            champion *holder = &champions[knob * WK_MOST_PROPOSALS + place[knob]];
            if (!holder->number || entry.config.microseconds < holder->config.microseconds)
                *holder = entry;
        }
    } while (next_combination(&proposals, place));
    add_best_champions(champions, pins, list);
}
