/* The values of wk_dtype, for the preprocessor. The host checks that they agree with warpknit.h. */
#pragma once

#define TYPE_NONE 0
#define TYPE_F32 1
#define TYPE_F16 2
#define TYPE_BF16 3
#define TYPE_S32 4
#define TYPE_S8 5
#define TYPE_S4 6
#define TYPE_U8 7
#define TYPE_F8E4M3 8
#define TYPE_F8E5M2 9
#define TYPE_S64 10
#define TYPE_BOOL 11

#define TYPE_IS_FP8(type) ((type) == TYPE_F8E4M3 || (type) == TYPE_F8E5M2)
/* The integers that sums of products take: s64 and bool are not among them. */
#define TYPE_IS_INTEGER(type) ((type) >= TYPE_S32 && (type) <= TYPE_U8)
#define TYPE_BITS(type)                               \
    ((type) == TYPE_S4                           ? 4  \
     : (type) == TYPE_S64                        ? 64 \
     : (type) == TYPE_F32 || (type) == TYPE_S32  ? 32 \
     : (type) == TYPE_F16 || (type) == TYPE_BF16 ? 16 \
                                                 : 8)
