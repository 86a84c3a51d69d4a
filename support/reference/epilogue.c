#include "reference/epilogue.h"

#include "reference/activation.h"
#include "reference/elements.h"

#include <float.h>
#include <math.h>

static const wk_epilogue *epilogue_of(const wk_conv_desc *desc)
{
    static const wk_epilogue plain = WK_EPILOGUE_INIT;
    return desc->epilogue ? desc->epilogue : &plain;
}

static bool has_float_bias(const wk_epilogue *epilogue)
{
    return epilogue->bias && !ref_is_integer(epilogue->bias->dtype);
}

static bool stores_exact_sums(const wk_conv_desc *desc)
{
    const wk_epilogue *epilogue = epilogue_of(desc);
    return ref_is_integer(desc->x->dtype) && desc->y->dtype == WK_S32 && epilogue->alpha == 1 &&
           epilogue->beta == 0 && !has_float_bias(epilogue) && !epilogue->scale && !epilogue->out_scale &&
           epilogue->out_zero_point == 0 && epilogue->activation == WK_IDENTITY;
}

static double integer_steps(const wk_conv_desc *desc, const wk_conv_args *args, int64_t k, double sum)
{
    const wk_epilogue *epilogue = epilogue_of(desc);
    if (!ref_is_integer(desc->x->dtype))
        return sum;
    const double bias = has_float_bias(epilogue) ? 0 : ref_channel_value(epilogue->bias, args->bias, k, 0);
    return ref_round(WK_S32, ref_round(WK_S32, sum) + bias);
}

static float before_activation(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index,
                               double exact_sum)
{
    const wk_epilogue *epilogue = epilogue_of(desc);
    const int64_t k = index[1];
    const float sum = (float)integer_steps(desc, args, k, exact_sum);
    const float factor = epilogue->alpha * (float)ref_channel_value(epilogue->scale, args->scale, k, 1);
    const float value = has_float_bias(epilogue)
                            ? fmaf(factor, sum, (float)ref_channel_value(epilogue->bias, args->bias, k, 0))
                            : factor * sum;
    if (epilogue->beta == 0)
        return value;
    const wk_tensor *addend = epilogue->addend ? epilogue->addend : desc->y;
    const void *data = args->addend ? args->addend : args->y;
    return fmaf(epilogue->beta, (float)ref_load(addend->dtype, data, ref_offset(addend, index)), value);
}

static float after_activation(const wk_epilogue *epilogue, const wk_conv_args *args, int64_t k, double value)
{
    if (!epilogue->out_scale && epilogue->out_zero_point == 0)
        return (float)value;
    return fmaf((float)value, (float)ref_channel_value(epilogue->out_scale, args->out_scale, k, 1),
                (float)epilogue->out_zero_point);
}

double ref_epilogue(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index, double sum)
{
    const wk_epilogue *epilogue = epilogue_of(desc);
    if (stores_exact_sums(desc))
        return integer_steps(desc, args, index[1], sum);
    const ref_activated activated = ref_activate(epilogue, before_activation(desc, args, index, sum));
    return after_activation(epilogue, args, index[1], activated.value);
}

static void widen(ref_range *range, double value)
{
    range->lowest = fmin(range->lowest, value);
    range->highest = fmax(range->highest, value);
    range->may_be_nan |= isnan(value) != 0;
}

/* Every step but the activation is monotonic and exact, so the extremes lie at the bounds of the sum or where
 * the activation turns. At -infinity some activations give NaN, so the lowest finite value is tried too. */
ref_range ref_epilogue_range(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index,
                             ref_sum sum)
{
    const wk_epilogue *epilogue = epilogue_of(desc);
    if (stores_exact_sums(desc)) {
        const double value = integer_steps(desc, args, index[1], sum.exact);
        return (ref_range){value, value, false};
    }

    const float a = before_activation(desc, args, index, sum.lowest);
    const float b = before_activation(desc, args, index, sum.highest);
    const float points[] = {a, b, ref_turning_point(epilogue->activation), -FLT_MAX};
    /* Partial sums that overflow both ways can meet as NaN. */
    ref_range range = {NAN, NAN, sum.lowest == -INFINITY && sum.highest == INFINITY};
    if (sum.may_be_nan)
        widen(&range, ref_round(desc->y->dtype, NAN));
    for (size_t i = 0; i < sizeof points / sizeof *points; i++) {
        if (i >= 2 && !(fminf(a, b) < points[i] && points[i] < fmaxf(a, b)))
            continue;
        const ref_activated activated = ref_activate(epilogue, points[i]);
        for (int side = -1; side <= 1; side += 2) {
            const double value = activated.value + side * activated.error;
            widen(&range, ref_round(desc->y->dtype, after_activation(epilogue, args, index[1], value)));
        }
    }
    return range;
}
