/* What the stand-in keeps in the 128 bytes of a tensor map. */
#pragma once

#include <stdint.h>

#include "arch/base.cuh"

enum { SIM_MAX_RANK = 5, SIM_MAP_MARK = 0x1AB5 };

typedef struct {
    u8 *address;
    u64 mark; /* leaves bit 21 clear, which callers clear to work around a fault of some drivers */
    u64 strides[SIM_MAX_RANK - 1];
    u32 last[SIM_MAX_RANK]; /* index along each axis, since a size may be 2^32 */
    u16 box[SIM_MAX_RANK];  /* of an im2col map, only entry 0 */
    int16_t lower[SIM_MAX_RANK], upper[SIM_MAX_RANK];
    u16 pixels; /* 0 unless it is an im2col map */
    u8 step[SIM_MAX_RANK];
    u8 rank, element_bytes, swizzle_span;
} sim_map;

static_assert(sizeof(sim_map) <= 128, "a tensor map has 128 bytes");
