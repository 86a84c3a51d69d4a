/* The ways to divide a problem into parts, and the choice among them. */
#pragma once

#include "core/parts.h"
#include "plan/families.h"
#include "plan/pin.h"

enum { WK_MAX_RIVALS = 4 };

typedef struct {
    const char *name;                  /* NULL if there is only one way */
    const char *rivals[WK_MAX_RIVALS]; /* other ways that are worth timing, up to the first NULL */
} wk_division;

/* Takes the recorded way, or else the one whose parts are modelled to be fastest, or with batch_invariant the
 * first. `request` has the whole problem and the whole pin. The caller frees parts->items, after a failure
 * too. */
wk_status wk_choose_division(const wk_request *request, const wk_pin *pin, bool wants_rivals, wk_parts *parts,
                             wk_division *chosen, FILE *notes);

wk_status wk_record_division(wk_device *device, const wk_problem *problem, const char *name,
                             double microseconds);
