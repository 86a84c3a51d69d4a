/* The user's expression, as kernel source. */
#pragma once

#include "core/kernel_spec.h"
#include "core/text.h"

#include "warpknit.h"

/* What the compiler's log calls it. */
#define WK_EXPRESSION_FILE "<expression>"

/* Adds the definition of USER_EXPRESSION to the start of a kernel's source. It is of the float `v`. If the
 * spec defines MAP_INPUTS, `v` is an array of that many, which the user calls a, b and so on. */
wk_status wk_write_expression(const wk_kernel_spec *spec, wk_text *source);
