#include "reference/passes.h"

#include "reference/elements.h"
#include "reference/sample.h"

#include <math.h>

/* Either way a layer has a wide side and a narrow one: each position of the narrow side meets the positions
 * of the wide side under the filter. w's axis 0 has the narrow side's channels. */
typedef struct {
    const wk_tensor *tensor;
    const void *data;
} side;

typedef struct {
    ref_factors a, b;
    int64_t count;
    bool may_be_nan;
} term_list;

static side side_of(const ref_pass *pass, bool wide)
{
    return wide != pass->layer->transposed ? (side){pass->layer->x, pass->x}
                                           : (side){pass->layer->y, pass->dy};
}

static double load(const wk_tensor *tensor, const void *data, const int64_t *index)
{
    return ref_load(tensor->dtype, data, ref_offset(tensor, index));
}

static void add_term(term_list *terms, double a, double b)
{
    terms->a.values[terms->count] = (float)a;
    terms->b.values[terms->count++] = (float)b;
}

/* Steps through the spatial axes like an odometer. False after the last position. */
static bool next_position(const wk_tensor *tensor, int64_t *index)
{
    for (int axis = tensor->rank - 1; axis >= 2; axis--) {
        if (++index[axis] < tensor->shape[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

static int64_t narrow_channels(const wk_conv_desc *layer)
{
    return layer->w->shape[0] / layer->groups;
}

/* Finds the narrow position that meets `wide` under a tap, which may lie beyond the edge. False if the stride
 * steps over it. */
static bool find_narrow(const wk_conv_desc *layer, const int64_t *wide, const int64_t *tap, int64_t *narrow)
{
    for (int axis = 2; axis < layer->w->rank; axis++) {
        const int64_t step =
            layer->mode == WK_CONVOLUTION ? layer->w->shape[axis] - 1 - tap[axis] : tap[axis];
        const int64_t start = wide[axis] + layer->pad_before[axis - 2] - step * layer->dilation[axis - 2];
        if (start % layer->stride[axis - 2] != 0)
            return false;
        narrow[axis] = start / layer->stride[axis - 2];
    }
    return true;
}

static bool is_inside(const wk_tensor *tensor, const int64_t *index)
{
    for (int axis = 2; axis < tensor->rank; axis++)
        if (index[axis] < 0 || index[axis] >= tensor->shape[axis])
            return false;
    return true;
}

/* A back end may multiply a weight beyond the edge by zero, or leave it out. */
static void spread_to_wide(const ref_pass *pass, const int64_t *index, term_list *terms)
{
    const wk_conv_desc *layer = pass->layer;
    const side from = side_of(pass, false);
    const int64_t first = index[1] / layer->w->shape[1] * narrow_channels(layer);
    const double zero_point = ref_channel_value(layer->w_zero_point, pass->w_zero_point, index[1], 0);
    int64_t tap[WK_MAX_RANK] = {0, index[1] % layer->w->shape[1]}, at[WK_MAX_RANK] = {index[0]};
    do {
        if (!find_narrow(layer, index, tap, at))
            continue;
        const bool inside = is_inside(from.tensor, at);
        for (tap[0] = first; tap[0] < first + narrow_channels(layer); tap[0]++) {
            const double weight = load(layer->w, pass->w, tap) - zero_point;
            at[1] = tap[0];
            if (inside)
                add_term(terms, load(from.tensor, from.data, at) - layer->x_zero_point, weight);
            else
                terms->may_be_nan |= !isfinite(weight);
        }
    } while (next_position(layer->w, tap));
}

/* The wide side's value under a tap, which is zero in the padding. */
static double wide_value(const ref_pass *pass, const int64_t *narrow, const int64_t *tap)
{
    const side wide = side_of(pass, true);
    wk_conv_desc towards_narrow = *pass->layer;
    towards_narrow.x = wide.tensor;
    int64_t at[WK_MAX_RANK] = {narrow[0],
                               tap[0] / narrow_channels(pass->layer) * pass->layer->w->shape[1] + tap[1]};
    return ref_locate_input(&towards_narrow, narrow, tap, at) ? load(wide.tensor, wide.data, at) : 0;
}

static void gather_to_narrow(const ref_pass *pass, const int64_t *index, term_list *terms)
{
    const wk_tensor *w = pass->layer->w;
    int64_t tap[WK_MAX_RANK] = {index[1]};
    do
        for (tap[1] = 0; tap[1] < w->shape[1]; tap[1]++)
            add_term(terms, wide_value(pass, index, tap), load(w, pass->w, tap));
    while (next_position(w, tap));
}

static void pair_sides(const ref_pass *pass, const int64_t *tap, term_list *terms)
{
    const side narrow = side_of(pass, false);
    for (int64_t at[WK_MAX_RANK] = {0, tap[0]}; at[0] < narrow.tensor->shape[0]; at[0]++)
        do
            add_term(terms, wide_value(pass, at, tap), load(narrow.tensor, narrow.data, at));
        while (next_position(narrow.tensor, at));
}

static void list_channel(const ref_pass *pass, int64_t k, term_list *terms)
{
    const wk_tensor *dy = pass->layer->y;
    for (int64_t at[WK_MAX_RANK] = {0, k}; at[0] < dy->shape[0]; at[0]++)
        do
            add_term(terms, load(dy, pass->dy, at), 1);
        while (next_position(dy, at));
}

static bool goes_to_wide(const ref_pass *pass)
{
    return pass->gradient == (pass->layer->transposed ? 0 : WK_DATA_GRADIENT);
}

int64_t ref_pass_terms(const ref_pass *pass)
{
    const wk_conv_desc *layer = pass->layer;
    if (pass->gradient == WK_WEIGHT_GRADIENT || pass->gradient == WK_BIAS_GRADIENT)
        return ref_pixels(pass->gradient == WK_BIAS_GRADIENT ? layer->y : side_of(pass, false).tensor);
    return goes_to_wide(pass) ? ref_terms(layer) / layer->w->shape[1] * narrow_channels(layer)
                              : ref_terms(layer);
}

ref_sum ref_pass_sum(const ref_pass *pass, const int64_t *index, float *values)
{
    term_list terms = {0};
    terms.a.values = values;
    terms.b.values = values + ref_pass_terms(pass);
    if (pass->gradient == WK_BIAS_GRADIENT)
        list_channel(pass, index[1], &terms);
    else if (pass->gradient == WK_WEIGHT_GRADIENT)
        pair_sides(pass, index, &terms);
    else if (goes_to_wide(pass))
        spread_to_wide(pass, index, &terms);
    else
        gather_to_narrow(pass, index, &terms);
    ref_survey(&terms.a, terms.count);
    ref_survey(&terms.b, terms.count);

    wk_conv_desc types = *pass->layer;
    if (pass->gradient == WK_WEIGHT_GRADIENT) {
        types.x = side_of(pass, true).tensor;
        types.w = side_of(pass, false).tensor;
    } else if (pass->gradient)
        types.x = pass->layer->y;
    if (pass->gradient == WK_BIAS_GRADIENT) { /* it is always summed as f32 is */
        types.x = types.w = &(const wk_tensor){.dtype = WK_F32};
        types.math = WK_MATH_DEFAULT;
        return ref_sum_products(&types, &terms.a, &terms.b, terms.count);
    }
    ref_sum sum = ref_sum_products(&types, &terms.a, &terms.b, terms.count);
    sum.may_be_nan = terms.may_be_nan;
    return sum;
}
