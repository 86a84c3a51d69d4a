/* The tuner's check of a candidate: runs of outputs from the first to the last, held against exact values
 * that the host works out once from the scratch data. */
#pragma once

#include "plan/scratch.h"

enum { WK_SPOTS = 16, WK_SPOT_LENGTH = 64 };

typedef struct {
    int length; /* of each spot, in adjacent elements */
    struct {
        int64_t offset;
        float expected[WK_SPOT_LENGTH];
    } spot[WK_SPOTS];
} wk_spot_check;

/* Sets alpha and beta so that few outputs saturate. The problem still gets the same kernels. */
void wk_spot_check_choose_factors(wk_problem *problem);

void wk_spot_check_prepare(wk_spot_check *check, const wk_scratch *scratch);

/* Looks at set 0's y. */
wk_status wk_spot_check_run(const wk_spot_check *check, const wk_scratch *scratch, bool *right);
