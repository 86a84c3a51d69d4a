/* Which configurations of weight_gradient_patch are worth trying. */
#include "core/arithmetic.h"
#include "cuda/families/patch_layout.h"
#include "cuda/partial_sums.h"

#include <math.h>

enum { MOST_SPLITS = 1 << 16, LEAST_PIXELS = 64, TILE_SIZES = 6 };

typedef struct {
    wk_patch_layer layer;
    wk_problem result;
    const wk_device *device;
    const wk_config *pins;
    int pixels[TILE_SIZES], sizes;
    wk_patch_tile tiles[TILE_SIZES];
    wk_config_list *list;
    int first;
} search;

/* Tries the splits that give each multiprocessor 1, 2, ... blocks. */
static void try_splits(const search *s, wk_config config, const wk_patch_layout *layout, wk_config *best)
{
    const int64_t parts = layout->filter_tiles * layout->slot_tiles, tiles = layout->tile.tiles;
    for (int64_t blocks = 1; blocks <= layout->blocks; blocks++) {
        const int64_t turns = wk_divide_up(tiles, wk_max(blocks * s->device->info.processors / parts, 1));
        const int splits = config.knob[WK_SPLIT_K] =
            wk_pinned_or(s->pins, WK_SPLIT_K, wk_divide_up(tiles, turns));
        config.workspace_bytes = wk_partial_sums_bytes(&s->result, splits);
        if (splits < 1 || splits > wk_min(INT32_MAX / parts, MOST_SPLITS) ||
            config.workspace_bytes > wk_gradient_workspace_bound(&s->result))
            return;
        config.microseconds = wk_patch_microseconds(&s->layer, &s->device->info, config.knob, layout) +
                              wk_partial_sums_microseconds(&s->result, s->device, splits);
        if (config.microseconds < best->microseconds)
            *best = config;
    }
}

static bool has_same_warps(const wk_config *a, const wk_config *b)
{
    static const int compared[] = {WK_TILE_M, WK_TILE_N, WK_PATCH_WARP_M, WK_PATCH_WARP_N, WK_PATCH_WORKERS};
    for (int index = 0; index < WK_COUNT(compared); index++)
        if (a->knob[compared[index]] != b->knob[compared[index]])
            return false;
    return true;
}

/* With each size of tile, and the stages and splits that are modelled best for it. */
static void offer_warps(const search *s, wk_config config)
{
    for (int index = s->first; index < s->list->count; index++)
        if (has_same_warps(&s->list->items[index], &config))
            return;
    for (int size = 0; size < s->sizes; size++) {
        wk_config best = {.microseconds = INFINITY};
        wk_patch_layout layout;
        config.knob[WK_TILE_K] = s->pixels[size];
        for (int stages = 2; stages <= 3; stages++) {
            config.knob[WK_PATCH_STAGES] = wk_pinned_or(s->pins, WK_PATCH_STAGES, stages);
            if (wk_patch_lay_out(&s->layer, &s->device->info, config.knob, &s->tiles[size], &layout))
                try_splits(s, config, &layout, &best);
        }
        if (isfinite(best.microseconds))
            wk_config_list_add(s->list, &best, s->pins);
    }
}

/* A warp has as many slots as fit `sums`, and a block at most `units` packs, or warps across if there is one
 * pack. */
static void offer_shape(const search *s, int64_t warp_n, int64_t sums, int64_t units)
{
    const wk_patch_layer *layer = &s->layer;
    const wk_config *pins = s->pins;
    wk_config config = {.knob[WK_PATCH_OVERLAP] =
                            wk_pinned_or(pins, WK_PATCH_OVERLAP, layer->problem.compute_capability >= 90)};
    int32_t *knob = config.knob;
    warp_n = wk_max(knob[WK_PATCH_WARP_N] = wk_pinned_or(pins, WK_PATCH_WARP_N, warp_n), 1);
    const int64_t unit = layer->packs > 1 ? layer->pack_filters : warp_n;
    knob[WK_TILE_N] =
        wk_pinned_or(pins, WK_TILE_N, unit * wk_even_part(wk_divide_up(layer->problem.conv.k, unit), units));
    const int64_t rows = wk_pinned_or(pins, WK_TILE_M, 8 * layer->slots),
                  across = wk_max(knob[WK_TILE_N] / warp_n, 1);
    knob[WK_PATCH_WARP_M] = wk_pinned_or(
        pins, WK_PATCH_WARP_M,
        16 * wk_even_part(wk_max(wk_divide_up(rows, 16), 1), wk_min(2 * sums / warp_n, WK_PATCH_MOST_PAIRS)));
    const int64_t warp_m = wk_max(knob[WK_PATCH_WARP_M], 1);
    const int64_t down = wk_even_part(wk_max(wk_divide_up(rows, warp_m), 1),
                                      (sums > WK_PATCH_MOST_SUMS / 2 ? 8 : WK_PATCH_MOST_WARPS) / across);
    knob[WK_TILE_M] = wk_pinned_or(pins, WK_TILE_M, warp_m * down);
    for (int64_t warps = 4; warps <= WK_PATCH_MOST_WARPS; warps *= 2) {
        knob[WK_PATCH_WORKERS] = wk_pinned_or(pins, WK_PATCH_WORKERS, wk_max(warps / (down * across), 1));
        offer_warps(s, config);
    }
}

void wk_patch_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                         wk_config_list *list)
{
    search s = {wk_patch_layer_of(problem), wk_gradient_as_rows(problem), device, pins, .list = list,
                .first = list->count};
    for (int size = 0; size < TILE_SIZES; size++) {
        const int pixels = wk_pinned_or(pins, WK_TILE_K, LEAST_PIXELS << size);
        if (pixels < 1 || pixels > WK_PATCH_MOST_PIXELS)
            return;
        s.pixels[s.sizes] = pixels;
        s.tiles[s.sizes] = wk_patch_tile_of(&s.layer, pixels);
        s.sizes += s.sizes == 0 || s.tiles[s.sizes].tiles < s.tiles[s.sizes - 1].tiles;
    }
    for (int64_t warp_n = 8; warp_n <= 64 && warp_n < 2 * wk_max(s.layer.pack_filters, 8); warp_n *= 2)
        for (int64_t sums = WK_PATCH_MOST_SUMS / 2; sums <= WK_PATCH_MOST_SUMS; sums *= 2)
            for (int64_t units = 1; units <= WK_PATCH_MOST_WARPS; units *= 2)
                offer_shape(&s, warp_n, sums, units);
}
