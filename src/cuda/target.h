/* What a kernel may count on when it is written for a compute capability that need not be the device's. */
#pragma once

#include "core/arithmetic.h"
#include "warpknit.h"

/* The most shared memory that a block may have, both on the target and on the device. */
static inline int64_t wk_target_shared_bytes(int target, const wk_device_info *device)
{
    if (target == device->compute_capability)
        return device->shared_bytes_per_block;
    const int64_t kib = target < 80                    ? 64
                        : target == 80 || target == 87 ? 163
                        : target >= 90 && target < 120 ? 227
                                                       : 99;
    return wk_min(1024 * kib, device->shared_bytes_per_block);
}
