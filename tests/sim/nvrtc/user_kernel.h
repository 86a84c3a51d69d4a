/* A kernel that is written in ordinary CUDA, as its image exports it to the driver stand-in. */
#pragma once

#define SIM_USER_PREFIX "sim_user_" /* comes before the kernel's name */

enum { SIM_MAX_PARAMETERS = 64, SIM_SLOT_BYTES = 48 };

typedef struct {
    unsigned x, y, z;
} sim_xyz;

/* The engine knows grids of one axis and one parameter, which is this. */
typedef struct {
    sim_xyz grid, block;
    unsigned char slots[SIM_MAX_PARAMETERS][SIM_SLOT_BYTES];
} sim_user_args;

typedef struct {
    sim_kernel kernel;
    int parameter_count;
    unsigned parameter_bytes[SIM_MAX_PARAMETERS];
} sim_user_kernel;
