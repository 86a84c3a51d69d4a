/* Failing with a message, and reading the caller's growable structs. */
#pragma once

#include "warpknit.h"

enum { WK_MESSAGE_BYTES = 2048 };

/* Sets this thread's message, whose old text may be among the arguments. */
void wk_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A macro, so that compilers and analysers see which status a failing path returns. */
#define wk_fail(status, ...) (wk_set_error(__VA_ARGS__), (status))

#define WK_TRY(call)                     \
    do {                                 \
        const wk_status tried_ = (call); \
        if (tried_ != WK_OK)             \
            return tried_;               \
    } while (0)

static inline wk_status wk_check_given(const char *name, const void *pointer)
{
    return pointer ? WK_OK : wk_fail(WK_ERR_INVALID, "%s is NULL", name);
}

/* Copies a struct that starts with its size over `known`, which holds this release's defaults and size. */
wk_status wk_read_struct(const char *name, const void *given, void *known);

/* The reverse: fills as much of the caller's struct as it has room for. */
wk_status wk_write_struct(const char *name, void *given, const void *known);
