/* The values of wk_dtype, for the preprocessor. The host checks that they agree with warpknit.h. */
#pragma once

#define TYPE_NONE 0
#define TYPE_F32 1
#define TYPE_F16 2
#define TYPE_BF16 3
#define TYPE_S32 4
#define TYPE_S8 5
#define TYPE_S4 6

#define TYPE_BITS(type) \
    ((type) == TYPE_S4 ? 4 : (type) == TYPE_S8 ? 8 : (type) == TYPE_F16 || (type) == TYPE_BF16 ? 16 : 32)
