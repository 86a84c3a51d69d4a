/* Operands that the copy engine cannot read as they are get repacked into the workspace first. What is left
 * for the kernel is then another convolution with the same result.
 *
 * With few channels it pays to fold the filter's width into them: in a channels-last line, the pixels under
 * one filter row are a single run of memory. The kernel sees those runs as pixels, which overlap, under a
 * filter of width 1. So a 7x7 filter on 3 channels takes 7 steps rather than 49, and no im2col buffer. */
#pragma once

#include "cuda/repacking.h"

typedef struct {
    wk_problem problem; /* as the kernel sees it */
    struct {
        bool repacked;
        wk_repack_job job;
        int64_t offset; /* in the workspace; or, if it is not repacked, from the caller's pointer */
    } x, w;
    int64_t workspace_bytes;
    double microseconds; /* modelled, of the repacking */
} wk_wgmma_operands;

bool wk_wgmma_can_fold(const wk_problem *problem);

void wk_wgmma_arrange_operands(const wk_problem *problem, bool fold, wk_wgmma_operands *operands);
