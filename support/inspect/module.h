/* The functions of one cubin or one piece of PTX, and what each holds. */
#pragma once

#include "inspect/matrix.h"
#include "inspect/trouble.h"

typedef struct {
    char text[24];
} arch_name; /* sm_90a for machine code, compute_90a for PTX */

typedef struct {
    char *symbol;
    arch_name arch;
    bool is_kernel;
    answer tensor_cores;
    tally matrix;
    int64_t lookalikes;                           /* how many HFMA2.MMA */
    int64_t registers, shared_bytes, spill_bytes; /* -1 where unknown, as in PTX */

    /* For module_end, which judges from them. */
    bool has_code;
    bool calls_blindly; /* through a pointer, or in machine code, which does not name its target */
    char **callees;
    size_t callee_count;
} device_function;

/* Receives each kernel, and each other function that holds a matrix instruction which could not be credited
 * to its callers. The function is valid during the call. */
typedef struct {
    bool (*take)(void *context, const device_function *function, trouble *t);
    void *context;
} function_sink;

/* Set the sink and zero the rest. */
typedef struct {
    function_sink sink;
    arch_name arch;
    int64_t reserved_shared_bytes; /* the system's, which its kernels' figures include if they have any */
    device_function *functions;
    size_t count;
    size_t current; /* one past the function that module_select chose, or 0 */
} code_module;

/* Makes this the current function, and adds it if it is new. NULL if memory ran out. */
device_function *module_select(code_module *m, const char *symbol, size_t length);

/* NULL if there is none. */
device_function *module_current(code_module *m);

bool module_add_callee(device_function *caller, const char *symbol);

/* Judges the functions, hands them to the sink, and empties the module for the next. */
bool module_end(code_module *m, trouble *t);
void module_clear(code_module *m);
