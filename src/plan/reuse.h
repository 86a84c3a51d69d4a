/* WK_EFFORT_REUSE: planning with the kernels that a device has loaded already, or has in a bundle. */
#pragma once

#include "plan/families.h"

/* Notes a plan's configuration, so that its kernel is considered for later problems, proposed or not. */
void wk_reuse_remember(wk_device *device, const wk_config *config);
void wk_reuse_forget_all(wk_device *device);

typedef void wk_pins_visitor(void *context, const wk_config *pins);
void wk_reuse_visit(const wk_device *device, wk_pins_visitor *visit, void *context);

/* Adds the remembered configurations that suit the request's problem, with `any_split` also at the values of
 * split_k that their families propose. */
void wk_reuse_add_remembered(const wk_request *request, bool any_split, wk_config_list *list);

/* Whether its kernels are loaded or bundled, and it keeps to the request's workspace and order. */
bool wk_reuse_can_take(const wk_request *request, const wk_config *config);

/* Finds a kernel that is suitable whatever the other candidates take, which saves listing them. */
bool wk_reuse_at_once(const wk_request *request, wk_config *config);

/* `list` holds the request's candidates, the best first, and gets more. False if none is suitable. */
bool wk_reuse_choose(const wk_request *request, wk_config_list *list, wk_config *config);
