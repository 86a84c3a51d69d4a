/* Loads of less than a word. */
#include "engine/engine.h"

#include "arch/narrow.cuh"

#include <string.h>

u32 load_shared_narrow(u32 from, int bytes)
{
    if (bytes != 1 && bytes != 2)
        sim_fail(SIM_ILLEGAL, "%s of %d bytes: it moves 1 or 2", __func__, bytes);
    u32 word = 0;
    memcpy(&word, sim_self->block->shared + sim_shared_offset(__func__, from, (u32)bytes, (u32)bytes),
           (size_t)bytes);
    return word;
}
