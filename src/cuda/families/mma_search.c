/* Which configurations of the mma tier are worth trying. */
#include "core/arithmetic.h"
#include "cuda/families/mma_tier.h"

#include <string.h>

typedef struct {
    int tile_m, tile_n, warp_m, warp_n;
} block_shape;

static const block_shape shapes[] = {
    {256, 128, 64, 64}, {128, 128, 64, 64}, {128, 128, 64, 32}, {256, 64, 64, 64},
    {128, 64, 64, 32},  {128, 64, 32, 32},  {64, 128, 32, 64},  {64, 64, 32, 32},
    {128, 32, 32, 32},  {64, 32, 32, 16},   {32, 32, 16, 16},   {64, 16, 16, 16},
};

/* A split shorter than this spends more on its start and its end than on its steps. */
enum { LEAST_SPLIT_STEPS = 4, MOST_PROPOSED_SPLITS = 64 };

/* Loads take so long to come that about this much of each row has to be on its way. */
enum { BYTES_IN_FLIGHT = 192 };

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

static int stages_wanted(const wk_mma_product *product, const int32_t *knob)
{
    if (!wk_mma_copies_directly(product, product->a) || !wk_mma_copies_directly(product, product->b))
        return 2;
    const int64_t ahead = wk_divide_up(BYTES_IN_FLIGHT, knob[WK_TILE_K] * product->bits / 8);
    return (int)wk_max(
        2, wk_min(1 + ahead, wk_divide_up(product->terms, (int64_t)knob[WK_TILE_K] * knob[WK_SPLIT_K])));
}

/* With as many of the stages that it wants as fit. False if none do. */
static bool offer(const search *s, wk_config config, int splits, wk_mma_layout *layout)
{
    int32_t *knob = config.knob;
    knob[WK_SPLIT_K] = splits;
    knob[WK_MMA_STAGES] = pinned_or(s, WK_MMA_STAGES, stages_wanted(s->product, knob));
    while (!wk_mma_lay_out(s->product, s->device, knob, layout))
        if (is_pinned(s, WK_MMA_STAGES) || --knob[WK_MMA_STAGES] < 2)
            return false;
    config.microseconds += wk_mma_microseconds(s->product, s->device, knob, layout);
    s->visit(s->context, &config);
    return true;
}

/* With the fewest splits that are legal, and with enough to fill the GPU if those do not. */
static void offer_splits(const search *s, const wk_config *config)
{
    const int64_t least = wk_mma_least_splits(s->product, config->knob[WK_TILE_K]);
    wk_mma_layout layout;
    if (!offer(s, *config, pinned_or(s, WK_SPLIT_K, least), &layout) || is_pinned(s, WK_SPLIT_K))
        return;
    const int64_t room = s->device->processors * wk_min(layout.blocks_per_processor, 2) / layout.blocks;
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
