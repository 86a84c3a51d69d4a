/* Constants: GROUP_SKEWS   some of a group_skews are not 0 */
#pragma once

#include "arch/base.cuh"
#include "parts/epilogue_args.h"
#include "parts/group_skews.h"

INLINE s64 skew_of_group(s64 skew, int group)
{
    return GROUP_SKEWS ? skew * group : 0;
}

/* Arguments with which the epilogue finds one group's channels by their usual numbers. */
INLINE epilogue_args epilogue_of_group(const epilogue_args *args, const group_skews *skews, int group)
{
    epilogue_args skewed = *args;
    skewed.y += skew_of_group(skews->y, group);
    skewed.addend += skew_of_group(skews->addend, group);
    skewed.bias.data += skew_of_group(skews->bias, group);
    skewed.scale.data += skew_of_group(skews->scale, group);
    skewed.out_scale.data += skew_of_group(skews->out_scale, group);
    return skewed;
}
