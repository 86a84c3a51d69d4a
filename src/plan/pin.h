/* A plan's pin. "parts=NAME" asks for a way to divide the problem. The other settings hold for every part
 * that has sums to make, unless semicolons divide them into a choice for each part. */
#pragma once

#include "core/problem.h"

typedef struct {
    char division[32]; /* "" for any */
    char *choices;     /* one string after the other; release it with free(), after a failure too */
    int count;
} wk_pin;

wk_status wk_pin_read(const char *text, wk_pin *pin);

/* The settings for part `index`, whose problem this is; "" for none. */
const char *wk_pin_of_part(const wk_pin *pin, int index, const wk_problem *problem);
