#include "core/overlap.h"

#include "core/arithmetic.h"

/* Slices of one array take a try or two for each axis. */
enum { MOST_TRIES = 1 << 16 };

/* Keeps the strides rising. */
static void insert(wk_step *steps, int count, wk_step added)
{
    for (; count > 0 && steps[count - 1].stride > added.stride; count--)
        steps[count] = steps[count - 1];
    steps[count] = added;
}

/* Lengthens `inner` if the two together give just the multiples of its stride, with none left out. */
static bool absorb(wk_step *inner, wk_step outer)
{
    const int64_t ratio = outer.stride / inner->stride;
    if (outer.stride % inner->stride != 0 || ratio > inner->last + 1)
        return false;
    inner->last += ratio * outer.last;
    return true;
}

/* Rewrites rising steps as few as have the same sums, and gives their count. They come on top of any value up
 * to `*slack`, which takes those that leave no gap. */
static int simplify(wk_step *steps, int count, int64_t *slack)
{
    int kept = 0;
    for (int index = 0; index < count; index++) {
        const wk_step step = steps[index];
        bool is_absorbed = step.stride <= *slack + 1;
        if (is_absorbed)
            *slack += step.stride * step.last;
        for (int inner = 0; inner < kept && !is_absorbed; inner++)
            is_absorbed = absorb(&steps[inner], step);
        if (!is_absorbed)
            steps[kept++] = step;
    }
    return kept;
}

wk_footprint wk_footprint_of(const wk_tensor *tensor)
{
    const int bits = wk_dtype_bits(tensor->dtype);
    wk_footprint made = {0};
    int64_t slack = 0; /* in elements */
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 0)
            return wk_solid_footprint(0);
        if (tensor->shape[axis] > 1)
            insert(made.steps, made.count++, (wk_step){tensor->strides[axis], tensor->shape[axis] - 1});
    }
    made.count = simplify(made.steps, made.count, &slack);
    made.span = made.run = wk_divide_up((slack + 1) * bits, 8);
    for (wk_step *step = made.steps; step < made.steps + made.count; step++) {
        step->stride = step->stride * bits / 8; /* those that s4 has left are even */
        made.span += step->stride * step->last;
    }
    return made;
}

wk_overlap wk_overlap_prepare(const wk_footprint *a, const wk_footprint *b, wk_overlap_level *levels)
{
    wk_overlap made = {.b_last = b->span - 1,
                       .reach = a->span + b->span - 2,
                       .slack = a->run + b->run - 2,
                       .levels = levels};
    wk_step steps[2 * WK_MAX_RANK];
    for (int index = 0; index < a->count + b->count; index++)
        insert(steps, index, index < a->count ? a->steps[index] : b->steps[index - a->count]);
    made.count = simplify(steps, a->count + b->count, &made.slack);

    int64_t reach = made.slack, divisor = 0;
    for (int index = 0; index < made.count; index++) {
        reach += steps[index].stride * steps[index].last;
        divisor = wk_common_divisor(steps[index].stride, divisor);
        levels[index] = (wk_overlap_level){steps[index], reach, divisor};
    }
    return made;
}

/* Whether the lowest `count` levels can make up `sum`, which is within their reach. */
static wk_verdict search(const wk_overlap *overlap, int count, int64_t sum, /* NOLINT(misc-no-recursion) */
                         int *tries)
{
    if (count == 0)
        return WK_OVERLAPPING;
    const wk_overlap_level *level = &overlap->levels[count - 1];
    if (sum % level->divisor > overlap->slack)
        return WK_APART;
    const int64_t stride = level->step.stride, below = count > 1 ? level[-1].reach : overlap->slack;
    wk_verdict verdict = WK_APART;
    for (int64_t index = wk_min(sum / stride, level->step.last);
         verdict == WK_APART && index >= 0 && sum - index * stride <= below; index--)
        verdict =
            ++*tries > MOST_TRIES ? WK_UNDECIDED : search(overlap, count - 1, sum - index * stride, tries);
    return verdict;
}

wk_verdict wk_overlap_search(const wk_overlap *overlap, int64_t distance)
{
    int tries = 0;
    return search(overlap, overlap->count, distance, &tries);
}
