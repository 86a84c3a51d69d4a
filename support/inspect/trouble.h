/* Why a call in this folder returned false. */
#pragma once

#include <stdbool.h>

typedef enum {
    TROUBLE_INPUT,       /* the user's file or command is at fault */
    TROUBLE_UNAVAILABLE, /* a tool, a permission or the platform */
    TROUBLE_FAILURE
} trouble_kind;

typedef struct {
    trouble_kind kind;
    char text[1024];
    char log[4096]; /* the start of what the tool itself said, in lines; may be empty */
} trouble;

/* Leaves the log as it is. */
void trouble_set(trouble *t, trouble_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A macro, so that compilers and analysers see that a failing path returns false. */
#define give_up(t, ...) (trouble_set(t, __VA_ARGS__), false)
#define give_up_for_memory(t) give_up(t, TROUBLE_FAILURE, "the host is out of memory")
