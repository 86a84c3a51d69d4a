/* Keeps the kernel cache's folder within $WARPKNIT_CACHE_LIMIT. */
#pragma once

#include "warpknit.h"

wk_status wk_cache_limit(int64_t *bytes);

/* Call after each write of an entry, with its size and a hash of its key. */
void wk_cache_keep_within(int folder, int64_t limit, int64_t written, uint64_t hash);
