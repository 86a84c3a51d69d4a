#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define TEXT_(value) #value
#define TEXT(value) TEXT_(value)

static _Thread_local char message[WK_MESSAGE_BYTES];

const char *wk_version(void)
{
    return TEXT(WK_VERSION_MAJOR) "." TEXT(WK_VERSION_MINOR) "." TEXT(WK_VERSION_PATCH);
}

const char *wk_last_error(void)
{
    return message;
}

void wk_set_error(const char *format, ...)
{
    char text[WK_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
}

/* No struct has grown yet, so this release's size is the only one that a caller can have. */
static wk_status check_size(const char *name, const void *given, size_t known_size)
{
    WK_TRY(wk_check_given(name, given));
    const size_t size = *(const size_t *)given;
    if (size != known_size)
        return wk_fail(
            WK_ERR_INVALID,
            "%s has size %zu but warpknit %s knows size %zu; start from its WK_*_INIT macro, and use "
            "a library at least as new as the header",
            name, size, wk_version(), known_size);
    return WK_OK;
}

wk_status wk_read_struct(const char *name, const void *given, void *known)
{
    const size_t size = *(const size_t *)known;
    WK_TRY(check_size(name, given, size));
    memcpy(known, given, size);
    return WK_OK;
}

wk_status wk_write_struct(const char *name, void *given, const void *known)
{
    const size_t size = *(const size_t *)known;
    WK_TRY(check_size(name, given, size));
    memcpy(given, known, size);
    return WK_OK;
}
