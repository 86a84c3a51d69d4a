/* Pooling by kernels/pool.cu. The tile is ROWS x COLUMNS x ACCESS. */
#pragma once

#include "core/family.h"

enum { WK_POOL_METHOD = WK_FIRST_OWN_KNOB };
enum { WK_POOL_BY_REDUCTION, WK_POOL_BY_WINDOWS };

/* Only the functions are set. */
extern const wk_family wk_pool_windows;
