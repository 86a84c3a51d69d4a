/* Ordinary CUDA, which the host's C++ compiler builds after nvrtc/user_prelude.cuh. */
#pragma once

#include <stdbool.h>

#define SIM_INSTANCE "instance_%d" /* the symbol of a name expression, by its place among them */

bool sim_is_user_source(const char *source);

/* The source with an export after it for each kernel that is no template, and for each instance. The caller
 * frees it. Kernels are found in the text, so they must be outside namespaces, headers and #if 0. */
char *sim_add_exports(const char *source, char *const *instances, int count);
