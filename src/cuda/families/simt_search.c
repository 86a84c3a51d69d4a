/* Which configurations of the simt tier are worth trying. */
#include "core/arithmetic.h"
#include "cuda/families/simt_tier.h"

#include <math.h>
#include <string.h>

typedef struct {
    int m, n, sums;
    int words; /* in a step */
} tile;

/* With 128 sums a longer step would outgrow the instruction cache. */
static const tile tiles[] = {
    {128, 128, 128, 8}, {256, 64, 128, 8}, {128, 64, 128, 8}, {64, 128, 128, 8}, {128, 64, 64, 16},
    {64, 128, 64, 16},  {128, 64, 64, 8},  {64, 64, 64, 8},   {256, 32, 64, 8},  {64, 64, 32, 16},
    {128, 32, 32, 8},   {64, 32, 16, 16},  {32, 32, 16, 16},  {128, 16, 16, 8},  {64, 32, 16, 8},
};

static const int splits[] = {2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 128};

/* A split that is modelled to be this much slower than none is not proposed. */
static const double split_slack = 1.05;

/* Once a split is this much slower, so are all finer ones. */
static const double hopeless_slack = 1.5;

/* Returns the modelled time, and keeps the cheapest that the pins allow. */
static double try_split(const wk_simt_request *with, wk_config config, int split, bool overlap,
                        wk_config *best)
{
    config.knob[WK_SPLIT_K] = split;
    config.knob[WK_SIMT_OVERLAP] = overlap;
    for (int index = 0; index < WK_MAX_KNOBS; index++)
        if (with->pins->knob[index] != WK_UNPINNED)
            config.knob[index] = with->pins->knob[index];
    if (!with->price(with->problem, with->device, config.knob[WK_SPLIT_K] > 1 ? &with->split : &with->whole,
                     &config))
        return INFINITY;
    if (config.microseconds < best->microseconds)
        *best = config;
    return config.microseconds;
}

/* Splits that just fill the device. */
static void try_filling(const wk_simt_request *with, const wk_config *config, wk_config *best)
{
    const wk_simt_product *product = &with->split;
    static const int blocks_on_processor[] = {1, 2, 3, 4, 6, 8, 12, 16};
    const int64_t tiles_in_all = wk_divide_up(product->rows, config->knob[WK_TILE_M]) *
                                 wk_divide_up(product->columns, config->knob[WK_TILE_N]) * product->products;
    for (int index = 0; index < WK_COUNT(blocks_on_processor); index++) {
        const int64_t split =
            (int64_t)blocks_on_processor[index] * with->device->info.processors / tiles_in_all;
        if (split > 1)
            try_split(with, *config, (int)split, false, best);
    }
}

/* Pins can make two tiles the same. */
static void add_once(wk_config_list *list, const wk_config *config, const wk_config *pins)
{
    for (int i = 0; i < list->count; i++)
        if (list->items[i].family == pins->family &&
            memcmp(list->items[i].knob, config->knob, sizeof config->knob) == 0)
            return;
    if (isfinite(config->microseconds))
        wk_config_list_add(list, config, pins);
}

void wk_simt_search(const wk_simt_request *request, wk_config_list *list)
{
    const wk_config *pins = request->pins;
    const int word_terms = wk_simt_word_terms(&request->whole);
    for (const tile *each = tiles; each < tiles + WK_COUNT(tiles); each++) {
        const wk_config config = {.knob = {[WK_TILE_M] = each->m,
                                           [WK_TILE_N] = each->n,
                                           [WK_TILE_K] = each->words * word_terms,
                                           [WK_SIMT_SUMS] = each->sums,
                                           [WK_SIMT_FILTER] = request->filter}};
        wk_config whole = {.microseconds = INFINITY}, split = whole;
        try_split(request, config, 1, false, &whole);
        try_split(request, config, 1, true, &whole);
        add_once(list, &whole, pins);
        for (int index = 0; index < WK_COUNT(splits) && pins->knob[WK_SPLIT_K] == WK_UNPINNED; index++)
            if (try_split(request, config, splits[index], false, &split) >
                hopeless_slack * whole.microseconds)
                break;
        if (request->split.is_over_pixels && pins->knob[WK_SPLIT_K] == WK_UNPINNED)
            try_filling(request, &config, &split);
        if (isfinite(split.microseconds))
            try_split(request, config, split.knob[WK_SPLIT_K], true, &split);
        if (split.microseconds < split_slack * whole.microseconds)
            add_once(list, &split, pins);
    }
}
