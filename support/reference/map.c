#include "reference/map.h"

#include "reference/activation.h"
#include "reference/check.h"
#include "reference/sample.h"

#include <math.h>

enum { ELEMENT_COST = 64 };

static int64_t whole_number_at(const wk_tensor *tensor, const void *data, int rank, const int64_t *index)
{
    if (tensor->dtype == WK_S64)
        return ((const int64_t *)data)[ref_broadcast_offset(tensor, rank, index)];
    return (int64_t)ref_at(tensor, data, rank, index);
}

/* By way of a double, an s64 would be rounded twice. */
static float float_at(const wk_tensor *tensor, const void *data, int rank, const int64_t *index)
{
    return tensor->dtype == WK_S64 ? (float)whole_number_at(tensor, data, rank, index)
                                   : (float)ref_at(tensor, data, rank, index);
}

static bool copies_integers(const wk_map_desc *desc)
{
    return desc->op == WK_MAP_COPY && desc->alpha == 1 && desc->activation == WK_IDENTITY &&
           desc->in_zero_point == 0 && desc->out_zero_point == 0 && !desc->out_scale &&
           ref_is_integer(desc->inputs[0]->dtype) && ref_is_integer(desc->y->dtype);
}

static float before_activation(const wk_map_desc *desc, const wk_map_args *args, const int64_t *index)
{
    const int rank = desc->y->rank;
    const float a = float_at(desc->inputs[0], args->inputs[0], rank, index) - (float)desc->in_zero_point;
    if (desc->op == WK_MAP_COPY)
        return desc->alpha * a;
    const float b = desc->op == WK_MAP_SQUARE ? a : float_at(desc->inputs[1], args->inputs[1], rank, index);
    return desc->alpha * (desc->op == WK_MAP_ADD ? a + b : a * b);
}

static ref_value expected_at(const wk_map_desc *desc, const wk_map_args *args, const int64_t *index)
{
    const int rank = desc->y->rank;
    if (copies_integers(desc))
        return (ref_value){ref_at(desc->inputs[0], args->inputs[0], rank, index), 0};
    const wk_epilogue steps = {.activation = desc->activation,
                               .parameter = {desc->parameter[0], desc->parameter[1]}};
    const ref_activated activated = ref_activate(&steps, before_activation(desc, args, index));
    if (!desc->out_scale && desc->out_zero_point == 0)
        return (ref_value){activated.value, activated.error};
    const float scale = desc->out_scale ? float_at(desc->out_scale, args->out_scale, rank, index) : 1;
    const double value = fmaf((float)activated.value, scale, (float)desc->out_zero_point);
    if (activated.error == 0)
        return (ref_value){value, 0};
    /* Either side may round the activation's value, and the result, the other way. */
    const double carried = (activated.error + fabs(activated.value) * REF_EPSILON) * fabsf(scale);
    return (ref_value){value, carried + 2 * fabs(value) * REF_EPSILON};
}

bool ref_map_check(const wk_map_desc *desc, const wk_map_args *args, int64_t budget, ref_report *report)
{
    if (desc->op == WK_MAP_EXPRESSION)
        return false;
    const wk_tensor *y = desc->y;
    *report = ref_report_start(y);
    const int64_t count = ref_sample_size(report->elements, ELEMENT_COST, budget);
    for (int64_t i = 0; i < count; i++) {
        int64_t index[WK_MAX_RANK] = {0};
        ref_unravel(ref_sample_unit(i, count, report->elements), y->rank, y->shape, index);
        ref_value expected = expected_at(desc, args, index);
        if (copies_integers(desc) && y->dtype == WK_S64 &&
            whole_number_at(y, args->y, y->rank, index) !=
                whole_number_at(desc->inputs[0], args->inputs[0], y->rank, index))
            expected.tolerance = NAN; /* which nothing meets, though the two may be the same double */
        ref_expect(report, y, args->y, index, expected);
    }
    return true;
}
