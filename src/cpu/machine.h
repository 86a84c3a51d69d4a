/* What Linux tells of the processor and the memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void wk_machine_model(char *model, size_t bytes);

/* The last level, or 0 if it is unknown. */
int64_t wk_machine_cache_bytes(void);

/* Physical memory, or a container's limit if that is lower. */
int64_t wk_machine_memory_bytes(void);

/* What could be had now without swapping, or INT64_MAX if that is unknown. */
int64_t wk_machine_available_bytes(void);
