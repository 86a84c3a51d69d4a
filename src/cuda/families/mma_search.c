/* Which configurations of the mma tier are worth trying. */
#include "core/arithmetic.h"
#include "cuda/families/mma_tier.h"

#include <math.h>
#include <string.h>

typedef struct {
    int tile_m, tile_n, warp_m, warp_n;
} block_shape;

static const block_shape shapes[] = {
    {256, 128, 64, 64}, {128, 256, 64, 64}, {192, 128, 48, 64}, {128, 128, 64, 64}, {128, 128, 64, 32},
    {96, 128, 48, 64},  {96, 128, 48, 32},  {256, 64, 64, 64},  {192, 64, 48, 64},  {128, 64, 64, 32},
    {96, 64, 48, 32},   {64, 128, 32, 64},  {48, 128, 48, 32},  {64, 64, 32, 32},   {256, 32, 64, 32},
    {128, 32, 32, 32},  {64, 32, 32, 16},   {32, 32, 16, 16},   {64, 16, 16, 16},
};

/* A split shorter than this spends more on its start and its end than on its steps. */
enum { LEAST_SPLIT_STEPS = 4, MOST_PROPOSED_SPLITS = 64, MOST_SPLIT_JOBS = 4 };

/* More stages gain little even for a block that is alone, and each number is another kernel to compile. */
enum { MOST_STEPS_AHEAD = 3 };

/* Four lanes then fill a sector of 32 bytes. */
enum { LEAST_DIRECT_BYTES = 8 };

typedef struct {
    const wk_mma_product *product;
    const wk_device_info *device;
    const wk_config *pins;
    wk_mma_visitor *visit;
    void *context;
} search;

static bool is_pinned(const search *s, int knob)
{
    return s->pins->knob[knob] != WK_UNPINNED;
}

static int pinned_or(const search *s, int knob, int64_t otherwise)
{
    return is_pinned(s, knob) ? s->pins->knob[knob] : (int)otherwise;
}

static int most_stages(const wk_mma_product *product, const int32_t *knob)
{
    if (!wk_mma_copies_directly(product, product->a) || !wk_mma_copies_directly(product, product->b))
        return 2;
    const int64_t steps = wk_divide_up(product->terms, (int64_t)knob[WK_TILE_K] * knob[WK_SPLIT_K]);
    return 1 + (int)(knob[WK_MMA_PERSISTENT] ? MOST_STEPS_AHEAD : wk_max(1, wk_min(MOST_STEPS_AHEAD, steps)));
}

static int store_wanted(const wk_mma_product *product, const int32_t *knob)
{
    const bool is_wide = product->y_is_matrix && !product->y_by_columns && product->y_access > 1 &&
                         product->y_access * product->y_bits >= 8 * LEAST_DIRECT_BYTES;
    return is_wide || product->is_transposed || knob[WK_SPLIT_K] > 1 || knob[WK_MMA_PERSISTENT]
               ? WK_MMA_DIRECT
               : WK_MMA_STAGED;
}

/* With the number of stages that is modelled best. False if none fits. */
static bool offer_stages(const search *s, wk_config config, wk_mma_layout *layout)
{
    int32_t *knob = config.knob;
    knob[WK_MMA_STORE] = pinned_or(s, WK_MMA_STORE, store_wanted(s->product, knob));
    const int most = pinned_or(s, WK_MMA_STAGES, most_stages(s->product, knob));
    int best = 0;
    double least = INFINITY;
    wk_mma_layout tried;
    for (knob[WK_MMA_STAGES] = pinned_or(s, WK_MMA_STAGES, 2);
         knob[WK_MMA_STAGES] <= most && wk_mma_lay_out(s->product, s->device, knob, &tried);
         knob[WK_MMA_STAGES]++) {
        const double microseconds = wk_mma_microseconds(s->product, s->device, knob, &tried);
        if (microseconds < least) {
            least = microseconds;
            best = knob[WK_MMA_STAGES];
            *layout = tried;
        }
    }
    if (!best)
        return false;
    knob[WK_MMA_STAGES] = best;
    config.microseconds += least;
    s->visit(s->context, &config);
    return true;
}

/* With a block for each job, and with persistent blocks if the jobs do not all fit the GPU at once. */
static bool offer(const search *s, wk_config config, int splits, wk_mma_layout *layout)
{
    config.knob[WK_SPLIT_K] = splits;
    config.knob[WK_MMA_PERSISTENT] = pinned_or(s, WK_MMA_PERSISTENT, 0);
    if (!offer_stages(s, config, layout))
        return false;
    wk_mma_layout persistent;
    config.knob[WK_MMA_PERSISTENT] = 1;
    if (!is_pinned(s, WK_MMA_PERSISTENT) &&
        layout->jobs > (int64_t)layout->blocks_per_processor * s->device->processors)
        (void)offer_stages(s, config, &persistent);
    return true;
}

/* A sum over pixels is long and has few tiles: with the splits that give each multiprocessor 1, 2, ... jobs.
 */
static void offer_many_splits(const search *s, const wk_config *config, wk_mma_layout whole)
{
    int64_t offered = 1;
    for (int64_t jobs = 1; jobs <= MOST_SPLIT_JOBS; jobs++) {
        const int64_t splits =
            wk_min(jobs * s->device->processors / whole.jobs, whole.steps / LEAST_SPLIT_STEPS);
        wk_mma_layout layout;
        if (splits > offered)
            (void)offer(s, *config, (int)(offered = splits), &layout);
    }
}

/* With the fewest splits that are legal, and with enough to fill the GPU if those do not. */
static void offer_splits(const search *s, const wk_config *config)
{
    const int64_t least = wk_mma_least_splits(s->product, config->knob[WK_TILE_K]);
    wk_mma_layout layout;
    if (!offer(s, *config, pinned_or(s, WK_SPLIT_K, least), &layout) || is_pinned(s, WK_SPLIT_K))
        return;
    if (s->product->is_transposed) {
        offer_many_splits(s, config, layout);
        return;
    }
    const int64_t room = s->device->processors * wk_min(layout.blocks_per_processor, 2) / layout.jobs;
    const int64_t splits = wk_min(wk_min(room, layout.steps / LEAST_SPLIT_STEPS), MOST_PROPOSED_SPLITS);
    if (splits > least)
        (void)offer(s, *config, (int)splits, &layout);
}

static void offer_shape(const search *s, wk_config config, block_shape shape)
{
    config.knob[WK_TILE_M] = shape.tile_m;
    config.knob[WK_TILE_N] = shape.tile_n;
    config.knob[WK_WARP_M] = shape.warp_m;
    config.knob[WK_WARP_N] = shape.warp_n;
    config.knob[WK_MMA_OVERLAP] = pinned_or(s, WK_MMA_OVERLAP, s->product->target >= 90);
    for (int row_bytes = 128; row_bytes >= 64; row_bytes /= 2) {
        config.knob[WK_TILE_K] = 8 * row_bytes / s->product->bits;
        if (pinned_or(s, WK_TILE_K, config.knob[WK_TILE_K]) == config.knob[WK_TILE_K])
            offer_splits(s, &config);
    }
}

static block_shape with_pins(const search *s, block_shape shape)
{
    return (block_shape){pinned_or(s, WK_TILE_M, shape.tile_m), pinned_or(s, WK_TILE_N, shape.tile_n),
                         pinned_or(s, WK_WARP_M, shape.warp_m), pinned_or(s, WK_WARP_N, shape.warp_n)};
}

/* For pins that no shape of the table meets: two warps each way, where the pins leave that open. */
static block_shape shape_around_pins(const search *s)
{
    const int warp_m = pinned_or(s, WK_WARP_M, wk_max(16, wk_min(64, pinned_or(s, WK_TILE_M, 64) / 2)));
    const int warp_n = pinned_or(s, WK_WARP_N, wk_max(16, wk_min(64, pinned_or(s, WK_TILE_N, 64) / 2)));
    return with_pins(s, (block_shape){2 * warp_m, 2 * warp_n, warp_m, warp_n});
}

static bool is_worth_trying(const search *s, block_shape shape)
{
    const block_shape pinned = with_pins(s, shape);
    const bool is_half_empty = shape.tile_n >= 2 * wk_max(s->product->columns, 32);
    return memcmp(&pinned, &shape, sizeof shape) == 0 && (is_pinned(s, WK_TILE_N) || !is_half_empty);
}

void wk_mma_search(const wk_mma_product *product, const wk_device_info *device, const wk_config *base,
                   const wk_config *pins, wk_mma_visitor *visit, void *context)
{
    const search s = {product, device, pins, visit, context};
    bool found = false;
    for (int index = 0; index < WK_COUNT(shapes); index++)
        if (is_worth_trying(&s, shapes[index])) {
            offer_shape(&s, *base, shapes[index]);
            found = true;
        }
    if (!found)
        offer_shape(&s, *base, shape_around_pins(&s));
}
