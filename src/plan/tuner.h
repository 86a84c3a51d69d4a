/* The tuner: compiles candidates in parallel, checks each one and times it, all on scratch buffers. */
#pragma once

#include "core/family.h"

#include <stdio.h>

/* `notes` gets a line for each candidate. One that gives a wrong result cannot win. */
wk_status wk_tune(wk_device *device, const wk_problem *problem, const wk_config *candidates, int count,
                  FILE *notes, wk_config *winner, double *microseconds);
