#pragma once

#include <stddef.h>
#include <stdint.h>

#define SIM_HASH_START 0xCBF29CE484222325U

/* FNV-1a. */
static inline uint64_t sim_hash(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001B3U;
    return hash;
}
