/* The commands. Each is one of these and one row of the table in main.c. */
#pragma once

#include "flags.h"
#include "message.h"

typedef struct {
    flag_syntax syntax;
    size_t flags_size; /* of the struct that the syntax describes */
    exit_status (*run)(const void *flags);
} command;

extern const command conv_command;
extern const command gemm_command;
extern const command info_command;
extern const command inspect_command;
extern const command profile_command;
