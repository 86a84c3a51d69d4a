/* A user's module and its kernels. */
#pragma once

#include "core/text.h"
#include "cuda/context.h"

#include <pthread.h>

/* 4 KiB of parameters was CUDA's limit until 12.1, and these many pointers fill it twice. */
enum { WK_MAX_PARAMETERS = 1024 };

struct wk_kernel {
    wk_kernel *next; /* in the order of the names */
    wk_device *device;
    CUfunction function; /* NULL until the kernel is asked for; from then on nothing changes */
    wk_kernel_info info; /* it owns what this points to */
    char symbol[];
};

struct wk_module {
    wk_device *device;
    CUmodule handle;
    char *file;
    wk_text image;
    bool was_source;
    wk_text instances;    /* for each a name and then its symbol, each with its zero */
    pthread_mutex_t lock; /* over `kernels` */
    wk_kernel *kernels;
};

/* Adds the kernels that the driver or the instances name. The context is current. */
wk_status wk_module_list_kernels(wk_module *module);
