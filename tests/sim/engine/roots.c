#include "arch/roots.cuh"

#include <math.h>

float inverse_root_f32(float value)
{
    return (float)(1 / sqrt((double)value));
}
