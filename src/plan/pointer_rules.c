#include "plan/pointer_rules.h"

#include "core/overlap.h"
#include "core/status.h"
#include "core/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

/* The slots are the operands and then the workspace, so all from WK_Y on are written. */
enum { WORKSPACE = WK_OPERANDS, SLOTS };

typedef struct {
    int written, other;
    bool may_coincide;
    wk_overlap overlap;
} pair;

struct wk_pointer_rules {
    const wk_signature *signature;
    int64_t alignment[SLOTS]; /* 0 for a slot without bytes */
    int pair_count;
    pair pairs[]; /* and after them the levels of their overlaps */
};

wk_status wk_check_pointer(const char *name, const void *pointer, int64_t alignment)
{
    WK_TRY(wk_check_given(name, pointer));
    if (((uintptr_t)pointer & (uintptr_t)(alignment - 1)) != 0)
        return wk_fail(WK_ERR_INVALID, "%s is at %p, but the plan needs it aligned to %" PRId64 " bytes",
                       name, pointer, alignment);
    return WK_OK;
}

/* ---- Planning -------------------------------------------------------------------------------------- */

typedef struct {
    wk_footprint footprint;
    int64_t alignment;
} extent;

static extent extent_of(const wk_device *device, const wk_problem *problem, wk_operand operand)
{
    if (!wk_problem_has(problem, operand))
        return (extent){0};
    if (operand == WK_W && problem->filter_is_packed)
        return (extent){wk_solid_footprint(device->backend->packed_filter_bytes(device, problem)),
                        WK_USEFUL_ALIGNMENT};
    const wk_tensor elements = wk_operand_elements(problem, operand);
    return (extent){wk_footprint_of(&elements), elements.alignment};
}

static bool may_be_y(const wk_signature *signature, int written, int other)
{
    return written == WK_Y && signature->may_be_y >> other & 1;
}

static bool is_laid_out_as_y(const wk_problem *problem, int operand)
{
    const wk_tensor *tensor = &problem->operand[operand], *y = &problem->operand[WK_Y];
    return wk_dtype_bits(tensor->dtype) == wk_dtype_bits(y->dtype) && wk_tensor_same_layout(tensor, y);
}

/* Each slot that is written, with each before it. */
static int list_pairs(const wk_problem *problem, const extent *extents, pair *pairs, int *levels)
{
    int count = 0;
    for (int written = WK_Y; written < SLOTS; written++)
        for (int other = written - 1; other >= 0 && extents[written].footprint.span > 0; other--) {
            if (extents[other].footprint.span == 0)
                continue;
            pairs[count++] =
                (pair){written,
                       other,
                       may_be_y(problem->signature, written, other) && is_laid_out_as_y(problem, other),
                       {0}};
            *levels += extents[written].footprint.count + extents[other].footprint.count;
        }
    return count;
}

wk_status wk_pointer_rules_create(const wk_device *device, const wk_problem *problem, int64_t workspace_bytes,
                                  wk_pointer_rules **rules)
{
    extent extents[SLOTS];
    for (wk_operand operand = 0; operand < WK_OPERANDS; operand++)
        extents[operand] = extent_of(device, problem, operand);
    extents[WORKSPACE] = (extent){wk_solid_footprint(workspace_bytes), WK_USEFUL_ALIGNMENT};
    pair pairs[(SLOTS - WK_Y) * SLOTS];
    int level_count = 0;
    const int count = list_pairs(problem, extents, pairs, &level_count);

    wk_pointer_rules *made =
        malloc(sizeof *made + (size_t)count * sizeof(pair) + (size_t)level_count * sizeof(wk_overlap_level));
    if (!made)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    made->signature = problem->signature;
    made->pair_count = count;
    for (int slot = 0; slot < SLOTS; slot++)
        made->alignment[slot] = extents[slot].footprint.span > 0 ? extents[slot].alignment : 0;
    wk_overlap_level *levels = (wk_overlap_level *)(made->pairs + count);
    for (int index = 0; index < count; index++) {
        pair *each = &made->pairs[index];
        *each = pairs[index];
        each->overlap =
            wk_overlap_prepare(&extents[each->written].footprint, &extents[each->other].footprint, levels);
        levels += each->overlap.count;
    }
    *rules = made;
    return WK_OK;
}

/* ---- Running --------------------------------------------------------------------------------------- */

static const char *name_of(const wk_pointer_rules *rules, int slot)
{
    return slot == WORKSPACE ? "workspace" : rules->signature->operand[slot];
}

static const void *pointer_of(const wk_buffers *buffers, int slot)
{
    return slot == WORKSPACE ? buffers->workspace : buffers->operand[slot];
}

__attribute__((cold)) static wk_status refuse(const wk_pointer_rules *rules, const pair *two,
                                              wk_verdict verdict)
{
    const char *written = name_of(rules, two->written), *other = name_of(rules, two->other);
    if (verdict == WK_UNDECIDED)
        return wk_fail(WK_ERR_INVALID,
                       "%s may overlap %s: they interleave, with strides too unlike to tell; put them apart",
                       written, other);
    return wk_fail(WK_ERR_INVALID, "%s overlaps %s; %s", written, other,
                   may_be_y(rules->signature, two->written, two->other)
                       ? "they may share memory only with the same address, layout and size of element"
                       : "they must not share memory");
}

wk_status wk_pointer_rules_check(const wk_pointer_rules *rules, const wk_buffers *buffers)
{
    for (int slot = 0; slot < SLOTS; slot++)
        if (rules->alignment[slot] > 0)
            WK_TRY(wk_check_pointer(name_of(rules, slot), pointer_of(buffers, slot), rules->alignment[slot]));
    for (const pair *each = rules->pairs; each < rules->pairs + rules->pair_count; each++) {
        const void *written = pointer_of(buffers, each->written), *other = buffers->operand[each->other];
        if (written == other && each->may_coincide)
            continue;
        const wk_verdict verdict = wk_overlap_judge(&each->overlap, written, other);
        if (verdict != WK_APART)
            return refuse(rules, each, verdict);
    }
    return WK_OK;
}
