/* The table of families, and the search through it. */
#pragma once

#include "core/family.h"

#include <stdio.h>

typedef struct {
    wk_device *device;
    const wk_problem *problem;
    const char *pin; /* "" for none */
    int64_t workspace_limit;
    const wk_config *order; /* NULL, or the family and the pins that batch_invariant demands */
} wk_request;

bool wk_has_families(wk_op op, const wk_device *device);

/* Whether a pin has family=NAME, for a family of this operation. */
bool wk_names_family_of(const char *pin, wk_op op);

/* Why a family of the request's operation may not run its problem, or NULL if it may. */
const char *wk_family_obstacle(const wk_family *family, const wk_request *request);

/* Writes a line for each family that may not run the problem. */
void wk_note_declines(const wk_request *request, FILE *declined);

/* Lists, unranked, every configuration that meets the request; if there is none, fails with each family's
 * reason. `declined`, if given, gets a line for each family that has none. The caller frees list->items,
 * after a failure too. */
wk_status wk_list_candidates(const wk_request *request, wk_config_list *list, FILE *declined);

/* Reads what wk_config_text wrote. False if this release has no such family or settings. */
bool wk_parse_choice(const char *choice, wk_config *pins);
