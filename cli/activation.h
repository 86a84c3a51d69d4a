/* --activation, from its text. */
#pragma once

#include "message.h"

#define ACTIVATION_CHOICES "relu|clamp:LO,HI|leaky-relu:A|gelu|gelu-tanh|gelu-sigmoid|silu|sigmoid"

/* Sets the epilogue's activation and its parameters. NULL means none. */
exit_status activation_parse(const char *text, wk_epilogue *epilogue);
