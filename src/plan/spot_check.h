/* The tuner's check of a candidate: runs of outputs from the first to the last, held against values that the
 * host works out once from the scratch data. They are exact, but for a tolerance on the smooth activations.
 */
#pragma once

#include "plan/scratch.h"

enum { WK_SPOTS = 16, WK_SPOT_LENGTH = 64 };

typedef struct {
    int along, length; /* each spot is `length` adjacent elements along this axis */
    struct {
        int64_t index[WK_MAX_RANK];
        float lowest[WK_SPOT_LENGTH], highest[WK_SPOT_LENGTH];
    } spot[WK_SPOTS];
} wk_spot_check;

/* Also sets the problem's factors and limits, so that few outputs saturate; it still gets the same kernels.
 * The values are those without the problem's expression, which the host cannot evaluate. */
void wk_spot_check_prepare(wk_spot_check *check, wk_problem *problem);

/* Looks at set 0's y. */
wk_status wk_spot_check_run(const wk_spot_check *check, const wk_scratch *scratch, bool *right);

/* Takes what set 0's y holds as the right values from now on. */
wk_status wk_spot_check_adopt(wk_spot_check *check, const wk_scratch *scratch);
