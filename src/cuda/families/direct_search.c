/* The direct convolutions' search. It models every combination of the proposed values,
 * and keeps the best configuration that has each value, so that the tuner gets a few that really differ. */
#include "core/arithmetic.h"
#include "cuda/families/direct_tier.h"
#include "cuda/target.h"

enum { MOST_CONFIGURATIONS = 16, MOST_TILES = INT32_MAX - 1024 };

typedef struct {
    const wk_direct_family *family;
    const wk_device_info *device;
    wk_direct_view view;
    int64_t shared_limit;
} search;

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
    config->microseconds =
        wk_direct_microseconds(job->family->pace, job->device, &job->view, &layout, blocks);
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
                  wk_target_shared_bytes(problem->compute_capability, &device->info)};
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
