#include "plan/at_hand.h"

#include "core/problem_text.h"
#include "core/status.h"
#include "plan/bundle.h"
#include "plan/reuse.h"

bool wk_only_kernels_at_hand(const wk_device *device)
{
    return device->bundles && device->backend->check_compiler && device->backend->check_compiler() != WK_OK;
}

static bool meets_pin(const wk_config *config, const char *pin)
{
    wk_config pins;
    return !pin[0] ||
           (wk_config_parse(config->family, pin, &pins) == WK_OK && wk_config_meets(config, &pins));
}

static wk_status say_compiler_is_needed(const wk_request *request)
{
    char problem[WK_PROBLEM_TEXT_BYTES];
    const char *misfit = wk_bundle_misfit(request->device);
    wk_problem_text(request->problem, &request->device->info, problem);
    (void)request->device->backend->check_compiler();
    return misfit
               ? wk_fail(WK_ERR_MISSING, "%s; so this problem needs NVRTC, but %s", misfit, wk_last_error())
               : wk_fail(WK_ERR_MISSING, "no bundled kernel serves \"%.900s\"; so it needs NVRTC, but %s",
                         problem, wk_last_error());
}

wk_status wk_list_obtainable(const wk_request *request, wk_config_list *list, FILE *declined)
{
    WK_TRY(wk_list_candidates(request, list, declined));
    if (!wk_only_kernels_at_hand(request->device))
        return WK_OK;

    wk_reuse_add_remembered(request, true, list);
    int kept = 0;
    for (int i = 0; i < list->count; i++)
        if (wk_reuse_can_take(request, &list->items[i]) && meets_pin(&list->items[i], request->pin))
            list->items[kept++] = list->items[i];
    list->count = kept;
    return kept > 0 ? WK_OK : say_compiler_is_needed(request);
}
