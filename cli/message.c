#include "message.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *subject;
static bool progress_is_shown;

void set_subject(const char *name)
{
    subject = name;
}

void show_progress(const char *activity)
{
    if (progress_is_shown)
        fputs("\r\033[K", stderr);
    progress_is_shown = activity && isatty(STDERR_FILENO);
    if (progress_is_shown)
        fprintf(stderr, "%s...", activity);
}

static void append_va(char *text, size_t size, const char *format, va_list arguments)
{
    const size_t used = strlen(text);
    vsnprintf(text + used, size - used, format, arguments);
}

void append(char *text, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append_va(text, size, format, arguments);
    va_end(arguments);
}

void append_list(char *text, size_t size, const int64_t *values, int count, const char *separator)
{
    for (int i = 0; i < count; i++)
        append(text, size, "%s%" PRId64, i ? separator : "", values[i]);
}

void say(const char *label, const char *format, ...)
{
    char line[8192] = "";
    if (subject)
        append(line, sizeof line, "%s: ", subject);
    va_list arguments;
    va_start(arguments, format);
    append_va(line, sizeof line, format, arguments);
    va_end(arguments);

    /* A name from a file or a flag must neither break the line nor drive the terminal. */
    for (char *at = line; *at; at++)
        if (iscntrl((unsigned char)*at))
            *at = ' ';
    show_progress(NULL);
    fprintf(stderr, "%s: %s\n", label, line);
}

void say_lines(const char *label, const char *text)
{
    for (size_t length = 0; *text; text += length + (text[length] == '\n')) {
        length = strcspn(text, "\n");
        if (length > 0)
            say(label, "%.*s", (int)length, text);
    }
}

exit_status from_library(wk_status status)
{
    switch (status) {
    case WK_OK:
        return EXIT_OK;
    case WK_ERR_INVALID:
    case WK_ERR_OUT_OF_MEMORY:
        return fail(EXIT_BAD_INPUT, "%s", wk_last_error());
    case WK_ERR_UNSUPPORTED:
    case WK_ERR_MISSING:
        return fail(EXIT_UNSUPPORTED, "%s", wk_last_error());
    case WK_ERR_COMPILE:
        say("error", "a kernel did not compile");
        fprintf(stderr, "%s\n", wk_last_error()); /* the compiler's log needs its lines */
        return EXIT_RUN_FAILED;
    default:
        return fail(EXIT_RUN_FAILED, "%s", wk_last_error());
    }
}

short_text format_bytes(double bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    short_text result;
    snprintf(result.text, sizeof result.text, "%.4g %s", bytes, units[unit]);
    return result;
}
