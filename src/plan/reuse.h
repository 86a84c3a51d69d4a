/* WK_EFFORT_REUSE: planning with the kernels that a device has loaded already. */
#pragma once

#include "plan/families.h"

/* Notes a plan's configuration, so that its kernel is considered for later problems, proposed or not. */
void wk_reuse_remember(wk_device *device, const wk_config *config);
void wk_reuse_forget_all(wk_device *device);

/* Finds a kernel that is suitable whatever the other candidates take, which saves listing them. */
bool wk_reuse_at_once(const wk_request *request, wk_config *config);

/* `list` holds the request's candidates, the best first, and gets more. False if none is suitable. */
bool wk_reuse_choose(const wk_request *request, wk_config_list *list, wk_config *config);
