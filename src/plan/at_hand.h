/* Planning on a device that has a bundle and no compiler, and so only the kernels that are at hand. */
#pragma once

#include "plan/families.h"

bool wk_only_kernels_at_hand(const wk_device *device);

/* As wk_list_candidates, but of the configurations that the device can have. If it can have none of those
 * that there are, it gives WK_ERR_MISSING. */
wk_status wk_list_obtainable(const wk_request *request, wk_config_list *list, FILE *declined);
