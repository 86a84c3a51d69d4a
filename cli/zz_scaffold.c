/* SCAFFOLD */
#include "command.h"

__attribute__((weak)) const command map_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command convert_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command permute_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command reduce_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command histogram_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command softmax_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command norm_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command pool_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command attention_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command launch_command = {.syntax = {.command = "-", .summary = "-"}};
__attribute__((weak)) const command probe_command = {.syntax = {.command = "-", .summary = "-"}};
