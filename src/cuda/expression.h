/* The user's expression, as kernel source. */
#pragma once

#include "core/text.h"

#include "warpknit.h"

/* What the compiler's log calls it. */
#define WK_EXPRESSION_FILE "<expression>"

/* Adds the definition of USER_EXPRESSION to the start of a kernel's source. */
wk_status wk_write_expression(const char *expression, wk_text *source);
