/* Marks a cost model's constants. A build with -DWK_FIT_MODEL exports them, so that bench/model.py can vary
 * them. */
#pragma once

#include "warpknit.h"

#ifdef WK_FIT_MODEL
#define FITTED WK_API
#else
#define FITTED static const
#endif
