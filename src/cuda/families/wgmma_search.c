/* Which configurations of the wgmma main loop are worth trying. Knobs are set one after the other, each from
 * a few proposals that depend on the knobs before it, or from its pin. */
#include "core/arithmetic.h"
#include "cuda/families/wgmma_tier.h"

static const char *const loader_words[] = {
    [LOADER_MATRIX] = "matrix", [LOADER_IM2COL] = "im2col", [LOADER_PATCH] = "patch",
    [LOADER_STRIP] = "strip",   [LOADER_GATHER] = "gather", NULL};
static const char *const share_words[] = {[SHARE_NONE] = "none", [SHARE_X] = "x", [SHARE_W] = "w", NULL};
static const char *const store_words[] = {
    [WK_STORE_DIRECT] = "direct", [WK_STORE_BOXES] = "boxes", [WK_STORE_TILE] = "tile",
    [WK_STORE_PIXELS] = "pixels", [WK_STORE_ROWS] = "rows",   NULL};
static const char *const meet_words[] = {[WK_MEET_CLUSTER] = "cluster", [WK_MEET_MEMORY] = "memory", NULL};
static const char *const fold_words[] = {
    [WK_FOLD_NONE] = "none", [WK_FOLD_WIDTH] = "width", [WK_FOLD_WINDOW] = "window", NULL};

const wk_knob wk_wgmma_knobs[] = {
    {.name = "loader", .words = loader_words},
    {.name = "groups"},
    {.name = "teams"},
    {.name = "blocks"},
    {.name = "share", .words = share_words},
    {.name = "resident", .at_run_time = true},
    {.name = "store", .words = store_words},
    {.name = "stages", .at_run_time = true},
    {.name = "overlap", .at_run_time = true},
    {.name = "meet", .words = meet_words, .orders_sums = true},
    {.name = "fold", .words = fold_words, .at_run_time = true, .orders_sums = true},
    {.name = NULL},
};
_Static_assert(WK_COUNT(wk_wgmma_knobs) == WK_WGMMA_KNOBS - WK_FIRST_OWN_KNOB + 1, "a name for each knob");

typedef struct {
    const wk_wgmma_product *product, *slice; /* the second for sums that meet in memory */
    const wk_device_info *device;
    const wk_config *pins;
    wk_config_list *list;
    wk_config config;
} search;

typedef struct {
    int count, value[8];
} proposals;

static void propose(proposals *out, int value, bool worthwhile)
{
    if (worthwhile)
        out->value[out->count++] = value;
}

static int64_t tile_count(const search *at)
{
    const int32_t *knob = at->config.knob;
    return wk_divide_up(wk_wgmma_rows(at->product, knob), knob[WK_TILE_M]) *
           wk_divide_up(at->product->columns, knob[WK_TILE_N]);
}

static int64_t step_count(const search *at)
{
    return (int64_t)at->product->taps * wk_divide_up(at->product->channels, at->config.knob[WK_TILE_K]);
}

static int64_t tile_area(const search *at)
{
    return (int64_t)at->config.knob[WK_TILE_M] * at->config.knob[WK_TILE_N];
}

static bool blocks_loop(const search *at)
{
    return at->config.knob[WK_SPLIT_K] == 1 &&
           tile_count(at) > (int64_t)at->device->processors * at->config.knob[WK_BLOCKS];
}

static const wk_wgmma_product *stored(const search *at)
{
    return wk_wgmma_meets_in_memory(at->config.knob) ? at->slice : at->product;
}

static void loaders(const search *at, proposals *out)
{
    const unsigned able = at->product->loaders,
                   worthwhile = able >> LOADER_MATRIX & 1 ? 1U << LOADER_MATRIX : able;
    for (int loader = LOADER_MATRIX; loader <= LOADER_STRIP; loader++)
        propose(out, loader, worthwhile >> loader & 1);
    /* With lines under half a sector a warp's copies scatter, which a repacking avoids and the model ignores.
     */
    propose(out, LOADER_GATHER, at->product->gather_line_bytes >= 16);
}

/* A shorter row only where it multiplies fewer zeros than every longer one. */
static void tile_depths(const search *at, proposals *out)
{
    int64_t least = INT64_MAX;
    for (int row_bytes = 128; row_bytes >= 32; row_bytes /= 2) {
        const int depth = row_bytes * 8 / at->product->w_bits;
        const int64_t padded = wk_round_up(at->product->channels, depth);
        propose(out, depth, padded < least);
        least = wk_min(least, padded);
    }
}

static void tile_heights(const search *at, proposals *out)
{
    for (int height = SLAB_ROWS; height <= 4 * SLAB_ROWS; height += SLAB_ROWS)
        propose(out, height, height - SLAB_ROWS < at->product->rows);
}

static void tile_widths(const search *at, proposals *out)
{
    const int64_t columns = wk_round_up(at->product->columns / at->product->groups, 32);
    for (int width = 32; width <= 256; width += 32) {
        const bool power_of_two = (width & (width - 1)) == 0;
        propose(out, width, power_of_two ? width < 2 * columns : width % 96 == 0 && columns % width == 0);
    }
}

/* A second kernel pays only where a long sum would leave most of the GPU idle. */
static void meetings(const search *at, proposals *out)
{
    propose(out, WK_MEET_CLUSTER, true);
    propose(out, WK_MEET_MEMORY,
            at->slice && (at->product->must_meet_in_memory || at->pins->knob[WK_SPLIT_K] > 1 ||
                          (2 * tile_count(at) <= at->device->processors && step_count(at) >= 64)));
}

static void splits(const search *at, proposals *out)
{
    static const int counts[] = {2, 3, 4, 6, 8};
    if (wk_wgmma_meets_in_memory(at->config.knob)) {
        for (int64_t blocks = at->device->processors; blocks <= 2 * (int64_t)at->device->processors;
             blocks *= 2)
            propose(out, (int)(blocks / tile_count(at)),
                    blocks / tile_count(at) > 1 && blocks / tile_count(at) * 4 <= step_count(at));
        propose(out, 1, at->product->must_meet_in_memory);
        return;
    }
    propose(out, 1, true);
    for (int index = 0; index < WK_COUNT(counts); index++)
        propose(out, counts[index],
                tile_count(at) * counts[index] <= 2 * (int64_t)at->device->processors &&
                    step_count(at) >= 2 * (int64_t)counts[index] && tile_area(at) <= 192L * 128);
}

static void teams(const search *at, proposals *out)
{
    propose(out, 1, true);
    propose(out, 2, at->config.knob[WK_SPLIT_K] == 1 && tile_count(at) > at->device->processors);
}

static void groups(const search *at, proposals *out)
{
    const int slabs = at->config.knob[WK_TILE_M] / SLAB_ROWS, two_teams = at->config.knob[WK_TEAMS] == 2;
    for (int count = 1; count <= 3; count++)
        propose(out, count, slabs % count == 0 && (two_teams ? count <= 2 : count > 1 || slabs == 1));
}

static void blocks(const search *at, proposals *out)
{
    propose(out, 1, true);
    propose(out, 2, true);
    (void)at;
}

static void shares(const search *at, proposals *out)
{
    const int32_t *knob = at->config.knob;
    const bool heavy = (knob[WK_SPLIT_K] == 1 || wk_wgmma_meets_in_memory(knob)) && knob[WK_BLOCKS] == 1 &&
                       step_count(at) >= 4 && tile_area(at) >= 192L * 64;
    propose(out, SHARE_NONE, true);
    propose(out, SHARE_X, heavy && wk_divide_up(at->product->columns, knob[WK_TILE_N]) % 2 == 0);
    propose(out, SHARE_W, heavy && at->product->rows > knob[WK_TILE_M]);
}

static void residences(const search *at, proposals *out)
{
    propose(out, 0, true);
    propose(out, 1, blocks_loop(at));
}

static void stores(const search *at, proposals *out)
{
    const int32_t *knob = at->config.knob;
    const wk_wgmma_product *product = stored(at);
    const bool is_free = knob[WK_SPLIT_K] == 1 || wk_wgmma_meets_in_memory(knob);
    const bool copied = is_free && wk_wgmma_reaches(product, knob[WK_LOADER], product->y_reach);
    const bool turned = is_free && product->line_run > 0;
    const bool by_rows = is_free && !copied && product->channel_run > 0;
    const bool is_wide = copied || turned || (by_rows && product->channel_run * product->y_bits >= 32);
    const bool has_many_boxes =
        tile_area(at) * product->y_bits / 8 > (int64_t)knob[WK_GROUPS] * 2 * SLAB_ROWS * 128;
    propose(out, WK_STORE_DIRECT, !is_wide || (!blocks_loop(at) && tile_area(at) <= 64L * 64));
    propose(out, WK_STORE_BOXES, copied);
    propose(out, WK_STORE_TILE, copied && has_many_boxes);
    propose(out, WK_STORE_PIXELS, turned);
    propose(out, WK_STORE_ROWS, by_rows && !turned);
}

static void stages(const search *at, proposals *out)
{
    (void)at;
    propose(out, WK_UNPINNED, true);
}

static void overlaps(const search *at, proposals *out)
{
    (void)at;
    propose(out, 1, true);
}

static const struct {
    int knob;
    void (*propose)(const search *at, proposals *out);
} order[] = {
    {WK_LOADER, loaders}, {WK_TILE_K, tile_depths}, {WK_TILE_M, tile_heights}, {WK_TILE_N, tile_widths},
    {WK_MEET, meetings},  {WK_SPLIT_K, splits},     {WK_TEAMS, teams},         {WK_GROUPS, groups},
    {WK_BLOCKS, blocks},  {WK_SHARE, shares},       {WK_RESIDENT, residences}, {WK_STORE, stores},
    {WK_STAGES, stages},  {WK_OVERLAP, overlaps},
};

static void add_if_legal(const search *at)
{
    wk_wgmma_layout layout;
    if (!wk_wgmma_lay_out(stored(at), at->device, at->config.knob, &layout))
        return;
    wk_config config = at->config;
    config.knob[WK_STAGES] = (int32_t)layout.pipeline.x.stages;
    config.microseconds += wk_wgmma_microseconds(stored(at), at->device, config.knob, &layout);
    wk_config_list_add(at->list, &config, at->pins);
}

// NOLINTNEXTLINE(misc-no-recursion): one level for each knob
static void set_knobs_from(search *at, int depth)
{
    if (depth == WK_COUNT(order)) {
        add_if_legal(at);
        return;
    }
    const int knob = order[depth].knob;
    proposals values = {.count = 0};
    if (at->pins->knob[knob] == WK_UNPINNED)
        order[depth].propose(at, &values);
    else
        propose(&values, at->pins->knob[knob], true);
    for (int index = 0; index < values.count; index++) {
        at->config.knob[knob] = values.value[index];
        set_knobs_from(at, depth + 1);
    }
    at->config.knob[knob] = 0; /* so that it does not sway the proposals for earlier knobs */
}

void wk_wgmma_search(const wk_wgmma_product *product, const wk_device_info *device, const wk_config *base,
                     const wk_config *pins, wk_config_list *list)
{
    const wk_wgmma_product slice = wk_wgmma_slice_product(product);
    /* The second kernel wants each group's sums in pairs, and its offsets in 32 bits. */
    const bool can_meet =
        product->columns / product->groups % 2 == 0 && (int64_t)product->rows * product->columns < INT32_MAX;
    search start = {product, can_meet ? &slice : NULL, device, pins, list, *base};
    if (can_meet || !wk_wgmma_meets_in_memory(pins->knob))
        set_knobs_from(&start, 0);
}
