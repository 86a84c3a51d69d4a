/* Chooses a configuration for one problem that families take as it is. */
#pragma once

#include "plan/families.h"

typedef struct {
    wk_config order; /* with batch_invariant: see plan/invariance.h */
    wk_config config;
    const char *origin;
    wk_prepared prepared;
    char *record_error; /* NULL unless the tuner's record could not be saved */
} wk_choice;

/* Keeps the last error as the reason. Fails only for lack of memory. */
wk_status wk_choice_set_record_error(wk_choice *choice);

/* `request` comes without an order. The workspace is held to `own_limit` too, but a tuner's winner under that
 * alone is recorded. Whatever the status, the caller frees choice->prepared.state and choice->record_error.
 */
wk_status wk_choose_and_prepare(const wk_request *request, int64_t own_limit, const wk_plan_options *options,
                                wk_choice *choice, FILE *notes);
