/* Single elements of any type, on the host. An index counts elements, so it reaches the nibbles of s4. */
#pragma once

#include "warpknit.h"

bool wk_dtype_is_integer(wk_dtype dtype);    /* s4, s8, u8 or s32 */
bool wk_dtype_is_wide_float(wk_dtype dtype); /* f32, f16 or bf16 */
bool wk_dtype_is_fp8(wk_dtype dtype);
bool wk_dtype_is_byte_integer(wk_dtype dtype); /* s8 or u8: the types that have zero points */

/* The ends of an integer type's range. */
int32_t wk_lowest_integer(wk_dtype dtype);
int32_t wk_highest_integer(wk_dtype dtype);

float wk_load_float(wk_dtype dtype, const void *data, int64_t index);
int32_t wk_load_integer(wk_dtype dtype, const void *data, int64_t index);

/* Rounds and saturates as warpknit.h says. For s4 it reads and rewrites the whole byte. */
void wk_store_float(wk_dtype dtype, void *data, int64_t index, float value);
