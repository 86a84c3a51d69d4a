/* batch_invariant: an order of summing that depends only on one sample, the architecture and the release. */
#pragma once

#include "core/family.h"

/* Gives a family, with a pin on each of its knobs that orders sums. */
wk_status wk_choose_invariant_order(const wk_device *device, const wk_problem *problem, wk_config *order);
