#include "common_flags.h"

#include <strings.h>

#define AT(member) offsetof(common_flags, member)

const flag running_flags[] = {
    {"device", FLAG_TEXT, AT(device), "auto|cpu|cuda:N", "where to run; auto takes a GPU if there is one",
     .fallback = "auto"},
    {"dtype", FLAG_CHOICE, AT(dtype), "f32|f16|bf16|s8|s4",
     .help = "the inputs' type; files are converted to it"},
    {"out-dtype", FLAG_CHOICE, AT(out_dtype), "f32|f16|bf16|s32|s8|s4",
     .help = "the result's type (default the inputs')"},
    {"ref-check", FLAG_SWITCH, AT(ref_check),
     .help = "compare the result with a plain reference on the host"},
    {"perf-check", FLAG_SWITCH, AT(perf_check), .help = "time repeated runs (the default without files)"},
    {"iterations", FLAG_INTEGER, AT(iterations), "N", "how many runs are timed", "20", 1},
    {"tag", FLAG_TEXT, AT(tag), "TEXT", .help = "start each row of the CSV with this"},
    {"json", FLAG_SWITCH, AT(json), .help = "print one JSON object in place of the CSV"},
    {0},
};

const flag planning_flags[] = {
    {"explain", FLAG_SWITCH, AT(explain), .help = "say what was chosen and why"},
    {"tune", FLAG_SWITCH, AT(tune), .help = "time the most promising kernels, and record the best"},
    {"tune-candidates", FLAG_INTEGER, AT(tune_candidates), "N", "tune among this many kernels", .minimum = 1},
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

wk_dtype flag_dtype(const flag_value *value, wk_dtype otherwise)
{
    for (wk_dtype dtype = WK_F32; value->given && wk_dtype_name(dtype); dtype++)
        if (strcasecmp(value->text, wk_dtype_name(dtype)) == 0)
            return dtype;
    return otherwise;
}
