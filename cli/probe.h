/* warpknit probe: what its measurements share. */
#pragma once

#include "message.h"

typedef struct {
    wk_device *device;
    wk_device_info info;
    wk_timer *timer;
    int64_t bytes;       /* of each of a copy's two buffers */
    double milliseconds; /* that one timing should take */
    bool json;
    int rows;
} probe;

enum { PROBE_GRAIN_BYTES = 256 * 1024 }; /* what a block's copy spans at the longest stride */

/* Of cli/probes/FILE. `more` is NULL, or a name and the text of one more header. The caller destroys the
 * module. */
exit_status probe_load(const probe *p, const char *file, const char *const *defines, const char *const *more,
                       wk_module **module, const wk_kernel **kernel);

/* Does a piece of work `turns` times over, in the legacy stream. */
typedef wk_status probe_work(const void *context, int64_t turns);

/* The least time that a turn takes. */
exit_status probe_time(const probe *p, probe_work *work, const void *context, double *milliseconds);

typedef struct {
    const char *kind;
    char name[64];
    char members[128]; /* its own, in JSON */
    double milliseconds, operations, bytes;
} probe_row;

void probe_heading(const probe *p, const char *text);
void probe_report(probe *p, const probe_row *row);

exit_status probe_copies(probe *p);
exit_status probe_transfers(probe *p);
exit_status probe_tensor_cores(probe *p);
exit_status probe_fma(probe *p);
