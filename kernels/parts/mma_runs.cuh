/* Runs of output elements that are stored in one access. */
#pragma once

#include "parts/epilogue.cuh"

/* Makes a pair elements `first` and the next of a run, whose words start as zeros. */
INLINE void put_pair(u32 words[4], int first, element_pair pair)
{
    words[first * OUT_BITS / 32] += pair.words[0] << first * OUT_BITS % 32;
    if (OUT_BITS == 32)
        words[(first + 1) % 4] = pair.words[1];
}
