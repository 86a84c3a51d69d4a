#include "reference/sum.h"

#include "reference/elements.h"

#include <float.h>
#include <math.h>

int64_t ref_offset(const wk_tensor *tensor, const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        offset += index[axis] * tensor->strides[axis];
    return offset;
}

int64_t ref_terms(const wk_conv_desc *desc)
{
    int64_t terms = 1;
    for (int axis = 1; axis < desc->w->rank; axis++)
        terms *= desc->w->shape[axis];
    return terms;
}

int64_t ref_group_of(const wk_conv_desc *desc, int64_t k)
{
    return k / (desc->w->shape[0] / desc->groups);
}

/* Steps the spatial axes of an index into the filter, like an odometer. */
static void next_tap(const wk_tensor *w, int64_t *tap)
{
    for (int axis = w->rank - 1; axis >= 2 && ++tap[axis] == w->shape[axis]; axis--)
        tap[axis] = 0;
}

/* Reads `count` channels from `index` on. */
static void load_channels(const wk_tensor *tensor, const void *data, const int64_t *index, int64_t count,
                          float *values)
{
    const int64_t first = ref_offset(tensor, index);
    for (int64_t c = 0; c < count; c++)
        values[c] = (float)ref_load(tensor->dtype, data, first + c * tensor->strides[1]);
}

static void survey(ref_factors *factors, int64_t terms)
{
    float largest = 0;
    bool whole = true;
    for (int64_t i = 0; i < terms; i++) {
        const float magnitude = fabsf(factors->values[i]);
        largest = magnitude > largest ? magnitude : largest;
        whole = whole && magnitude == rintf(magnitude);
    }
    factors->largest = largest;
    factors->whole = whole;
}

void ref_gather_filter(const wk_conv_desc *desc, const void *w, int64_t k, ref_factors *filter)
{
    const int64_t terms = ref_terms(desc), channels = desc->w->shape[1];
    int64_t tap[WK_MAX_RANK] = {k};
    for (int64_t done = 0; done < terms; done += channels, next_tap(desc->w, tap))
        load_channels(desc->w, w, tap, channels, filter->values + done);
    survey(filter, terms);
}

/* Fills in the spatial axes of the input under a tap, or returns false if that is padding. */
static bool locate_input(const wk_conv_desc *desc, const int64_t *output, const int64_t *tap, int64_t *input)
{
    for (int axis = 2; axis < desc->x->rank; axis++) {
        const int64_t step = desc->mode == WK_CONVOLUTION ? desc->w->shape[axis] - 1 - tap[axis] : tap[axis];
        input[axis] = output[axis] * desc->stride[axis - 2] + step * desc->dilation[axis - 2] -
                      desc->pad_before[axis - 2];
        if (input[axis] < 0 || input[axis] >= desc->x->shape[axis])
            return false;
    }
    return true;
}

void ref_gather_window(const wk_conv_desc *desc, const void *x, const int64_t *index, ref_factors *window)
{
    const int64_t terms = ref_terms(desc), channels = desc->w->shape[1];
    int64_t input[WK_MAX_RANK] = {index[0], ref_group_of(desc, index[1]) * channels};
    int64_t tap[WK_MAX_RANK] = {0};
    for (int64_t done = 0; done < terms; done += channels, next_tap(desc->w, tap)) {
        if (locate_input(desc, index, tap, input))
            load_channels(desc->x, x, input, channels, window->values + done);
        else
            for (int64_t c = 0; c < channels; c++)
                window->values[done + c] = 0;
    }
    survey(window, terms);
}

/* Sums the products and their magnitudes. Every product is exact in double, and so is every sum of integers.
 * Term i goes to lane i % LANES, which lets the compiler vectorise. */
static double dot(const float *a, const float *b, int64_t terms, double *magnitude)
{
    enum { LANES = 16 };
    double sums[LANES] = {0}, magnitudes[LANES] = {0};
    for (int64_t first = 0; first < terms; first += LANES) {
        const int64_t count = terms - first < LANES ? terms - first : LANES;
        for (int64_t lane = 0; lane < count; lane++) {
            const double product = (double)a[first + lane] * b[first + lane];
            sums[lane] += product;
            magnitudes[lane] += fabs(product);
        }
    }

    double sum = 0;
    *magnitude = 0;
    for (int lane = 0; lane < LANES; lane++) {
        sum += sums[lane];
        *magnitude += magnitudes[lane];
    }
    return sum;
}

/* In any order, a partial sum lies between the total of the negative products and that of the positive ones.
 * Each term may cost one unit in the last place of the larger: not half, because Tensor Cores truncate. */
ref_sum ref_sum_products(const wk_conv_desc *desc, const ref_factors *window, const ref_factors *filter)
{
    const int64_t terms = ref_terms(desc);
    double magnitude;
    const double sum = dot(window->values, filter->values, terms, &magnitude);
    const double positive = (magnitude + sum) / 2, negative = (magnitude - sum) / 2;
    const double peak = positive > negative ? positive : negative;

    const bool never_rounds = window->whole && filter->whole && peak <= 0x1p24;
    if (ref_is_integer(desc->x->dtype) || never_rounds || !isfinite(sum))
        return (ref_sum){sum, sum, sum};

    /* Tensor Cores line products up by their factors' exponents, and a subnormal's overstates its size. */
    const double smallest_normal = desc->x->dtype == WK_F16 ? 0x1p-14 : FLT_MIN;
    const double scale = peak + smallest_normal * (window->largest + filter->largest);
    const double error = (double)terms * (scale * FLT_EPSILON + FLT_TRUE_MIN);
    return (ref_sum){sum, negative + error > FLT_MAX ? -INFINITY : sum - error,
                     positive + error > FLT_MAX ? INFINITY : sum + error};
}
