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
extern const command map_command;
extern const command convert_command;
extern const command permute_command;
extern const command reduce_command;
extern const command histogram_command;
extern const command softmax_command;
extern const command norm_command;
extern const command pool_command;
extern const command attention_command;
extern const command launch_command;
extern const command probe_command;
extern const command tune_command;

/* tune_command is only a heading: its flags are conv's or gemm's, as the arguments show. */
command tune_command_for(int argc, char **argv);
