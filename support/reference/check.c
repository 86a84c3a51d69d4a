#include "reference/check.h"

#include "reference/sample.h"

#include <math.h>
#include <string.h>

int64_t ref_count(const wk_tensor *tensor)
{
    uint64_t count = 1; /* it can wrap only on the way to a size of 0 */
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (uint64_t)tensor->shape[axis];
    return (int64_t)count;
}

void ref_unravel(int64_t number, int rank, const int64_t *shape, int64_t *index)
{
    for (int axis = rank - 1; axis >= 0; axis--) {
        index[axis] = number % shape[axis];
        number /= shape[axis];
    }
}

int64_t ref_broadcast_offset(const wk_tensor *tensor, int rank, const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] != 1)
            offset += index[rank - tensor->rank + axis] * tensor->strides[axis];
    return offset;
}

double ref_at(const wk_tensor *tensor, const void *data, int rank, const int64_t *index)
{
    return ref_load(tensor->dtype, data, ref_broadcast_offset(tensor, rank, index));
}

ref_report ref_report_start(const wk_tensor *tensor)
{
    return (ref_report){.elements = tensor ? ref_count(tensor) : 0};
}

void ref_expect(ref_report *report, const wk_tensor *tensor, const void *data, const int64_t *index,
                ref_value expected)
{
    const wk_dtype dtype = tensor->dtype;
    const double tolerance = isfinite(expected.value) ? expected.tolerance : 0;
    double lowest = ref_round(dtype, expected.value - tolerance);
    double highest = ref_round(dtype, expected.value + tolerance);
    if (dtype == WK_BOOL && fabs(expected.value) <= tolerance) /* rounding to it is not monotonic */
        lowest = 0;
    /* A bool that was never written is not to pass for true. */
    const double got =
        ref_load(dtype == WK_BOOL ? WK_U8 : dtype, data, ref_broadcast_offset(tensor, tensor->rank, index));
    const bool passes = isnan(lowest) && isnan(expected.value) ? isnan(got) : got >= lowest && got <= highest;
    report->checked++;
    if (passes || isinf(expected.tolerance) || report->wrong++ > 0)
        return;
    memcpy(report->index, index, (size_t)tensor->rank * sizeof *index);
    report->got = got;
    report->expected = ref_round(dtype, expected.value);
    report->lowest = lowest;
    report->highest = highest;
}

ref_report ref_check_elements(const wk_tensor *tensor, const void *data, ref_element *element,
                              const void *context, int64_t cost, int64_t budget)
{
    ref_report report = ref_report_start(tensor);
    const int64_t count = ref_sample_size(report.elements, cost, budget);
    for (int64_t i = 0; i < count; i++) {
        int64_t index[WK_MAX_RANK] = {0};
        ref_unravel(ref_sample_unit(i, count, report.elements), tensor->rank, tensor->shape, index);
        ref_expect(&report, tensor, data, index, element(context, index));
    }
    return report;
}
