/* Which output elements to visit: some pixels, counted through all images, and some channels of each. */
#pragma once

#include "warpknit.h"

typedef struct {
    int64_t pixels, channels; /* how many are chosen */
    int64_t *pixel_numbers;   /* ascending; NULL means all. Release it with free(). */
} ref_sample;

/* Chooses as ref_conv_check promises. Returns false if memory runs out. */
bool ref_sample_choose(const wk_tensor *y, int64_t terms, int64_t budget, ref_sample *sample);

/* Sets all of `index` but the channel to the sample's i-th pixel. */
void ref_sample_pixel(const ref_sample *sample, const wk_tensor *y, int64_t i, int64_t *index);

/* The j-th channel of the sample's i-th pixel. */
int64_t ref_sample_channel(const ref_sample *sample, const wk_tensor *y, int64_t i, int64_t j);

/* The pixels of all images. */
int64_t ref_pixels(const wk_tensor *y);

/* For other operations: how many of `total` units of work, such as elements or rows, a budget pays for when
 * each costs `cost` multiplications, and which is the i-th of those `count`. They rise from the first unit to
 * the last, and are the same on every call. */
int64_t ref_sample_size(int64_t total, int64_t cost, int64_t budget);
int64_t ref_sample_unit(int64_t i, int64_t count, int64_t total);
