#include "random.h"

#include "reference/elements.h"

#include <math.h>
#include <string.h>

/* Converting a number is slow, so the pattern is drawn from a palette of words that are converted once. */
enum { PALETTE_WORDS = 4096 };

/* One in so many of the integers that are not zero reaches so many times further than the rest. Thus even
 * data that must be mostly zeros and ones holds every value of s4. */
enum { OUTLIER_RARITY = 64, OUTLIER_REACH = 8 };

double random_full_spread(wk_dtype dtype)
{
    const double width = ref_is_integer(dtype) ? ref_highest(dtype) - ref_lowest(dtype) + 1 : 2;
    return width / sqrt(12);
}

double random_full_mean(wk_dtype dtype)
{
    return dtype == WK_U8 ? 128 : 0;
}

double random_room(wk_dtype dtype)
{
    return ref_highest(dtype) / (ref_is_integer(dtype) ? 2.5 : 8);
}

double random_factor_spread(wk_dtype dtype, double terms, double sum_spread)
{
    const double least_sum = ref_is_integer(dtype) ? 1.5 : 0;
    return fmin(random_full_spread(dtype), sqrt(fmax(sum_spread, least_sum) / sqrt(terms)));
}

/* SplitMix64. */
static uint64_t next_bits(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* From 0 up to, but not including, 1. */
static double next_fraction(uint64_t *state)
{
    return (double)(next_bits(state) >> 11) * 0x1p-53;
}

/* Of the numbers from 1 to `reach`. */
static double mean_square(double reach)
{
    return (reach + 1) * (2 * reach + 1) / 6;
}

/* Zero, or else a magnitude from 1 to some reach. The share of zeros makes the spread come out. */
static double draw_narrow_integer(double spread, uint64_t *state)
{
    const double reach = fmax(1, floor(spread * sqrt(3)));
    const double square =
        (mean_square(reach) * (OUTLIER_RARITY - 1) + mean_square(reach * OUTLIER_REACH)) / OUTLIER_RARITY;
    if (next_fraction(state) * square >= spread * spread)
        return 0;
    const bool outlier = next_bits(state) % OUTLIER_RARITY == 0;
    const double magnitude = 1 + floor(next_fraction(state) * reach * (outlier ? OUTLIER_REACH : 1));
    return next_bits(state) & 1 ? magnitude : -magnitude;
}

static double draw(wk_dtype dtype, double spread, double centre, uint64_t *state)
{
    const double full = random_full_spread(dtype);
    if (ref_is_integer(dtype) && spread < full)
        return centre + draw_narrow_integer(spread, state);
    const double value = (next_fraction(state) - 0.5) * sqrt(12) * fmin(spread, full);
    return ref_is_integer(dtype) ? random_full_mean(dtype) + floor(value) : value;
}

void random_pattern(wk_dtype dtype, double spread, double centre, uint64_t seed, void *pattern, int64_t bytes)
{
    enum { WORD_BYTES = 4 };
    _Alignas(int64_t) uint8_t palette[PALETTE_WORDS][WORD_BYTES] = {0};
    uint64_t state = seed;
    const int64_t elements = (int64_t)sizeof palette * 8 / wk_dtype_bits(dtype);
    for (int64_t i = 0; i < elements; i++)
        ref_store(dtype, palette, i, draw(dtype, spread, centre, &state));

    uint8_t *to = pattern;
    for (; bytes >= WORD_BYTES; bytes -= WORD_BYTES, to += WORD_BYTES)
        memcpy(to, palette[next_bits(&state) % PALETTE_WORDS], WORD_BYTES);
    memcpy(to, palette[next_bits(&state) % PALETTE_WORDS], (size_t)bytes);
}
