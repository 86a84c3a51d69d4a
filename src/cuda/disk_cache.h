/* Compiled kernels on disk. The cache only saves time, so nothing here can fail. */
#pragma once

#include "core/text.h"

/* NULL if there is no place for the cache, or if others could put code into it. */
const char *wk_disk_cache_folder(void);

/* `key` is one line, and `name` only makes the file easy to find. A miss leaves `cubin` empty. */
bool wk_disk_cache_read(const char *name, const char *key, wk_text *cubin);
void wk_disk_cache_write(const char *name, const char *key, const wk_text *cubin);
