/* The ceilings of the Tensor Cores and of plain multiply-adds. */
#include "probe.h"
#include "probes/args.h"

#include <stdio.h>
#include <stdlib.h>

enum { WARP = 32, HOPPER = 90, WGMMA_N = 256, COUNTED_TURNS = 2 };

typedef struct {
    const probe *p;
    const wk_kernel *kernel;
    sum_args args;
} sums;

/* Each block takes all the shared memory, so that every multiprocessor gets one. */
static wk_status sum_turns(const void *context, int64_t turns)
{
    const sums *s = context;
    sum_args args = s->args;
    args.turns = (int)turns;
    return WK_LAUNCH(s->kernel, s->p->info.processors, args.threads, s->p->info.shared_bytes_per_block, NULL,
                     args);
}

/* What is counted is what the arithmetic did, in a run so short that its sums are exact. */
static exit_status count_and_time(sums *s, float *counts, int64_t threads, probe_row *row)
{
    const int64_t bytes = threads * (int64_t)sizeof *counts;
    TRY(from_library(wk_allocate(s->p->device, bytes, (void **)&s->args.counts)));
    TRY(from_library(sum_turns(s, COUNTED_TURNS)));
    TRY(from_library(wk_download(s->p->device, counts, s->args.counts, bytes, NULL)));
    for (int64_t i = 0; i < threads; i++)
        if (!(counts[i] > 0) || counts[i] != counts[0])
            return fail(EXIT_CHECK_FAILED, "%s: one thread counted %g multiply-adds, and another %g",
                        row->name, counts[0], counts[i]);
    row->operations = 2.0 * counts[0] * (double)threads / COUNTED_TURNS;
    return probe_time(s->p, sum_turns, s, &row->milliseconds);
}

static exit_status measure_sums(probe *p, const wk_kernel *kernel, int threads, uint32_t ones, probe_row *row)
{
    const int64_t all = (int64_t)p->info.processors * threads;
    sums s = {p, kernel, {.threads = threads, .ones = ones}};
    float *counts = calloc((size_t)all, sizeof *counts);
    if (!counts)
        return fail_for_memory();
    const exit_status status = count_and_time(&s, counts, all, row);
    wk_free(p->device, s.args.counts);
    free(counts);
    if (status == EXIT_OK)
        probe_report(p, row);
    return status;
}

/* ---- Tensor Cores ---------------------------------------------------------------------------------- */

typedef struct {
    const char *name;
    wk_dtype dtype;
    uint32_t ones;
} matrix_type;

static const matrix_type types[] = {
    {"tf32", WK_F32, 0x3F800000},      {"f16", WK_F16, 0x3C003C00}, {"bf16", WK_BF16, 0x3F803F80},
    {"f8e4m3", WK_F8E4M3, 0x38383838}, {"s8", WK_S8, 0x01010101},   {"s4", WK_S4, 0x11111111},
};

/* What the compiler would emulate in another type does not count. */
static bool has_instruction(int capability, wk_dtype dtype, bool is_wgmma)
{
    if (is_wgmma)
        return capability == HOPPER && dtype != WK_S4;
    if (dtype == WK_S4)
        return capability < HOPPER;
    if (dtype == WK_F8E4M3)
        return capability == 89 || capability >= 120;
    return capability >= 80 || dtype == WK_F16 || dtype == WK_S8;
}

/* The macros that kernels/arch/wgmma.cuh asks of the host. */
static void write_wgmma_operands(char *text, size_t size)
{
    append(text, size, "#define WGMMA_N %d\n#define WGMMA_TRANSPOSES 0\n#define WGMMA_SUMS \"{%%0", WGMMA_N);
    for (int i = 1; i < WGMMA_N / 2; i++)
        append(text, size, ", %%%d", i);
    append(text, size, "}\"\n#define WGMMA_BIND(c, d) c((d)[0])");
    for (int i = 1; i < WGMMA_N / 2; i++)
        append(text, size, ", c((d)[%d])", i);
    for (int i = 0; i < 6; i++)
        append(text, size, "\n#define WGMMA_IN%d \"%%%d\"\n", i, WGMMA_N / 2 + i);
}

static exit_status measure_type(probe *p, const matrix_type *type, bool is_wgmma, wk_module **module)
{
    const char *instruction = is_wgmma ? "wgmma" : "mma.sync";
    char operands[4096] = "";
    short_text a = {""}, b = {""};
    const wk_kernel *kernel = NULL;
    write_wgmma_operands(operands, sizeof operands);
    append(a.text, sizeof a.text, "%s=%d", is_wgmma ? "WGMMA_TYPE" : "MMA_A_TYPE", type->dtype);
    append(b.text, sizeof b.text, "%s=%d", is_wgmma ? "WGMMA_B_TYPE" : "MMA_B_TYPE", type->dtype);
    TRY(probe_load(p, is_wgmma ? "wgmma.cu" : "mma.cu", (const char *[]){a.text, b.text, NULL},
                   (const char *[]){"wgmma_operands.h", operands}, module, &kernel));

    probe_row row = {.kind = "tensor_cores"};
    append(row.name, sizeof row.name, "%s, %s", instruction, type->name);
    append(row.members, sizeof row.members, "\"dtype\": \"%s\", \"instruction\": \"%s\"", type->name,
           instruction);
    return measure_sums(p, kernel, is_wgmma ? WGMMA_THREADS : MMA_THREADS, type->ones, &row);
}

exit_status probe_tensor_cores(probe *p)
{
    const int capability = p->info.compute_capability;
    probe_heading(p, "Tensor Cores, on constant data, which draws less power than real data does");
    if (capability >= 100 && capability < 120)
        note("this GPU's fastest matrix instruction is tcgen05, which is not measured");
    for (int i = 0; i < 2 * COUNT_OF(types); i++) {
        const matrix_type *type = &types[i % COUNT_OF(types)];
        const bool is_wgmma = i >= COUNT_OF(types);
        if (!has_instruction(capability, type->dtype, is_wgmma))
            continue;
        wk_module *module = NULL;
        const exit_status status = measure_type(p, type, is_wgmma, &module);
        wk_module_destroy(module);
        TRY(status);
    }
    return EXIT_OK;
}

/* ---- FMA ------------------------------------------------------------------------------------------- */

static exit_status measure_chains(probe *p, int chains, wk_module **module)
{
    short_text define = {""};
    const wk_kernel *kernel = NULL;
    append(define.text, sizeof define.text, "CHAINS=%d", chains);
    TRY(probe_load(p, "fma.cu", (const char *[]){define.text, NULL}, NULL, module, &kernel));
    for (int warps = 4; warps <= 32; warps *= 2) {
        const int threads = warps * WARP;
        int32_t blocks = 0;
        double share = 0;
        TRY(from_library(
            wk_kernel_get_occupancy(kernel, threads, p->info.shared_bytes_per_block, &blocks, &share)));
        probe_row row = {.kind = "fma"};
        append(row.name, sizeof row.name, "%d in flight, %d warps (%.0f%% occupancy)", chains, warps,
               100 * share);
        append(row.members, sizeof row.members,
               "\"dtype\": \"f32\", \"chains\": %d, \"warps\": %d, \"occupancy\": %g", chains, warps, share);
        TRY(measure_sums(p, kernel, threads, types[0].ones, &row));
    }
    return EXIT_OK;
}

exit_status probe_fma(probe *p)
{
    probe_heading(p,
                  "f32 FMA, by the independent instructions of a thread and the warps of a multiprocessor");
    for (int chains = 1; chains <= 8; chains *= 2) {
        wk_module *module = NULL;
        const exit_status status = measure_chains(p, chains, &module);
        wk_module_destroy(module);
        TRY(status);
    }
    return EXIT_OK;
}
