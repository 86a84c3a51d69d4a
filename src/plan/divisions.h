/* The ways to divide a problem into parts, and the choice among them. */
#pragma once

#include "core/parts.h"
#include "plan/families.h"
#include "plan/pin.h"

/* Takes the way whose parts are modelled to be fastest, or with batch_invariant the first. `request` has the
 * whole problem, and its pin is not used. `name` becomes NULL if there is only one way. The caller frees
 * parts->items, after a failure too. */
wk_status wk_choose_division(const wk_request *request, const wk_pin *pin, wk_parts *parts, const char **name,
                             FILE *notes);
