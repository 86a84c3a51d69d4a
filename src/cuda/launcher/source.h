/* From a user's CUDA source to an image, through the kernel cache. */
#pragma once

#include "core/text.h"

#include "warpknit.h"

/* The length of one of a descriptor's lists. */
static inline int wk_count_strings(const char *const *list)
{
    int count = 0;
    while (list && list[count])
        count++;
    return count;
}

/* Fills the empty `image` as wk_nvrtc_compile does. desc->path is not NULL. */
wk_status wk_compile_source(const wk_module_desc *desc, const char *source, int capability, wk_text *image);
