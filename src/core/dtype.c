#include "core/dtype.h"

#include "core/arithmetic.h"
#include "parts/dtype.h"

#include <math.h>
#include <string.h>

_Static_assert(TYPE_F32 == WK_F32 && TYPE_F16 == WK_F16 && TYPE_BF16 == WK_BF16 && TYPE_S32 == WK_S32 &&
                   TYPE_S8 == WK_S8 && TYPE_S4 == WK_S4 && TYPE_U8 == WK_U8 && TYPE_F8E4M3 == WK_F8E4M3 &&
                   TYPE_F8E5M2 == WK_F8E5M2 && TYPE_S64 == WK_S64 && TYPE_BOOL == WK_BOOL,
               "kernels number the types as warpknit.h does");

static const char *const names[] = {
    [WK_F32] = "f32",       [WK_F16] = "f16", [WK_BF16] = "bf16", [WK_S32] = "s32",
    [WK_S8] = "s8",         [WK_S4] = "s4",   [WK_U8] = "u8",     [WK_F8E4M3] = "f8e4m3",
    [WK_F8E5M2] = "f8e5m2", [WK_S64] = "s64", [WK_BOOL] = "bool",
};

const char *wk_dtype_name(wk_dtype dtype)
{
    return (unsigned)dtype < (unsigned)WK_COUNT(names) ? names[dtype] : NULL;
}

int wk_dtype_bits(wk_dtype dtype)
{
    return wk_dtype_name(dtype) ? TYPE_BITS(dtype) : 0;
}

bool wk_dtype_is_integer(wk_dtype dtype)
{
    return TYPE_IS_INTEGER(dtype);
}

bool wk_dtype_is_wide_float(wk_dtype dtype)
{
    return dtype == WK_F32 || dtype == WK_F16 || dtype == WK_BF16;
}

bool wk_dtype_is_fp8(wk_dtype dtype)
{
    return TYPE_IS_FP8(dtype);
}

bool wk_dtype_is_byte_integer(wk_dtype dtype)
{
    return dtype == WK_S8 || dtype == WK_U8;
}

int32_t wk_lowest_integer(wk_dtype dtype)
{
    return dtype == WK_U8 ? 0 : -wk_highest_integer(dtype) - 1;
}

int32_t wk_highest_integer(wk_dtype dtype)
{
    return dtype == WK_U8 ? UINT8_MAX : INT32_MAX >> (32 - TYPE_BITS(dtype));
}

static float from_bits(uint32_t bits)
{
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t to_bits(float value)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

enum {
    F16_INFINITY = 0x7C00,
    F16_SMALLEST_NORMAL = 0x400,
    F16_EXTRA_BITS = 13,
    F16_REBIAS = (127 - 15) << 23,
    NAN_16 = 0x7FFF,
    NAN_8 = 0x7F
};

static float from_f16(uint32_t half)
{
    const uint32_t sign = (half & 0x8000) << 16, magnitude = half & 0x7FFF;
    if (magnitude >= F16_INFINITY)
        return from_bits(sign | to_bits(INFINITY) | magnitude << F16_EXTRA_BITS);
    if (magnitude < F16_SMALLEST_NORMAL)
        return from_bits(sign | to_bits((float)magnitude * 0x1p-24F));
    return from_bits(sign | ((magnitude << F16_EXTRA_BITS) + F16_REBIAS));
}

static uint32_t shift_to_nearest_even(uint32_t bits, int shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static uint32_t to_f16(float value)
{
    const uint32_t sign = to_bits(value) >> 16 & 0x8000;
    const float magnitude = fabsf(value);
    if (isnan(value))
        return NAN_16;
    if (magnitude >= 65520.0F) /* halfway from the largest f16 to 2^16 */
        return sign | F16_INFINITY;
    if (magnitude < 0x1p-14F)
        return sign | (uint32_t)lrintf(magnitude * 0x1p24F);
    return sign | shift_to_nearest_even(to_bits(magnitude) - F16_REBIAS, F16_EXTRA_BITS);
}

/* Moved into an f16's fields, subnormals too, the value is 2^8 times too small: the biases are 7 and 15. */
static float from_e4m3(uint32_t byte)
{
    return (byte & NAN_8) == NAN_8 ? NAN : from_f16((byte & 0x80) << 8 | (byte & 0x7F) << 7) * 0x1p8F;
}

static uint8_t to_fp8(float value, int fraction_bits, int bias, float largest)
{
    if (isnan(value))
        return NAN_8;
    const uint32_t sign = to_bits(value) >> 24 & 0x80, rebias = (uint32_t)(127 - bias) << 23;
    const float magnitude = fabsf(value) < largest ? fabsf(value) : largest;
    if (to_bits(magnitude) < rebias + (1U << 23)) /* a subnormal */
        return (uint8_t)(sign | (uint32_t)lrintf(magnitude * (float)(1 << (bias - 1 + fraction_bits))));
    return (uint8_t)(sign | shift_to_nearest_even(to_bits(magnitude) - rebias, 23 - fraction_bits));
}

static int32_t to_integer(float value, wk_dtype dtype)
{
    if (value >= (float)wk_highest_integer(dtype))
        return wk_highest_integer(dtype);
    if (value <= (float)wk_lowest_integer(dtype))
        return wk_lowest_integer(dtype);
    return isnan(value) ? 0 : (int32_t)lrintf(value);
}

static int64_t to_s64(float value)
{
    if (fabsf(value) >= 0x1p63F)
        return value > 0 ? INT64_MAX : INT64_MIN;
    return isnan(value) ? 0 : llrintf(value);
}

int32_t wk_load_integer(wk_dtype dtype, const void *data, int64_t index)
{
    if (dtype == WK_S32)
        return ((const int32_t *)data)[index];
    if (dtype == WK_S8)
        return ((const int8_t *)data)[index];
    if (dtype == WK_U8)
        return ((const uint8_t *)data)[index];
    const int nibble = ((const uint8_t *)data)[index / 2] >> (index % 2 * 4) & 15;
    return (nibble ^ 8) - 8;
}

float wk_load_float(wk_dtype dtype, const void *data, int64_t index)
{
    switch (dtype) {
    case WK_F32:
        return ((const float *)data)[index];
    case WK_F16:
        return from_f16(((const uint16_t *)data)[index]);
    case WK_BF16:
        return from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
    case WK_F8E4M3:
        return from_e4m3(((const uint8_t *)data)[index]);
    case WK_F8E5M2: /* the upper half of an f16 */
        return from_f16((uint32_t)((const uint8_t *)data)[index] << 8);
    case WK_S64:
        return (float)((const int64_t *)data)[index];
    case WK_BOOL:
        return ((const uint8_t *)data)[index] ? 1.0F : 0.0F;
    default:
        return (float)wk_load_integer(dtype, data, index);
    }
}

void wk_store_float(wk_dtype dtype, void *data, int64_t index, float value)
{
    switch (dtype) {
    case WK_F32:
        ((float *)data)[index] = value;
        break;
    case WK_F16:
        ((uint16_t *)data)[index] = (uint16_t)to_f16(value);
        break;
    case WK_BF16:
        ((uint16_t *)data)[index] =
            (uint16_t)(isnan(value) ? NAN_16 : shift_to_nearest_even(to_bits(value), 16));
        break;
    case WK_S32:
        ((int32_t *)data)[index] = to_integer(value, dtype);
        break;
    case WK_S8:
    case WK_U8:
        ((uint8_t *)data)[index] = (uint8_t)to_integer(value, dtype);
        break;
    case WK_F8E4M3:
        ((uint8_t *)data)[index] = to_fp8(value, 3, 7, 448);
        break;
    case WK_F8E5M2:
        ((uint8_t *)data)[index] = to_fp8(value, 2, 15, 57344);
        break;
    case WK_S64:
        ((int64_t *)data)[index] = to_s64(value);
        break;
    case WK_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    case WK_S4: {
        uint8_t *byte = (uint8_t *)data + index / 2;
        const int shift = (int)(index % 2) * 4;
        *byte = (uint8_t)((*byte & ~(15 << shift)) | (to_integer(value, dtype) & 15) << shift);
        break;
    }
    }
}
