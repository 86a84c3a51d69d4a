#include "core/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *wk_text_extend(wk_text *text, size_t count)
{
    if (text->out_of_memory)
        return NULL;
    const size_t length = text->length + count;
    if (length >= text->capacity) {
        const size_t capacity = length + text->length + 256;
        char *bytes = realloc(text->bytes, capacity);
        if (!bytes) {
            text->out_of_memory = true;
            return NULL;
        }
        text->bytes = bytes;
        text->capacity = capacity;
    }
    text->length = length;
    text->bytes[length] = '\0';
    return text->bytes + length - count;
}

void wk_text_add(wk_text *text, const void *bytes, size_t count)
{
    char *room = wk_text_extend(text, count);
    if (room && count > 0)
        memcpy(room, bytes, count);
}

void wk_text_print(wk_text *text, const char *format, ...)
{
    va_list arguments;
    char *printed = NULL;
    va_start(arguments, format);
    const int count = vasprintf(&printed, format, arguments);
    va_end(arguments);
    if (count < 0) {
        text->out_of_memory = true;
        return;
    }
    wk_text_add(text, printed, (size_t)count);
    free(printed);
}

void wk_text_free(wk_text *text)
{
    free(text->bytes);
    *text = (wk_text){0};
}
