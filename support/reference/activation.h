/* The activations in double, and how far from them a result in f32 can lie. */
#pragma once

#include "warpknit.h"

typedef struct {
    double value;
    double error; /* 0 for the activations that every device must get bit for bit */
} ref_activated;

ref_activated ref_activate(const wk_epilogue *epilogue, float v);

/* The activation is monotonic on each side of this point. */
float ref_turning_point(wk_activation activation);
