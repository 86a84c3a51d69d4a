#include "common_flags.h"

#include <strings.h>

#define AT(member) offsetof(common_flags, member)
#define AS_INPUTS "the inputs'"

/* clang-format off */
#define RUNNING_FLAGS(dtypes, out_dtypes, usual_out)                                                            \
    {"device", FLAG_TEXT, AT(device), "auto|cpu|cuda:N", "where to run; auto takes a GPU if there is one",      \
     .fallback = "auto"},                                                                                       \
    {"dtype", FLAG_CHOICE, AT(dtype), dtypes, .help = "the inputs' type; files are converted to it"},           \
    {"out-dtype", FLAG_CHOICE, AT(out_dtype), out_dtypes, .help = "the result's type (default " usual_out ")"}, \
    {"ref-check", FLAG_SWITCH, AT(ref_check), .help = "compare the result with a plain reference on the host"}, \
    {"perf-check", FLAG_SWITCH, AT(perf_check), .help = "time repeated runs (the default without files)"},      \
    {"iterations", FLAG_INTEGER, AT(iterations), "N", "how many runs are timed", "20", 1},                      \
    {"tag", FLAG_TEXT, AT(tag), "TEXT", .help = "start each row of the CSV with this"},                         \
    {"json", FLAG_SWITCH, AT(json), .help = "print one JSON object in place of the CSV"}
/* clang-format on */

const flag running_flags[] = {
    RUNNING_FLAGS("f32|tf32|f16|bf16|f8e4m3|f8e5m2|s8|u8|s4", "f32|f16|bf16|f8e4m3|f8e5m2|s32|s8|u8|s4",
                  AS_INPUTS),
    {"fast-accumulate", FLAG_SWITCH, AT(fast_accumulate), .help = "let fp8 sums keep only about 14 bits"},
    {0},
};

#define FLOATS_IN "f32|tf32|f16|bf16"
#define FLOATS_OUT "f32|f16|bf16"
#define THE_REST "|f8e4m3|f8e5m2|s64|s32|s8|u8|s4|bool"
const flag map_running_flags[] = {RUNNING_FLAGS(FLOATS_IN THE_REST, FLOATS_OUT THE_REST, AS_INPUTS), {0}};
const flag reduce_running_flags[] = {
    RUNNING_FLAGS(FLOATS_IN "|s8|u8|bool", FLOATS_OUT "|s64|s32|s8|u8|bool", AS_INPUTS), {0}};
const flag histogram_running_flags[] = {RUNNING_FLAGS(FLOATS_IN, "s64", "s64"), {0}};
const flag pool_running_flags[] = {RUNNING_FLAGS(FLOATS_IN "|s8|u8", FLOATS_OUT "|s8|u8", AS_INPUTS), {0}};
const flag float_running_flags[] = {RUNNING_FLAGS(FLOATS_IN, FLOATS_OUT, AS_INPUTS), {0}};

const flag planning_flags[] = {
    {"explain", FLAG_SWITCH, AT(explain), .help = "say what was chosen and why"},
    {"tensor-cores", FLAG_CHOICE, AT(tensor_cores), "auto|require|forbid",
     .help = "whether to use them (default $WARPKNIT_TENSOR_CORES, or auto)"},
    {"compare-tensor-cores", FLAG_SWITCH, AT(compare_tensor_cores), .help = "time it with them and without"},
    {"batch-invariant", FLAG_SWITCH, AT(batch_invariant), .help = "give a sample the same bits in any batch"},
    {"arch", FLAG_TEXT, AT(arch), "sm_XY", .help = "run the kernels of an older architecture, such as sm_75"},
    {"tune", FLAG_SWITCH, AT(tune), .help = "time the most promising kernels, and record the best"},
    {"tune-candidates", FLAG_INTEGER, AT(tune_candidates), "N", "tune among this many kernels", .minimum = 1},
    {"export", FLAG_TEXT, AT(bundle), "BUNDLE",
     .help = "write the kernels and records, to run without NVRTC"},
    {"workspace-limit", FLAG_BYTES, AT(workspace_limit), "BYTES",
     .help = "the most scratch memory, such as 64MiB"},
    {"family", FLAG_TEXT, AT(family), "NAME", .help = "pin the family of kernels"},
    {"tile", FLAG_TEXT, AT(tile), "MxNxK", .help = "pin the tile"},
    {"stages", FLAG_INTEGER, AT(stages), "N", "pin the depth of the pipeline", .minimum = 1},
    {"split-k", FLAG_INTEGER, AT(split_k), "N", "pin the number of parts that each sum is split into",
     .minimum = 1},
    {"pin", FLAG_TEXT, AT(pin), "TEXT", .help = "pin any settings, written as the kernel line shows them"},
    {0},
};

static bool names_tf32(const flag_value *value)
{
    return value->given && strcasecmp(value->text, "tf32") == 0;
}

wk_math flag_math(const common_flags *flags)
{
    if (names_tf32(&flags->dtype))
        return WK_MATH_TF32;
    return flags->fast_accumulate.on ? WK_MATH_FAST_ACCUMULATE : WK_MATH_DEFAULT;
}

wk_dtype flag_dtype(const flag_value *value, wk_dtype otherwise)
{
    if (names_tf32(value))
        return WK_F32;
    for (wk_dtype dtype = WK_F32; value->given && wk_dtype_name(dtype); dtype++)
        if (strcasecmp(value->text, wk_dtype_name(dtype)) == 0)
            return dtype;
    return otherwise;
}
