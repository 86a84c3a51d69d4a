/* warpknit profile: what each kernel of a program did as it ran, and what held it back. */
#include "command.h"
#include "findings.h"

#include "inspect/diagnosis.h"
#include "inspect/names.h"
#include "inspect/ncu.h"

#include <stdlib.h>

typedef struct {
    flag_value command, skip, launches;
    finding_flags findings;
} profile_flags;

static const char columns[] = "Kernel,Launches,Runtime,TensorCores,Types,Instructions,TensorBusy,Bandwidth,"
                              "L2Bandwidth,Occupancy,Limit,Advice,Registers,Grid,Block,Device,Model,Symbol";

static exit_status report_kernel(findings *f, const kernel_profile *kernel)
{
    char *name = plain_name(kernel->symbol);
    if (!name)
        return fail_for_memory();
    const double *values = kernel->sum.values;
    const tensor_core_use use = judge_tensor_cores(kernel);
    const diagnosis verdict = diagnose(kernel);
    if (*use.caveat)
        note("%.200s: %s", name, use.caveat);

    finding_begin(f, name);
    finding_number(f, "launches", (double)kernel->launches);
    finding_number(f, "runtime_ms", values[NANOSECONDS] / 1e6 / (double)kernel->launches);
    finding_tensor_cores(f, use.used, &kernel->sum.matrix);
    finding_number(f, "tensor_percent", use.busy);
    finding_number(f, "bandwidth_percent", values[MEMORY_BUSY]);
    finding_number(f, "l2_bandwidth_percent", values[L2_BUSY]);
    finding_number(f, "occupancy_percent", values[OCCUPANCY]);
    finding_text(f, "limit", verdict.limit);
    finding_text(f, "advice", verdict.advice);
    finding_number(f, "registers", values[REGISTERS]);
    finding_text(f, "grid", kernel->grid);
    finding_text(f, "block", kernel->block);
    finding_text(f, "device", kernel->device);
    finding_text(f, "model", kernel->model);
    finding_end(f, kernel->symbol);
    free(name);
    return EXIT_OK;
}

static exit_status run_profile(const void *values)
{
    const profile_flags *flags = values;
    if (flags->command.count == 0)
        return fail(EXIT_BAD_INPUT, "a program is needed, after two dashes: warpknit profile -- ./program");
    const profile_request request = {flags->command.words, flags->command.count, flags->findings.kernel.text,
                                     flags->skip.integer, flags->launches.integer};
    profile measured = {0};
    trouble t = {0};
    const bool well = ncu_profile(&request, &measured, &t);

    findings f = {.flags = &flags->findings, .columns = columns};
    exit_status status = EXIT_OK;
    say_lines("ncu", measured.warnings);
    for (size_t i = 0; status == EXIT_OK && i < measured.count; i++)
        status = report_kernel(&f, &measured.kernels[i]);
    if (!well)
        status = from_trouble(&t);
    else if (measured.count == 0)
        status = fail(EXIT_BAD_INPUT, "the program launched no kernel%s",
                      request.kernel || request.skip ? " that --kernel and --skip leave" : "");
    profile_release(&measured);
    return findings_close(&f, status);
}

static const flag program_flags[] = {
    {"command", FLAG_REST, offsetof(profile_flags, command), "-- COMMAND...",
     .help = "the program and its arguments; what it prints goes to standard error"},
    {"skip", FLAG_INTEGER, offsetof(profile_flags, skip), "N", .help = "let this many launches pass first"},
    {"launches", FLAG_INTEGER, offsetof(profile_flags, launches), "N",
     .help = "measure only this many, since each is replayed many times", .minimum = 1},
    {0},
};

static const flag_group groups[] = {
    {"Program", program_flags, 0}, {"Results", finding_flag_table, offsetof(profile_flags, findings)}, {0}};

const command profile_command = {
    .syntax =
        {"profile",
         "Run a program, and say of each kernel whether it used Tensor Cores and what held it back.\n"
         "It needs Nsight Compute's ncu and the right to read the GPU's counters, and leaves the clocks "
         "alone.",
         "  warpknit profile -- ./program --size=4096\n"
         "  warpknit profile --kernel=gemm --launches=10 --expect=all -- python train.py\n",
         groups},
    .flags_size = sizeof(profile_flags),
    .run = run_profile,
};
