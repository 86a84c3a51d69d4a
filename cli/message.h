/* Exit statuses, and everything that goes to standard error. */
#pragma once

#include "warpknit.h"

typedef enum {
    EXIT_OK = 0,
    EXIT_CHECK_FAILED = 1,
    EXIT_BAD_INPUT = 2,
    EXIT_UNSUPPORTED = 3,
    EXIT_RUN_FAILED = 4
} exit_status;

#define TRY(call)                          \
    do {                                   \
        const exit_status tried_ = (call); \
        if (tried_ != EXIT_OK)             \
            return tried_;                 \
    } while (0)

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* Writes "label: text" as one line, whatever the arguments hold. */
void say(const char *label, const char *format, ...) PRINTF_LIKE(2);

/* A line like that for each of the text's, such as a compiler's log. */
void say_lines(const char *label, const char *text);

#define note(...) say("note", __VA_ARGS__)

/* A macro, so that compilers and analysers see which status a failing path returns. */
#define fail(status, ...) (say("error", __VA_ARGS__), (status))

/* For the small allocations; memory.h judges the large ones. */
#define fail_for_memory() fail(EXIT_BAD_INPUT, "the host is out of memory")

/* Says why the library refused, if it did, and gives the exit status for it. */
exit_status from_library(wk_status status);

/* Names the row of a table that the next lines are about; NULL ends that. The string is not copied. */
void set_subject(const char *name);

/* On a terminal, shows what is taking time until the next line replaces it. NULL clears it. */
void show_progress(const char *activity);

/* Adds to the string in a buffer of `size` bytes, as much as fits. */
void append(char *text, size_t size, const char *format, ...) PRINTF_LIKE(3);
void append_list(char *text, size_t size, const int64_t *values, int count, const char *separator);

typedef struct {
    char text[32];
} short_text;

/* Such as "1.5 GiB". */
short_text format_bytes(double bytes);
