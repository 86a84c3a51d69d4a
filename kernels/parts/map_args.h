/* The arguments of map_direct.cu and map_tiled.cu. The host includes this file too. */
#pragma once

#include "parts/nest.h"

/* The slots before NEST_Y are read: the inputs, and then out_scale. */
enum { MAP_SCALE = NEST_Y - 1, MAP_SLOTS = NEST_Y + 1, MAP_AXES = 3, MAP_TILE_THREADS = 256 };

#define MAP_KEEP_BITS 0
#define MAP_RESIZE 1 /* between s32 and s64 */
#define MAP_SUM 2    /* of any number of inputs */
#define MAP_PRODUCT 3
#define MAP_SQUARE 4
#define MAP_EXPRESSION 5

typedef struct {
    char *data[MAP_SLOTS];
    float alpha, parameter[2], in_zero_point, out_zero_point;
    /* The first loops again, in single elements, where the nest takes a run or a tile of them in each step.
     */
    long long length[MAP_AXES], stride[MAP_SLOTS][MAP_AXES];
    nest_args nest;
} map_args;
