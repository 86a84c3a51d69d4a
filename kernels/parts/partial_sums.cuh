/* Sums that wait in the workspace for add_partial_sums.cu. They lie as [split][row][group][filter], and an
 * odd number of filters is rounded up so that pairs stay aligned. */
#pragma once

#include "parts/conv_geometry.cuh"

/* In bytes. */
INLINE s64 partial_sum_offset(const conv_geometry *conv, int split, s64 row, int group, int filter)
{
    return 4 * (((split * conv->rows + row) * conv->groups + group) * ((conv->filters + 1) & ~1) + filter);
}

/* `filter` is even, and counts from the group's first. Rows and filters that do not exist are left out. */
INLINE void store_partial_sums(char *workspace, const conv_geometry *conv, int split, s64 row, int group,
                               int filter, const sum_type sums[2])
{
    const u32 words[2] = {bits_of_sum(sums[0]), bits_of_sum(sums[1])};
    if (row < conv->rows && filter < conv->filters)
        store_global(workspace + partial_sum_offset(conv, split, row, group, filter), words, 8);
}
