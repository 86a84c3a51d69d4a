/* The flags that every operation has. */
#pragma once

#include "flags.h"

#include "warpknit.h"

typedef struct {
    flag_value device, dtype, out_dtype, ref_check, perf_check, iterations, tag, json;
    flag_value fast_accumulate, tensor_cores, compare_tensor_cores, batch_invariant, arch;
    flag_value explain, tune, tune_candidates, workspace_limit, family, tile, stages, split_k, pin, bundle;
    bool only_tunes; /* no flag: the command is `tune` */
} common_flags;

/* Groups for a command's syntax, over a common_flags. A command has the last, and the one of the others
 * that lists its types. */
extern const flag running_flags[]; /* for sums of products */
extern const flag map_running_flags[], reduce_running_flags[], histogram_running_flags[],
    pool_running_flags[];
extern const flag float_running_flags[];
extern const flag planning_flags[];

/* The type that a flag such as --dtype names (f32 for tf32), or `otherwise` if the flag was not given. */
wk_dtype flag_dtype(const flag_value *value, wk_dtype otherwise);

/* What --dtype=tf32 or --fast-accumulate permits. */
wk_math flag_math(const common_flags *flags);
