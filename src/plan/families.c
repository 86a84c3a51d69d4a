#include "plan/families.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "cpu/cpu.h"
#include "cuda/families/direct_tier.h"
#include "cuda/gpu.h"

#include <inttypes.h>
#include <string.h>

static const wk_family *const families[] = {
    &wk_conv_wgmma,
    &wk_conv_mma,
    &wk_conv_simt,
    &wk_conv_stem,
    &wk_conv_depthwise.family,
    &wk_conv_planar.family,
    &wk_conv_banded.family,
    &wk_conv_grouped.family,
    &wk_conv_cpu,
    &wk_conv_skinny,
    &wk_conv_line,
    &wk_weight_gradient_wgmma,
    &wk_weight_gradient_simt,
    &wk_weight_gradient_direct,
    &wk_weight_gradient_cpu,
    &wk_channel_sums,
    &wk_channel_sums_cpu,
    &wk_blanks,
    &wk_blanks_cpu,
    &wk_weight_gradient_mma,
    &wk_weight_gradient_patch,
    &wk_weight_gradient_banded,
    &wk_overlap_add,
    &wk_map_direct,
    &wk_map_tiled,
    &wk_reduce_gpu,
    &wk_histogram_gpu,
    &wk_pool_gpu,
    &wk_softmax_rows,
    &wk_softmax_gradient_rows,
    &wk_norm_rows,
    &wk_norm_gradient_rows,
    &wk_attention_wgmma,
    &wk_attention_mma,
    &wk_attention_simt,
    &wk_attention_gradient_wgmma,
    &wk_attention_gradient_mma,
    &wk_attention_gradient_simt,
    &wk_map_cpu,
    &wk_reduce_cpu,
    &wk_histogram_cpu,
    &wk_pool_cpu,
    &wk_softmax_cpu,
    &wk_softmax_gradient_cpu,
    &wk_norm_cpu,
    &wk_norm_gradient_cpu,
    &wk_attention_cpu,
    &wk_attention_gradient_cpu,
};

bool wk_has_families(wk_op op, const wk_device *device)
{
    for (int index = 0; index < WK_COUNT(families); index++)
        if (families[index]->op == op && families[index]->device_kind == device->backend->kind)
            return true;
    return false;
}

bool wk_names_family_of(const char *pin, wk_op op)
{
    for (int index = 0; index < WK_COUNT(families); index++)
        if (families[index]->op == op && wk_config_names_family(families[index], pin))
            return true;
    return false;
}

bool wk_parse_choice(const char *choice, wk_config *pins)
{
    for (int index = 0; index < WK_COUNT(families); index++)
        if (wk_config_parse(families[index], choice, pins) == WK_OK)
            return true;
    return false;
}

/* Drops the configurations from `first` on that need too much workspace. */
static wk_status apply_workspace_limit(wk_config_list *list, int first, int64_t limit)
{
    int kept = first;
    int64_t least = INT64_MAX;
    for (int index = first; index < list->count; index++) {
        least = wk_min(least, list->items[index].workspace_bytes);
        if (list->items[index].workspace_bytes <= limit)
            list->items[kept++] = list->items[index];
    }
    list->is_narrowed |= kept < list->count;
    list->count = kept;
    if (kept == first)
        return wk_fail(WK_ERR_UNSUPPORTED, "needs %" PRId64 " bytes of workspace, but the limit is %" PRId64,
                       least, limit);
    return WK_OK;
}

const char *wk_family_obstacle(const wk_family *family, const wk_request *request)
{
    const wk_tensor_cores rule = request->problem->tensor_cores;
    if (family->device_kind != request->device->backend->kind)
        return family->device_kind == WK_CPU ? "runs on the CPU" : "runs on a GPU";
    if (rule == WK_TENSOR_CORES_FORBID && family->tensor_cores)
        return "uses Tensor Cores, which are forbidden";
    if (rule == WK_TENSOR_CORES_REQUIRE && !family->tensor_cores)
        return "uses no Tensor Cores, which are required";
    if (request->order && family != request->order->family)
        return "batch_invariant holds this problem to another family";
    if (!family->takes_group_skews && wk_problem_has_group_skews(request->problem))
        return "needs the channels of each group to follow those of the one before";
    return family->supports(request->problem, request->device);
}

void wk_note_declines(const wk_request *request, FILE *declined)
{
    for (int index = 0; index < WK_COUNT(families); index++) {
        const wk_family *family = families[index];
        const char *reason = family->op == request->problem->op ? wk_family_obstacle(family, request) : NULL;
        if (reason)
            (void)fprintf(declined, "declined: %s: %s\n", family->name, reason);
    }
}

static wk_status add_order(const wk_config *order, wk_config *pins)
{
    for (int index = 0; index < WK_MAX_KNOBS; index++) {
        if (order->knob[index] == WK_UNPINNED)
            continue;
        if (pins->knob[index] != WK_UNPINNED && pins->knob[index] != order->knob[index])
            return wk_fail(WK_ERR_UNSUPPORTED, "the pin asks for another order of summing");
        pins->knob[index] = order->knob[index];
    }
    return WK_OK;
}

/* Gives WK_ERR_UNSUPPORTED, with the reason as the message, if the family adds nothing. */
static wk_status add_family(const wk_family *family, const wk_request *request, wk_config_list *list)
{
    const char *reason = wk_family_obstacle(family, request);
    wk_config pins = {0};
    if (family->device_kind == request->device->backend->kind)
        WK_TRY(wk_config_parse(family, request->pin, &pins));
    if (reason)
        return wk_fail(WK_ERR_UNSUPPORTED, "%s", reason);
    if (request->order)
        WK_TRY(add_order(request->order, &pins));

    const int first = list->count;
    family->candidates(request->problem, request->device, &pins, list);
    if (list->out_of_memory)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for the list of configurations");
    if (list->count == first)
        return wk_fail(WK_ERR_UNSUPPORTED, "has no configuration for this problem%s%s%s",
                       request->pin[0] ? " that meets the pin \"" : "", request->pin,
                       request->pin[0] ? "\"" : "");
    return apply_workspace_limit(list, first, request->workspace_limit);
}

wk_status wk_list_candidates(const wk_request *request, wk_config_list *list, FILE *declined)
{
    char reasons[WK_MESSAGE_BYTES] = "";
    list->is_narrowed = request->pin[0];
    for (int index = 0; index < WK_COUNT(families); index++) {
        const wk_family *family = families[index];
        if (family->op != request->problem->op)
            continue;
        const wk_status status = add_family(family, request, list);
        if (status == WK_OK)
            continue;
        if (status != WK_ERR_UNSUPPORTED)
            return status;
        if (declined)
            (void)fprintf(declined, "declined: %s: %s\n", family->name, wk_last_error());
        const size_t length = strlen(reasons);
        if (family->device_kind == request->device->backend->kind)
            (void)snprintf(reasons + length, sizeof reasons - length, "%s%s: %s", length ? "; " : "",
                           family->name, wk_last_error());
    }
    if (list->count == 0)
        return wk_fail(WK_ERR_UNSUPPORTED, "%s has no kernel for this problem (%s)",
                       request->device->info.name, reasons);
    return WK_OK;
}
