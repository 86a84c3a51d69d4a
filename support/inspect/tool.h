/* Finding and running NVIDIA's programs. They are started by argument vector, never through a shell. */
#pragma once

#include "inspect/lines.h"

#include <limits.h>

typedef enum { TOOL_CUOBJDUMP, TOOL_NVDISASM, TOOL_NVCC, TOOL_PTXAS, TOOL_NCU } tool_name;

typedef struct {
    char text[PATH_MAX];
} tool_path;

/* A failure says how to get the tool. */
bool tool_find(tool_name name, tool_path *path, trouble *t);

/* Whether the user chose it, with a variable such as WARPKNIT_NVCC. */
bool tool_is_chosen(tool_name name);

/* Finds a program as a shell would: a name with a slash is a path, and any other is sought on PATH. */
bool tool_find_program(const char *name, tool_path *path);

/* The same file, named so that no program takes it for an option. */
tool_path tool_operand(const char *path);

typedef struct {
    const char *const *arguments; /* the tool's path first, and NULL last */
    char *const *more;            /* the user's, which follow them */
    int more_count;
    const char *setting;  /* NAME=VALUE for its environment, or NULL */
    line_handler *handle; /* of its standard output; with NULL, that goes where its standard error does */
    void *context;
    /* It keeps our standard input and alone hears Ctrl-C. Both its outputs go to `handle` and are shown. */
    bool is_attended;
} tool_call;

/* True if the tool ran to its end, whatever its `status`, which is 128 plus the signal if one ended it.
 * Unless it is attended, its standard error becomes the trouble's log. */
bool tool_run(const tool_call *call, int *status, trouble *t);

/* A file that tools can open by `path` but that is in no folder, so that nothing is ever left behind. */
typedef struct {
    int descriptor;
    char path[48];
} scratch_file;

bool scratch_open(scratch_file *file, trouble *t);
void scratch_close(scratch_file *file);
