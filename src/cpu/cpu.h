/* The CPU back end, as the layers above see it. */
#pragma once

#include "core/family.h"

wk_status wk_cpu_open(wk_device **device);

extern const wk_family wk_conv_cpu;
