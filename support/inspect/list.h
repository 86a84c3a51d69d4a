/* Arrays that grow. */
#pragma once

#include <stdlib.h>
#include <string.h>

/* Returns the array with a zeroed item at [count], or NULL, and then the old array is still valid. Its
 * capacity is always the next power of two, so nobody has to keep that. */
static inline void *list_grow(void *items, size_t count, size_t item_bytes)
{
    if ((count & (count - 1)) == 0)
        items = reallocarray(items, count ? 2 * count : 1, item_bytes);
    if (items)
        memset((char *)items + count * item_bytes, 0, item_bytes);
    return items;
}
