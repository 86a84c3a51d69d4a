/* A problem in words. */
#pragma once

#include "core/problem.h"

/* One line that holds everything a kernel's speed depends on. It keys the tuning records, so a problem's
 * text must never change: a new feature adds a word, and only when it is in use. */
enum { WK_PROBLEM_TEXT_BYTES = 1536 };
void wk_problem_text(const wk_problem *problem, const wk_device_info *device,
                     char text[WK_PROBLEM_TEXT_BYTES]);
