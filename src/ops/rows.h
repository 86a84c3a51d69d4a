/* What the entry points of softmax and the norms share. `subject` starts a message, as in "softmax: x". */
#pragma once

#include "core/problem.h"

/* Takes the tensor that gives the problem its shape. A row spans `axis`, and with `to_last` the axes after
 * it. A scalar is one row of one element, and has an axis 0 or -1 for this purpose. */
wk_status wk_take_rows(const char *subject, const wk_tensor *x, const char *axis_subject, int32_t axis,
                       bool to_last, wk_problem *problem);

/* Takes an operand of that shape. */
wk_status wk_take_like_x(const char *subject, const wk_tensor *tensor, wk_operand operand,
                         wk_problem *problem);

/* Once all operands are taken. An empty x need not make an empty problem: a sum over no rows is 0. */
void wk_settle_rows(wk_problem *problem);
