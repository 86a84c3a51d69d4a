/* batch_invariant: an order of summing that depends only on one sample, the architecture and the release. */
#pragma once

#include "core/family.h"

/* Gives a family, with a pin on each of its knobs that orders sums. */
wk_status wk_choose_invariant_order(const wk_device *device, const wk_problem *problem, wk_config *order);

/* The families of the other operations keep batch_invariant themselves. */
static inline bool wk_has_invariant_order(const wk_problem *problem)
{
    return problem->batch_invariant && wk_is_sum_of_products(problem->op);
}
