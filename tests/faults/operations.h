/* Every operation of the library behind one interface, with all the operands that it can have. */
#pragma once

#include "warpknit.h"

enum { FIRST_OUTPUT = 7, SLOTS = 10 };

typedef enum { PLAN, RUN, ONE_CALL } form;

/* Each operation takes those that it has a use for. */
typedef struct {
    int64_t n, c, k, height, width, filter, stride, dilation, pad, groups;
} sizes;

#define SMALL_SIZES                   \
    {                                 \
        2, 8, 16, 3, 4, 2, 1, 1, 0, 1 \
    }

typedef struct {
    wk_device *device;
    const wk_plan_options *options;
    sizes sizes;
    wk_dtype dtype;
    bool channels_first;
    bool has_gaps;          /* each element is followed by a gap of its size */
    unsigned repeating;     /* a bit for each slot whose strides are all 0 */
    const char *expression; /* of an epilogue */
    wk_plan *plan;
    wk_tensor tensors[SLOTS]; /* as the latest call described them; those that it did not have stay zero */
    void *data[SLOTS], *workspace;
} request;

typedef struct {
    const char *name;
    wk_status (*perform)(request *r, form how);
    wk_dtype dtype;
    unsigned may_be_output; /* a bit for each input that may be the first output itself */
} operation;

/* They end with one that has no name. */
extern const operation operations[];

const operation *operation_named(const char *name);
