/* Reads what ncu logs: its messages, and a CSV table with a row for each launch. */
#pragma once

#include "inspect/counters.h"
#include "inspect/lines.h"

/* The launches of one kernel with one grid and block, on one device. */
typedef struct {
    char *symbol;
    char grid[40], block[40]; /* such as 32x8x1 */
    char device[16];          /* such as cuda:0 */
    char model[96];
    int compute_capability; /* 90 for 9.0, or 0 */
    int64_t launches;
    readings sum;
} kernel_profile;

/* All zeros is empty. Its size grows with the kernels, and not with their launches. */
typedef struct {
    kernel_profile *kernels; /* in the order of their first launch */
    size_t count;
    char errors[2048], warnings[2048]; /* ncu's own, in lines, each once */
    int *columns;                      /* what each column of the table holds */
    size_t column_count;
} profile;

/* A line_handler, whose context is a profile. */
bool ncu_log_line(void *context, char *line, trouble *t);

/* Likewise for what ncu and the program print, since some of ncu's errors bypass its log. */
bool ncu_printed_line(void *context, char *line, trouble *t);

/* Adds a whole log to the profile. */
bool ncu_log_parse(const uint8_t *bytes, size_t size, profile *p, trouble *t);

void profile_release(profile *p);
