/* A family is one way to compute an operation. plan/families.c lists them all. */
#pragma once

#include "core/config.h"
#include "core/device.h"
#include "core/problem.h"

enum { WK_MAX_KERNELS = 4 };

/* What a family works out once for a plan. */
typedef struct {
    void *state; /* one block, which the plan releases with free() */

    char instruction[64];
} wk_prepared;

/* No function here sees a problem with an empty output: the planner deals with those. */
struct wk_family {
    const char *name;
    wk_op op;
    wk_device_kind device_kind;
    bool tensor_cores;
    bool takes_group_skews; /* see wk_problem */
    const wk_knob *knobs;   /* from WK_FIRST_OWN_KNOB on, up to the first without a name */

    /* NULL if the family can run the problem, or else the reason, as a string literal. */
    const char *(*supports)(const wk_problem *problem, const wk_device *device);

    /* Adds the configurations worth trying, with their cost. A pinned knob may take any legal value, even
     * one that would not have been proposed. */
    void (*candidates)(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                       wk_config_list *list);

    /* Lists the kernels that `prepare` will load, and returns how many. NULL if the family compiles nothing.
     */
    int (*specialise)(const wk_problem *problem, const wk_device *device, const wk_config *config,
                      wk_kernel_spec specs[WK_MAX_KERNELS]);

    wk_status (*prepare)(const wk_problem *problem, wk_device *device, const wk_config *config,
                         wk_prepared *prepared);

    /* On a GPU it only launches. The pointers have been checked. */
    wk_status (*run)(const void *state, const wk_buffers *buffers, wk_stream stream);
};
