/* Reads PTX as far as its functions, their calls and their matrix instructions. */
#pragma once

#include "inspect/lines.h"
#include "inspect/module.h"

typedef enum {
    PTX_ANYTHING,
    PTX_TARGET,
    PTX_KERNEL_NAME,
    PTX_FUNCTION_NAME,
    PTX_BODY,
    PTX_CALLEE
} ptx_awaited;

/* Set the module and zero the rest. */
typedef struct {
    code_module *module;
    ptx_awaited awaited;
    int64_t braces, parentheses; /* that are open */
    bool in_comment;
    bool in_pragma; /* one before a body, whose semicolon does not end the function */
} ptx_reader;

/* A line_handler, whose context is a ptx_reader. */
bool ptx_line(void *context, char *line, trouble *t);

/* Ends the module, unless the text was cut short or is not PTX. */
bool ptx_end(ptx_reader *reader, trouble *t);

bool ptx_parse(const uint8_t *bytes, size_t size, function_sink sink, trouble *t);
