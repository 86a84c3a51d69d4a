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

double ref_channel_value(const wk_tensor *values, const void *data, int64_t k, double otherwise)
{
    return values ? ref_load(values->dtype, data, values->shape[0] == 1 ? 0 : k * values->strides[0])
                  : otherwise;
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
                          double zero_point, float *values)
{
    const int64_t first = ref_offset(tensor, index);
    for (int64_t c = 0; c < count; c++)
        values[c] = (float)(ref_load(tensor->dtype, data, first + c * tensor->strides[1]) - zero_point);
}

void ref_survey(ref_factors *factors, int64_t terms)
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

void ref_gather_filter(const wk_conv_desc *desc, const wk_conv_args *args, int64_t k, ref_factors *filter)
{
    const int64_t terms = ref_terms(desc), channels = desc->w->shape[1];
    const double zero_point = ref_channel_value(desc->w_zero_point, args->w_zero_point, k, 0);
    int64_t tap[WK_MAX_RANK] = {k};
    for (int64_t done = 0; done < terms; done += channels, next_tap(desc->w, tap))
        load_channels(desc->w, args->w, tap, channels, zero_point, filter->values + done);
    ref_survey(filter, terms);
}

bool ref_locate_input(const wk_conv_desc *desc, const int64_t *output, const int64_t *tap, int64_t *input)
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
        if (ref_locate_input(desc, index, tap, input))
            load_channels(desc->x, x, input, channels, desc->x_zero_point, window->values + done);
        else
            for (int64_t c = 0; c < channels; c++)
                window->values[done + c] = 0;
    }
    ref_survey(window, terms);
}

/* Sums the products and their magnitudes. Every product is exact in double, and so is every sum of integers.
 * The vectors are written out, since no compiler makes them under a sanitizer. */
static double dot(const float *a, const float *b, int64_t terms, double *magnitude)
{
    typedef float four_floats __attribute__((vector_size(16), aligned(4), may_alias));
    typedef double four __attribute__((vector_size(32)));
    typedef double two __attribute__((vector_size(16)));
    typedef int64_t two_as_bits __attribute__((vector_size(16)));

    two low_sums = {0}, high_sums = {0}, low_sizes = {0}, high_sizes = {0};
    int64_t done = 0;
    for (; done + 4 <= terms; done += 4) {
        const four products = __builtin_convertvector(*(const four_floats *)&a[done], four) *
                              __builtin_convertvector(*(const four_floats *)&b[done], four);
        const two low = {products[0], products[1]}, high = {products[2], products[3]};
        low_sums += low;
        high_sums += high;
        low_sizes += (two)((two_as_bits)low & INT64_MAX);
        high_sizes += (two)((two_as_bits)high & INT64_MAX);
    }

    const two sums = low_sums + high_sums, sizes = low_sizes + high_sizes;
    double sum = sums[0] + sums[1], size = sizes[0] + sizes[1];
    for (; done < terms; done++) {
        const double product = (double)a[done] * b[done];
        sum += product;
        size += fabs(product);
    }
    *magnitude = size;
    return sum;
}

static double smallest_normal(wk_dtype dtype)
{
    if (dtype == WK_F8E4M3)
        return 0x1p-6;
    return dtype == WK_F16 || dtype == WK_F8E5M2 ? 0x1p-14 : FLT_MIN;
}

/* tf32 keeps 11 significant bits of each factor, and may truncate; a subnormal has fewer. */
static double tf32_error(const ref_factors *window, const ref_factors *filter, double terms, double magnitude)
{
    if (window->whole && filter->whole && fmax(window->largest, filter->largest) <= 0x1p11)
        return 0;
    return magnitude * 0x1p-9 + terms * FLT_MIN * 0x1p-10 * (window->largest + filter->largest);
}

/* The Tensor Cores' fp8 sums keep 13 bits below the leading one of their largest term or partial sum. Unless
 * fast_accumulate lets them run on, they move to f32 after 128 terms; however those runs are formed, their
 * peaks add up to no more than `magnitude`. */
static double fp8_error(const wk_conv_desc *desc, double terms, double magnitude, double peak,
                        double overstated)
{
    enum { RUN = 128 };
    const double lined_up =
        desc->math == WK_MATH_FAST_ACCUMULATE ? terms * peak : fmin(terms * peak, RUN * magnitude);
    return (lined_up + terms * overstated) * 0x1p-13;
}

/* In any order, a partial sum lies between the total of the negative products and that of the positive ones.
 * Each term may cost one unit in the last place of the larger: not half, because Tensor Cores truncate. */
ref_sum ref_sum_products(const wk_conv_desc *desc, const ref_factors *window, const ref_factors *filter,
                         int64_t count)
{
    const double terms = (double)count;
    double magnitude;
    const double sum = dot(window->values, filter->values, count, &magnitude);
    if (ref_is_integer(desc->x->dtype) || !isfinite(sum))
        return (ref_sum){sum, sum, sum, false};

    const double positive = (magnitude + sum) / 2, negative = (magnitude - sum) / 2;
    const double peak = positive > negative ? positive : negative;
    const bool whole = window->whole && filter->whole;
    /* Tensor Cores line products up by their factors' exponents, and a subnormal's overstates its size. */
    const double overstated =
        smallest_normal(desc->w->dtype) * window->largest + smallest_normal(desc->x->dtype) * filter->largest;

    double error = whole && peak <= 0x1p24 ? 0 : terms * ((peak + overstated) * FLT_EPSILON + FLT_TRUE_MIN);
    if (desc->x->dtype == WK_F32 && desc->math == WK_MATH_TF32)
        error += tf32_error(window, filter, terms, magnitude);
    if (ref_is_fp8(desc->x->dtype) && !(whole && peak <= 0x1p13))
        error += fp8_error(desc, terms, magnitude, peak, overstated);
    return (ref_sum){sum, negative + error > FLT_MAX ? -INFINITY : sum - error,
                     positive + error > FLT_MAX ? INFINITY : sum + error, false};
}
