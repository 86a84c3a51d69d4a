/* Standard output: the verdict and then CSV, or one JSON object. */
#pragma once

#include "common_flags.h"
#include "message.h"

typedef enum { CHECK_SKIPPED, CHECK_PASSED, CHECK_FAILED } check_verdict;

typedef struct {
    const char *name;
    const char *problem;
    const char *sizes; /* the operation's own fields of the CSV */
    const wk_device_info *device;
    const wk_plan_info *plan;
    double milliseconds; /* of one run, as are the next two */
    double operations;
    double bytes;
    check_verdict check;
} report_row;

typedef struct {
    const common_flags *flags;
    const char *size_columns;
    FILE *rows; /* standard output, or memory while the verdict that precedes the rows is unknown */
    char *held;
    size_t held_size;
    int64_t count;
    bool failed;
    bool shows_bandwidth; /* in a further column of the CSV */
} report;

/* `size_columns` heads the rows' sizes, such as "M,N,K". A report without rows prints nothing. */
exit_status report_begin(report *r, const common_flags *flags, const char *size_columns);
void report_add(report *r, const report_row *row);
exit_status report_end(report *r);
