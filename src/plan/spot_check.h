/* The tuner's check of a candidate: runs of each output from the first element to the last, held against
 * values that the host works out once from the scratch data. */
#pragma once

#include "plan/scratch.h"

enum { WK_SPOTS = 16, WK_SPOT_LENGTH = 64 };

/* Indices are those of wk_operand_elements(). */
typedef struct {
    wk_tensor elements;
    int along,
        length; /* each spot is `length` adjacent elements along this axis; 0 if there is no such output */
    struct {
        int64_t index[WK_MAX_RANK];
        float lowest[WK_SPOT_LENGTH], highest[WK_SPOT_LENGTH];
    } spot[WK_SPOTS];
} wk_spots;

typedef struct {
    wk_spots of[WK_OPERANDS - WK_Y]; /* each output */
} wk_spot_check;

/* An operation's half: sets the bounds of spots that have been placed, and may shorten them. It may also
 * change the problem's run-time settings, so long as it still gets the same kernels. */
typedef void wk_expectation(wk_spot_check *check, wk_problem *problem);

/* For sums with an epilogue. The values are exact, but for a tolerance on the smooth activations. They are
 * those without the problem's expression, which the host cannot evaluate. */
wk_expectation wk_expect_sums;

/* For the other operations, each in its own expected_NAME.c. */
wk_expectation wk_expect_map, wk_expect_reduce, wk_expect_histogram, wk_expect_pool, wk_expect_rows,
    wk_expect_attention;

/* An operation without a check is not tuned. */
bool wk_spot_check_knows(wk_op op);

void wk_spot_check_prepare(wk_spot_check *check, wk_problem *problem);

/* Looks at the outputs of set 0. */
wk_status wk_spot_check_run(const wk_spot_check *check, const wk_scratch *scratch, bool *right);

/* Takes what those hold as the right values from now on. */
wk_status wk_spot_check_adopt(wk_spot_check *check, const wk_scratch *scratch);
