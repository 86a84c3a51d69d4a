/* Bytes that grow as they are added to, always with a zero after the last. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. Additions never report failure: look at `out_of_memory` once, before using the result. */
typedef struct {
    char *bytes;
    size_t length, capacity;
    bool out_of_memory;
} wk_text;

/* Lengthens the text by `count` bytes, for the caller to fill; NULL if memory ran out. */
char *wk_text_extend(wk_text *text, size_t count);

void wk_text_add(wk_text *text, const void *bytes, size_t count);
void wk_text_print(wk_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Leaves the text zeroed. */
void wk_text_free(wk_text *text);
