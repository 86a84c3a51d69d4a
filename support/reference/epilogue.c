#include "reference/epilogue.h"

#include "reference/elements.h"
#include "reference/sum.h"

#include <math.h>

double ref_epilogue(const wk_conv_desc *desc, const wk_conv_args *args, const int64_t *index, double sum)
{
    static const wk_epilogue plain = WK_EPILOGUE_INIT;
    const wk_epilogue *epilogue = desc->epilogue ? desc->epilogue : &plain;
    const wk_tensor *bias = epilogue->bias;
    const bool float_bias = bias && !ref_is_integer(bias->dtype);
    const double bias_value = bias ? ref_load(bias->dtype, args->bias, ref_offset(bias, &index[1])) : 0;

    if (ref_is_integer(desc->x->dtype)) {
        sum = ref_round(WK_S32, sum);
        if (bias && !float_bias)
            sum = ref_round(WK_S32, sum + bias_value);
        if (desc->y->dtype == WK_S32 && epilogue->alpha == 1 && epilogue->beta == 0 && !float_bias)
            return sum;
    }

    const float value =
        float_bias ? fmaf(epilogue->alpha, (float)sum, (float)bias_value) : epilogue->alpha * (float)sum;
    if (epilogue->beta == 0)
        return value;
    const wk_tensor *addend = epilogue->addend ? epilogue->addend : desc->y;
    const void *data = args->addend ? args->addend : args->y;
    return fmaf(epilogue->beta, (float)ref_load(addend->dtype, data, ref_offset(addend, index)), value);
}
