#include "reference/sample.h"

#include <stdlib.h>

enum {
    FEWEST_CHANNELS = 16,  /* a pixel's inputs take longer to gather than to multiply, so they are shared */
    MOST_PIXELS = 1 << 19, /* or a problem of short sums would spend its time in the epilogue */
    MOST_LANDMARKS = 2 * 27
};

static int64_t clamp(int64_t value, int64_t lowest, int64_t highest)
{
    value = value < lowest ? lowest : value;
    return value > highest ? highest : value;
}

static uint64_t scramble(uint64_t value)
{
    for (int round = 0; round < 3; round++)
        value = (value ^ value >> 31) * 0x9E3779B97F4A7C15U + 1;
    return value >> 16;
}

/* The i-th of `count` rising draws from 0 .. total - 1. The first and the last are the two ends. Each other
 * has its own stretch of what lies between, so that draws never repeat and leave no wide gap. */
static int64_t draw(int64_t i, int64_t count, int64_t total, int64_t seed)
{
    if (i == 0 || count == total)
        return i;
    if (i == count - 1)
        return total - 1;
    const int64_t stretch = i - 1, length = (total - 2) / (count - 2), longer = (total - 2) % (count - 2);
    const int64_t start = 1 + stretch * length + (stretch < longer ? stretch : longer);
    const uint64_t random = scramble(scramble((uint64_t)seed) + (uint64_t)i);
    return start + (int64_t)(random % (uint64_t)(length + (stretch < longer)));
}

/* The pixels of the first and the last image that lie at the start, middle or end of every axis. */
static int64_t list_landmarks(const wk_tensor *y, int64_t *numbers)
{
    int64_t count = 2;
    numbers[0] = 0;
    numbers[1] = y->shape[0] - 1;
    for (int axis = 2; axis < y->rank; axis++, count *= 3)
        for (int64_t i = 0; i < count; i++) {
            numbers[i] *= y->shape[axis];
            numbers[i + count] = numbers[i] + y->shape[axis] / 2;
            numbers[i + 2 * count] = numbers[i] + y->shape[axis] - 1;
        }
    return count;
}

static int compare_numbers(const void *a, const void *b)
{
    const int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static int64_t sort_and_drop_repeats(int64_t *numbers, int64_t count)
{
    qsort(numbers, (size_t)count, sizeof *numbers, compare_numbers);
    int64_t kept = 1;
    for (int64_t i = 1; i < count; i++)
        if (numbers[i] != numbers[kept - 1])
            numbers[kept++] = numbers[i];
    return kept;
}

int64_t ref_pixels(const wk_tensor *y)
{
    int64_t pixels = y->shape[0];
    for (int axis = 2; axis < y->rank; axis++)
        pixels *= y->shape[axis];
    return pixels;
}

bool ref_sample_choose(const wk_tensor *y, int64_t terms, int64_t budget, ref_sample *sample)
{
    const int64_t pixels = ref_pixels(y), channels = y->shape[1];
    const int64_t affordable = clamp(budget, 0, INT64_MAX) / clamp(terms, 1, INT64_MAX);
    *sample = (ref_sample){channels ? pixels : 0, channels, NULL};
    if (pixels == 0 || channels == 0 || pixels * channels <= affordable)
        return true;

    sample->channels = clamp(affordable / pixels, FEWEST_CHANNELS, channels);
    int64_t *numbers = malloc((MOST_LANDMARKS + MOST_PIXELS) * sizeof *numbers);
    if (!numbers)
        return false;
    const int64_t landmarks = list_landmarks(y, numbers);
    const int64_t room = affordable / sample->channels;
    const int64_t draws = clamp(room >= pixels ? pixels : room - landmarks, 0, MOST_PIXELS);
    for (int64_t i = 0; i < draws; i++)
        numbers[landmarks + i] = draw(i, draws, pixels, -1);
    sample->pixels = sort_and_drop_repeats(numbers, landmarks + draws);
    sample->pixel_numbers = numbers;
    return true;
}

void ref_sample_pixel(const ref_sample *sample, const wk_tensor *y, int64_t i, int64_t *index)
{
    int64_t number = sample->pixel_numbers ? sample->pixel_numbers[i] : i;
    for (int axis = y->rank - 1; axis >= 2; axis--) {
        index[axis] = number % y->shape[axis];
        number /= y->shape[axis];
    }
    index[0] = number;
}

int64_t ref_sample_channel(const ref_sample *sample, const wk_tensor *y, int64_t i, int64_t j)
{
    return draw(j, sample->channels, y->shape[1], i);
}

int64_t ref_sample_size(int64_t total, int64_t cost, int64_t budget)
{
    enum { FEWEST = 3 };
    return budget == INT64_MAX ? total : clamp(budget / clamp(cost, 1, INT64_MAX), FEWEST, total);
}

int64_t ref_sample_unit(int64_t i, int64_t count, int64_t total)
{
    return draw(i, count, total, -1);
}
