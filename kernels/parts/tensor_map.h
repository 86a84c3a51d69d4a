/* The driver's CUtensorMap, for the host and for kernels, neither of which includes cuda.h. */
#pragma once

typedef struct __attribute__((aligned(128))) {
    unsigned long long opaque[16];
} tensor_map;
