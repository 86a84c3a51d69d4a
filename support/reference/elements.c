#include "reference/elements.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A floating-point format of 8 or 16 bits. Its fields are, from the top: sign, exponent, fraction. */
typedef struct {
    int sign_bit;
    int fraction_bits;
    int bias;
    bool has_infinity; /* without one, the top exponent holds numbers too, and only all ones is NaN */
} short_format;

static short_format format_of(wk_dtype dtype)
{
    switch (dtype) {
    case WK_F16:
        return (short_format){0x8000, 10, 15, true};
    case WK_BF16:
        return (short_format){0x8000, 7, 127, true};
    case WK_F8E4M3:
        return (short_format){0x80, 3, 7, false};
    default:
        return (short_format){0x80, 2, 15, true};
    }
}

/* 2^exponent, within the normal doubles. Loads and stores come by the million, and ldexp is slow. */
static double two_to(int exponent)
{
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* The exponent of a finite value in the format. Subnormals share that of the smallest normal. */
static int exponent_in(short_format format, double value)
{
    return fabs(value) < two_to(1 - format.bias) ? 1 - format.bias : ilogb(value);
}

static double decode(short_format format, int bits)
{
    const int one = 1 << format.fraction_bits;
    const int fraction = bits % one;
    const int field = bits % format.sign_bit / one;
    double magnitude = (one + fraction) * two_to(field - format.bias - format.fraction_bits);
    if (field == 0)
        magnitude = fraction * two_to(1 - format.bias - format.fraction_bits);
    else if (field == 2 * format.bias + 1 && (format.has_infinity || fraction == one - 1))
        magnitude = fraction ? NAN : INFINITY;
    return copysign(magnitude, format.sign_bit - 1 - bits);
}

/* `value` is one that the format holds. */
static uint16_t encode(short_format format, double value)
{
    const int one = 1 << format.fraction_bits;
    const int sign = signbit(value) ? format.sign_bit : 0;
    if (!isfinite(value))
        return (uint16_t)(sign + (2 * format.bias + 1) * one + (isnan(value) ? one - 1 : 0));
    const int exponent = exponent_in(format, value);
    const int significand = (int)(fabs(value) * two_to(format.fraction_bits - exponent));
    return (uint16_t)(sign + (exponent + format.bias - 1) * one + significand);
}

bool ref_is_integer(wk_dtype dtype)
{
    return dtype == WK_S32 || dtype == WK_S8 || dtype == WK_S4 || dtype == WK_U8 || dtype == WK_S64 ||
           dtype == WK_BOOL;
}

bool ref_is_fp8(wk_dtype dtype)
{
    return dtype == WK_F8E4M3 || dtype == WK_F8E5M2;
}

double ref_highest(wk_dtype dtype)
{
    switch (dtype) {
    case WK_F32:
        return FLT_MAX;
    case WK_F16:
        return 65504;
    case WK_BF16:
        return 0x1.FEp127;
    case WK_S32:
        return INT32_MAX;
    case WK_S8:
        return INT8_MAX;
    case WK_S4:
        return 7;
    case WK_U8:
        return UINT8_MAX;
    case WK_F8E4M3:
        return 448;
    case WK_F8E5M2:
        return 57344;
    case WK_S64:
        return 0x1p63; /* the double nearest to it */
    case WK_BOOL:
        return 1;
    }
    return NAN;
}

double ref_lowest(wk_dtype dtype)
{
    if (dtype == WK_U8 || dtype == WK_BOOL)
        return 0;
    return ref_is_integer(dtype) ? -ref_highest(dtype) - 1 : -ref_highest(dtype);
}

double ref_round(wk_dtype dtype, double value)
{
    if (dtype == WK_BOOL)
        return value != 0;
    if (ref_is_integer(dtype))
        return isnan(value) ? 0 : fmin(fmax(rint(value), ref_lowest(dtype)), ref_highest(dtype));
    if (ref_is_fp8(dtype) && fabs(value) > ref_highest(dtype))
        return copysign(ref_highest(dtype), value);
    if (dtype == WK_F32 || !isfinite(value))
        return (float)value;
    const short_format format = format_of(dtype);
    const double step = two_to(exponent_in(format, value) - format.fraction_bits);
    const double rounded = rint(value / step) * step;
    return fabs(rounded) > ref_highest(dtype) ? copysign(INFINITY, value) : rounded;
}

double ref_load(wk_dtype dtype, const void *data, int64_t index)
{
    switch (dtype) {
    case WK_F32:
        return ((const float *)data)[index];
    case WK_F16:
    case WK_BF16:
        return decode(format_of(dtype), ((const uint16_t *)data)[index]);
    case WK_F8E4M3:
    case WK_F8E5M2:
        return decode(format_of(dtype), ((const uint8_t *)data)[index]);
    case WK_U8:
        return ((const uint8_t *)data)[index];
    case WK_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    case WK_S64:
        return (double)((const int64_t *)data)[index];
    case WK_S32:
        return ((const int32_t *)data)[index];
    case WK_S8:
        return ((const int8_t *)data)[index];
    case WK_S4: {
        const int byte = ((const uint8_t *)data)[index / 2];
        const int nibble = index % 2 ? byte / 16 : byte % 16;
        return (nibble + 8) % 16 - 8;
    }
    }
    return NAN;
}

void ref_store(wk_dtype dtype, void *data, int64_t index, double value)
{
    const double rounded = ref_round(dtype, value);
    switch (dtype) {
    case WK_F32:
        ((float *)data)[index] = (float)rounded;
        break;
    case WK_F16:
    case WK_BF16:
        ((uint16_t *)data)[index] = encode(format_of(dtype), rounded);
        break;
    case WK_F8E4M3:
    case WK_F8E5M2:
        ((uint8_t *)data)[index] = (uint8_t)encode(format_of(dtype), rounded);
        break;
    case WK_U8:
    case WK_BOOL:
        ((uint8_t *)data)[index] = (uint8_t)rounded;
        break;
    case WK_S64:
        ((int64_t *)data)[index] = rounded < 0x1p63 ? (int64_t)rounded : INT64_MAX;
        break;
    case WK_S32:
        ((int32_t *)data)[index] = (int32_t)rounded;
        break;
    case WK_S8:
        ((int8_t *)data)[index] = (int8_t)rounded;
        break;
    case WK_S4: {
        uint8_t *byte = (uint8_t *)data + index / 2;
        const int nibble = ((int)rounded + 16) % 16;
        *byte = (uint8_t)(index % 2 ? nibble * 16 + *byte % 16 : *byte / 16 * 16 + nibble);
        break;
    }
    }
}
