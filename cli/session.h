/* What all the problems of one command share: the device, the way of planning, and the report. */
#pragma once

#include "report.h"

enum { SESSION_MAX_DEVICES = 64 };

typedef struct {
    const common_flags *flags;
    wk_device *device;
    wk_device_info info;
    wk_plan_options options;
    char *pin;
    report results;
    bool device_was_named;
    /* Those of --devices. `device` is then the CPU, which holds the batch, and `info` names these. */
    wk_device *spread[SESSION_MAX_DEVICES];
    int spread_count;
    bool has_gpu;
    char models[1024];
} session;

/* After a success the caller ends with session_close, which passes on `status` unless it fails itself. */
exit_status session_open(session *s, const common_flags *flags, const char *size_columns);
exit_status session_open_spread(session *s, const common_flags *flags, const char *size_columns,
                                const char *devices /* with commas between them, or NULL */);
exit_status session_close(session *s, exit_status status);

/* Names the device on standard error, the first time that it is called. */
void session_name_device(session *s);

/* The status of several problems: a failed check comes first, and then the gravest. */
exit_status combine_statuses(exit_status a, exit_status b);
