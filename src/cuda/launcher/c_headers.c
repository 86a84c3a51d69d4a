#include "cuda/launcher/c_headers.h"

/* As in <cuda/std/cstdint>, so that both may be included. */
#define INTEGERS                                                                                           \
    "typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;\n" \
    "typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;\n"         \
    "typedef unsigned long long uint64_t; typedef int64_t intptr_t; typedef uint64_t uintptr_t;\n"

static const char integers[] = "#pragma once\n" INTEGERS "namespace std {\n" INTEGERS "}\n"
                               "#define INT32_MAX 2147483647\n"
                               "#define INT32_MIN (-INT32_MAX - 1)\n"
                               "#define UINT32_MAX 4294967295U\n"
                               "#define INT64_MAX 9223372036854775807LL\n"
                               "#define INT64_MIN (-INT64_MAX - 1)\n"
                               "#define UINT64_MAX 18446744073709551615ULL\n";

static const char floats[] = "#define FLT_MIN 0x1p-126F\n"
                             "#define FLT_MAX 0x1.fffffep127F\n"
                             "#define FLT_EPSILON 0x1p-23F\n"
                             "#define DBL_MIN 0x1p-1022\n"
                             "#define DBL_MAX 0x1.fffffffffffffp1023\n"
                             "#define DBL_EPSILON 0x1p-52\n";

static const char math[] = "#define INFINITY __int_as_float(0x7F800000)\n"
                           "#define NAN __int_as_float(0x7FC00000)\n"
                           "#define M_PI 3.14159265358979323846\n";

const char *const wk_c_headers[WK_C_HEADER_COUNT][2] = {
    {"stdint.h", integers}, {"cstdint", "#include <stdint.h>\n"},
    {"float.h", floats},    {"cfloat", floats},
    {"math.h", math},       {"cmath", math},
    {"assert.h", ""},       {"cassert", ""},
    {"stddef.h", ""},       {"cstddef", ""},
    {"stdio.h", ""},        {"cstdio", ""},
    {"stdlib.h", ""},       {"cstdlib", ""},
    {"string.h", ""},       {"cstring", ""},
};
