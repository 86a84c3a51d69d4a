/* The epilogue for kernels whose pairs are adjacent pixels of one channel. */
#pragma once

#include "parts/epilogue.cuh"

/* Both halves of the pair are that channel. It needs PAIRS_ALIGNED off. */
INLINE channel_pair load_channel_twice(const epilogue_args *args, int channel)
{
    channel_pair pair = load_channel_pair(args, channel, channel + 1);
    pair.exists[1] = true;
    pair.factor[1] = pair.factor[0];
    pair.out_scale[1] = pair.out_scale[0];
    pair.bias[1] = pair.bias[0];
    return pair;
}
