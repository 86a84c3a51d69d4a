#include "ops/extremes.h"

#include "core/dtype.h"
#include "core/status.h"

#include <inttypes.h>

wk_status wk_check_comparable(const char *name, const wk_tensor *x, bool may_be_bool)
{
    if (wk_dtype_is_wide_float(x->dtype) || wk_dtype_is_byte_integer(x->dtype) ||
        (may_be_bool && x->dtype == WK_BOOL))
        return WK_OK;
    return wk_fail(WK_ERR_INVALID, "%s: x is %s; it must be f32, f16, bf16, %s", name,
                   wk_dtype_name(x->dtype), may_be_bool ? "s8, u8 or bool" : "s8 or u8");
}

wk_status wk_check_output_of(const char *name, const wk_tensor *x, const wk_tensor *y)
{
    const bool is_float = wk_dtype_is_wide_float(x->dtype);
    if (is_float ? wk_dtype_is_wide_float(y->dtype) : y->dtype == x->dtype)
        return WK_OK;
    return wk_fail(WK_ERR_INVALID, "%s: y is %s; with an x of %s it must be %s", name,
                   wk_dtype_name(y->dtype), wk_dtype_name(x->dtype),
                   is_float ? "f32, f16 or bf16" : wk_dtype_name(x->dtype));
}

wk_status wk_check_indices(const char *subject, const wk_tensor *indices, int64_t count)
{
    if (indices->dtype != WK_S64 && indices->dtype != WK_S32)
        return wk_fail(WK_ERR_INVALID, "%s is %s; it must be s64 or s32", subject,
                       wk_dtype_name(indices->dtype));
    if (indices->dtype == WK_S32 && count - 1 > INT32_MAX)
        return wk_fail(WK_ERR_INVALID, "%s is s32; to count through %" PRId64 " elements it must be s64",
                       subject, count);
    return WK_OK;
}
