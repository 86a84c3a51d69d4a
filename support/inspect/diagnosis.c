/* A reading that is missing is NAN, with which every comparison is false: a rule that needs it stays silent.
 */
#include "inspect/diagnosis.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

/* ---- Tensor Cores ---------------------------------------------------------------------------------- */

static bool has_lookalikes(int compute_capability)
{
    return compute_capability == 80 || compute_capability == 87 || compute_capability == 90 ||
           compute_capability == 0;
}

static answer answer_from_counters(const kernel_profile *kernel)
{
    const double *v = kernel->sum.values, in_pipe = v[TENSOR_PIPE_INSTRUCTIONS];
    if (v[WARPGROUP_INSTRUCTIONS] > 0 || v[BLACKWELL_INSTRUCTIONS] > 0)
        return ANSWER_YES;
    if (in_pipe == 0)
        return ANSWER_NO;
    const double lookalikes = has_lookalikes(kernel->compute_capability) ? v[TENSOR_PIPE_HFMA2] : 0;
    if (isnan(in_pipe - lookalikes))
        return ANSWER_UNKNOWN;
    return in_pipe > lookalikes ? ANSWER_YES : ANSWER_NO;
}

tensor_core_use judge_tensor_cores(const kernel_profile *kernel)
{
    const readings *r = &kernel->sum;
    tensor_core_use use = {.used = r->matrix.count > 0 ? ANSWER_YES : ANSWER_NO};
    if (use.used == ANSWER_NO && !r->has_instructions)
        use.used = answer_from_counters(kernel);
    const double lookalikes = r->has_instructions ? (double)r->lookalikes : r->values[TENSOR_PIPE_HFMA2];

    if (use.used == ANSWER_UNKNOWN) {
        use.busy = NAN;
        snprintf(use.caveat, sizeof use.caveat,
                 "ncu gave neither the instructions nor counters that tell matrix work from HFMA2.MMA; "
                 "`warpknit inspect` reads the code");
    } else if (use.used == ANSWER_NO && lookalikes > 0) {
        snprintf(use.caveat, sizeof use.caveat,
                 "ncu's tensor counters include %.0f HFMA2.MMA, which is no matrix instruction", lookalikes);
    } else if (use.used == ANSWER_YES) {
        use.busy = r->values[TENSOR_BUSY];
        if (lookalikes > r->values[TENSOR_PIPE_INSTRUCTIONS] / 10)
            snprintf(use.caveat, sizeof use.caveat,
                     "the Tensor Cores' share is too high, since it includes %.0f HFMA2.MMA", lookalikes);
    }
    return use;
}

/* ---- What holds a kernel back ---------------------------------------------------------------------- */

enum {
    SHORT_NANOSECONDS = 5000, /* starting and ending an empty kernel takes about half of this */
    SATURATED = 60,           /* percent of a unit's peak; NVIDIA's own guide draws the line here */
    FULL = 80,          /* below this, more loads in flight still get more out of memory and its caches */
    NOTABLE_WASTE = 20, /* percent of the kernel's time */
    LOW_OCCUPANCY = 40
};

typedef struct {
    const char *limit, *name, *cure;
    double busy;
    bool lies_beyond_processor;
} unit;

__attribute__((format(printf, 3, 4))) static bool conclude(diagnosis *d, const char *limit,
                                                           const char *format, ...)
{
    d->limit = limit;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(d->advice, sizeof d->advice, format, arguments);
    va_end(arguments);
    return true;
}

/* ncu's figure for L1 includes shared memory, which is the same unit. */
static double l1_busy(const double *v)
{
    return v[SHARED_BUSY] > 0.75 * v[L1_BUSY] ? 0 : v[L1_BUSY];
}

/* The figure for the multiprocessors is that of their busiest part, which may be one that is named here. So a
 * unit keeps its place unless a later one is clearly busier. */
static unit busiest_unit(const kernel_profile *kernel)
{
    const double *v = kernel->sum.values;
    const unit units[] = {
        {"tensor-cores", "the Tensor Cores are", "only a narrower type or less work will be much faster",
         judge_tensor_cores(kernel).busy, false},
        {"memory-bandwidth", "memory is", "move fewer bytes, with narrower types or fused kernels",
         v[MEMORY_BUSY], true},
        {"l2-bandwidth", "the L2 cache is", "reuse more in shared memory or registers", v[L2_BUSY], true},
        {"shared-bandwidth", "shared memory is", "reuse more in registers, and load wider words",
         v[SHARED_BUSY], false},
        {"l1-bandwidth", "the L1 cache is", "reuse more in registers, and load wider words", l1_busy(v),
         false},
        {"instructions", "the multiprocessors are", "execute fewer or cheaper instructions",
         v[PROCESSOR_BUSY], false},
    };
    unit busiest = {.busy = NAN};
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (isnan(busiest.busy) || units[i].busy > 1.1 * busiest.busy)
            busiest = units[i];
    return busiest;
}

static bool is_too_small(const kernel_profile *kernel, double busiest, diagnosis *d)
{
    const double *v = kernel->sum.values, each = v[NANOSECONDS] / (double)kernel->launches;
    if (busiest >= SATURATED)
        return false;
    if (each < SHORT_NANOSECONDS)
        return conclude(
            d, "launch-overhead",
            "it takes %.1f us, much of it to start and end; give a launch more work, or fuse kernels",
            each / 1e3);
    return v[BLOCKS] < 0.75 * v[PROCESSORS] &&
           conclude(d, "small-grid",
                    "the grid fills %.0f of %.0f multiprocessors; split the work into more blocks", v[BLOCKS],
                    v[PROCESSORS]);
}

/* The percent of the kernel's time that a unit spends on needless work, if that unit is one of the busiest.
 */
static double waste(double busy, double busiest, double done, double needed)
{
    return done >= 1.5 * needed && done > 0 && busy >= 0.75 * busiest ? busy * (1 - needed / done) : 0;
}

static bool is_wasteful(const kernel_profile *kernel, double busiest, double tolerated, diagnosis *d)
{
    const double *v = kernel->sum.values;
    const double caches = fmax(v[L2_BUSY], l1_busy(v));
    const double sectors = v[GLOBAL_SECTORS] + v[LOCAL_SECTORS];
    const double needed = v[GLOBAL_SECTORS_NEEDED] + v[LOCAL_SECTORS];
    /* Where the caches absorb the excess, memory does no needless work, however busy it is. */
    const double fetched = v[MEMORY_BYTES] / 32 > sectors ? sectors : v[MEMORY_BYTES] / 32;
    const double scattered =
        fmax(waste(caches, busiest, sectors, needed), waste(v[MEMORY_BUSY], busiest, fetched, needed));
    const double local = waste(fmax(caches, v[MEMORY_BUSY]), busiest, sectors, v[GLOBAL_SECTORS]);
    const double conflicts = waste(v[SHARED_BUSY], busiest, v[SHARED_PASSES], v[SHARED_PASSES_NEEDED]);
    const double idle_threads = waste(v[ISSUE_BUSY], busiest, 32, v[THREADS_AN_INSTRUCTION]);

    const double worst = fmax(fmax(scattered, local), fmax(conflicts, idle_threads));
    if (worst <= tolerated)
        return false;
    if (worst == scattered)
        return conclude(
            d, "uncoalesced",
            "global accesses touch %.1f times the sectors that they need; let neighbouring threads "
            "access neighbouring addresses",
            v[GLOBAL_SECTORS] / v[GLOBAL_SECTORS_NEEDED]);
    if (worst == conflicts)
        return conclude(d, "bank-conflicts",
                        "shared accesses take %.1f times the passes that they need; pad or swizzle the rows",
                        v[SHARED_PASSES] / v[SHARED_PASSES_NEEDED]);
    if (worst == local)
        return conclude(d, "local-memory",
                        "%.0f%% of its traffic is spills, or arrays indexed at run time; keep fewer values "
                        "live, and unroll the loops over arrays",
                        100 * v[LOCAL_SECTORS] / sectors);
    return conclude(d, "divergence",
                    "%.1f of a warp's 32 threads are active on average; let a warp's threads take one path",
                    v[THREADS_AN_INSTRUCTION]);
}

static const char *occupancy_cure(const double *v)
{
    const double by_shape = fmin(v[BLOCKS_BY_SLOTS], v[BLOCKS_BY_WARPS]);
    const double fitting = fmin(by_shape, fmin(v[BLOCKS_BY_SHARED], v[BLOCKS_BY_REGISTERS]));
    if (v[BLOCKS] < 0.75 * fitting * v[PROCESSORS])
        return "the grid is too small to bring more; split the work among more threads";
    if (v[OCCUPANCY] < v[POSSIBLE_OCCUPANCY] / 2)
        return "more would fit, but warps end early or at different times; give them more work, and equal "
               "shares";
    if (fitting == by_shape)
        return "the blocks are too small; give each more threads";
    if (fitting == v[BLOCKS_BY_SHARED])
        return "shared memory limits them; use less of it in a block";
    return "registers limit them; use fewer, as with __launch_bounds__";
}

/* Hopper's and Blackwell's matrix instructions run beside the warps, so such kernels are built to have few.
 */
static bool needs_many_warps(const readings *r)
{
    return !(r->values[WARPGROUP_INSTRUCTIONS] > 0 || r->values[BLACKWELL_INSTRUCTIONS] > 0);
}

diagnosis diagnose(const kernel_profile *kernel)
{
    const double *v = kernel->sum.values;
    const unit busiest = busiest_unit(kernel);
    const bool lacks_warps = v[OCCUPANCY] < LOW_OCCUPANCY && needs_many_warps(&kernel->sum);
    diagnosis d;
    if (isnan(v[PROCESSOR_BUSY] + v[L2_BUSY]))
        conclude(&d, "unknown", "ncu could not read the counters");
    else if (is_too_small(kernel, busiest.busy, &d) || is_wasteful(kernel, busiest.busy, NOTABLE_WASTE, &d))
        return d;
    else if (busiest.busy >= (lacks_warps && busiest.lies_beyond_processor ? FULL : SATURATED))
        conclude(&d, busiest.limit, "%s at %.0f%% of the peak; %s", busiest.name, busiest.busy, busiest.cure);
    else if (lacks_warps)
        conclude(&d, "low-occupancy",
                 "%.0f%% of the warps that a multiprocessor can hold are too few to hide "
                 "latency: %s",
                 v[OCCUPANCY], occupancy_cure(v));
    else if (!is_wasteful(kernel, busiest.busy, busiest.busy / 2, &d)) /* which lengthens the waits */
        conclude(&d, "latency",
                 "no unit is saturated (%s at %.0f%%), so warps mostly wait; keep more independent loads and "
                 "arithmetic in flight",
                 busiest.name, busiest.busy);
    return d;
}
