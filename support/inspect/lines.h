/* Cuts a stream of bytes into lines, of which it holds one at a time. */
#pragma once

#include "inspect/trouble.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Takes a line without its end, and may write in it. False stops the stream, and sets the trouble. */
typedef bool line_handler(void *context, char *line, trouble *t);

bool lines_of_bytes(const uint8_t *bytes, size_t size, line_handler *handle, void *context, trouble *t);
bool lines_of_file(int descriptor, line_handler *handle, void *context, trouble *t);

/* Also copies the bytes to standard error as they come. They are for people, so a long line is just cut. */
bool lines_of_echoed_file(int descriptor, line_handler *handle, void *context, trouble *t);

/* What follows `prefix`, or NULL if the text starts otherwise. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static inline const char *after_blanks(const char *text)
{
    return text + strspn(text, " \t");
}
