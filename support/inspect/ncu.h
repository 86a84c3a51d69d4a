/* Runs a program under Nsight Compute's ncu. */
#pragma once

#include "inspect/ncu_log.h"

typedef struct {
    char *const *command; /* the program and its arguments; all that it prints goes to standard error */
    int command_words;
    const char *kernel; /* a part of the names of those to measure, or NULL */
    int64_t skip;       /* of their launches */
    int64_t launches;   /* 0 for all */
} profile_request;

/* After a failure too, the profile holds what was measured, and the caller releases it. */
bool ncu_profile(const profile_request *request, profile *p, trouble *t);
