/* kernels/rows.cu on the host. rows_layout.c says what is legal, rows_search.c what is worth trying and
 * rows_cost.c how long it should take; rows.c launches. */
#pragma once

#include "core/family.h"
#include "core/nest.h"

/* The tile is the teams of a block, the threads of a team and the runs that a thread holds; split_k is the
 * number of blocks that survey a row. */
enum { WK_ROWS_STAGE = WK_FIRST_OWN_KNOB, WK_ROWS_RUN, WK_ROWS_CLUSTER, WK_ROWS_DEPTH, WK_ROWS_PARTS };

enum { WK_ROWS_MOST_HELD = 32, WK_ROWS_MOST_CLUSTER = 8, WK_ROWS_MOST_DEPTH = 8 };

/* What follows from the problem alone. */
typedef struct {
    const wk_problem *problem;
    wk_nest rows, along;
    int64_t row_count, length;
    bool across;
    bool has_plain_addresses;         /* others take registers of their own */
    bool can_copy;                    /* asynchronously: the accesses to x and dy have at least four bytes */
    int sums;                         /* of dscale and dbias, how many are wanted */
    int plain_run;                    /* the longest that the layout allows without a fringe */
    int longest_run;                  /* and with one */
    double read_bytes, written_bytes; /* of each element */
    int least_bytes;                  /* of an element of x, dy or y */
} wk_rows_shape;

wk_rows_shape wk_rows_shape_of(const wk_problem *problem);

typedef struct {
    bool fringe;
    int threads, elements; /* of a block; that a thread holds of one row or, across, of one run of rows */
    bool trades;           /* summaries go through shared memory */
    int slot_bytes, ring, shared_bytes;
    int resident;  /* blocks on a multiprocessor */
    int64_t slots; /* and on the device */
    int64_t groups, chunks;
} wk_rows_layout;

/* False if the knobs are not legal. It does not look at the parts. */
bool wk_rows_lay_out(const wk_rows_shape *shape, const wk_device_info *device, const int32_t *knob,
                     wk_rows_layout *layout);

/* The workspace has the summaries, and then the parts of dscale and of dbias. */
int64_t wk_rows_summary_bytes(const wk_rows_shape *shape, const int32_t *knob);
int64_t wk_rows_workspace_bytes(const wk_rows_shape *shape, const int32_t *knob);

double wk_rows_microseconds(const wk_rows_shape *shape, const wk_device_info *device, const int32_t *knob,
                            const wk_rows_layout *layout);

void wk_rows_candidates(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                        wk_config_list *list);
