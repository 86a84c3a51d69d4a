/* Builds kernel source with the host's C compiler, against the twins of kernels/arch/. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *bytes; /* from malloc, with a zero after the end */
    size_t length;
} sim_text;

typedef struct {
    char *name, *text;
} sim_file;

/* files[0] is the source, and the rest are its headers. `defines` are -D and -I options, up to a NULL. A
 * user's source is C++. */
bool sim_compile(const sim_file *files, int count, bool is_users, const char *const *defines, sim_text *image,
                 sim_text *log);

/* Of everything besides those arguments that an image depends on. */
uint64_t sim_compiler_hash(void);
