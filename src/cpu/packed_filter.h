/* A filter as the microkernels read it. */
#pragma once

#include "cpu/geometry.h"

/* Whether wk_pack_filter makes f32 panels of this filter, each with all the terms, or else wk_plain_filter().
 */
bool wk_filter_packs_to_panels(const wk_problem *problem);

/* Packs a row for each of `terms` and a column for each of `columns` output channels, from the one that
 * starts at offset `first`. */
void wk_pack_weights(const wk_microkernels *microkernels, const wk_problem *problem, const void *filter,
                     int64_t first, wk_span terms, int64_t columns, wk_packing to);
