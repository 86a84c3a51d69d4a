/* warpknit inspect: which kernels in a file hold matrix instructions. */
#include "command.h"
#include "findings.h"

#include "inspect/inspect.h"
#include "inspect/names.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    flag_value file, arch, compiler, options;
    finding_flags findings;
} inspect_flags;

enum { COMPILER_AUTO, COMPILER_NVCC, COMPILER_NVRTC };
enum { MAX_ARCHS = 32 };

#define DEFAULT_ARCH "sm_80"

typedef struct {
    const inspect_flags *flags;
    findings findings;
    int64_t functions;  /* those that --kernel drops too */
    int64_t misleading; /* rows with HFMA2.MMA */
    arch_name last_arch;
} survey;

static const char columns[] =
    "Kernel,Arch,TensorCores,Types,Instructions,Registers,SharedBytes,SpillBytes,HFMA2.MMA,Kind,Symbol";

/* ---- Rows ------------------------------------------------------------------------------------------ */

static double if_known(int64_t count)
{
    return count < 0 ? NAN : (double)count;
}

static void write_row(findings *f, const char *name, const device_function *function)
{
    finding_begin(f, name);
    finding_text(f, "arch", function->arch.text);
    finding_tensor_cores(f, function->tensor_cores, &function->matrix);
    finding_number(f, "registers", if_known(function->registers));
    finding_number(f, "shared_bytes", if_known(function->shared_bytes));
    finding_number(f, "spill_bytes", if_known(function->spill_bytes));
    finding_number(f, "hfma2_mma",
                   after_prefix(function->arch.text, "sm_") ? (double)function->lookalikes : NAN);
    finding_text(f, "kind", function->is_kernel ? "kernel" : "function");
    finding_end(f, function->symbol);
}

static bool take_function(void *context, const device_function *function, trouble *t)
{
    survey *s = context;
    char *name = plain_name(function->symbol);
    if (!name)
        return give_up_for_memory(t);
    s->functions++;
    s->last_arch = function->arch;
    const char *part = s->flags->findings.kernel.text;
    if (!part || strstr(name, part) || strstr(function->symbol, part)) {
        write_row(&s->findings, name, function);
        s->misleading += function->lookalikes > 0;
    }
    free(name);
    return !ferror(stdout) || give_up(t, TROUBLE_FAILURE, "the results cannot be written");
}

static void explain_rows(const survey *s)
{
    fflush(stdout);
    if (s->misleading > 0)
        note("HFMA2.MMA, in %" PRId64 " of these, is no matrix instruction: it is ordinary half-precision "
             "arithmetic, or sets a register. It runs in the tensor pipe, so a profiler's tensor counter is "
             "not zero even without Tensor Core work.",
             s->misleading);
    if (s->findings.answers[ANSWER_UNKNOWN] > 0)
        note("a kernel is unknown if it calls a function that cannot be followed and might hold matrix "
             "instructions; its PTX (--arch=compute_XY) or `warpknit profile` can tell more");
}

/* ---- What to read ---------------------------------------------------------------------------------- */

/* Takes sm_90a, compute_90, or 90 for sm_90. */
static bool read_arch(const char *text, size_t length, arch_name *arch)
{
    const char *number = after_prefix(text, "compute_"), *kind = number ? "compute" : "sm";
    number = number ? number : after_prefix(text, "sm_");
    number = number ? number : text;
    const size_t digits = strspn(number, "0123456789");
    const size_t used = digits + (number[digits] == 'a' || number[digits] == 'f');
    if (digits < 2 || digits > 3 || number + used != text + length)
        return false;
    snprintf(arch->text, sizeof arch->text, "%s_%.*s", kind, (int)used, number);
    return true;
}

static exit_status read_archs(const char *list, arch_name *archs, int *count)
{
    for (const char *at = list; at; at = *at ? at + 1 : NULL) {
        const size_t length = strcspn(at, ",");
        if (*count == MAX_ARCHS || !read_arch(at, length, &archs[(*count)++]))
            return fail(
                EXIT_BAD_INPUT,
                "--arch is '%.100s'; it must be up to %d names such as sm_80, sm_90a or compute_80, with "
                "commas between",
                list, MAX_ARCHS);
        at += length;
    }
    return EXIT_OK;
}

static exit_status choose_source_compiler(int64_t wish, inspection *job, tool_path *nvcc)
{
    trouble t = {0};
    if (wish != COMPILER_NVRTC && tool_find(TOOL_NVCC, nvcc, &t)) {
        job->compiler = nvcc->text;
        return EXIT_OK;
    }
    if (wish == COMPILER_NVCC || (wish == COMPILER_AUTO && tool_is_chosen(TOOL_NVCC)))
        return from_trouble(&t);
    wk_system_info system = WK_SYSTEM_INFO_INIT;
    TRY(from_library(wk_system_get_info(&system)));
    if (!system.nvrtc_path)
        return fail(EXIT_UNSUPPORTED, "source needs nvcc or NVRTC: %s", system.nvrtc_advice);
    job->compiler = system.nvrtc_path;
    job->compiler_is_nvrtc = true;
    return EXIT_OK;
}

static exit_status inspect_for(survey *s, inspection *job, const char *arch)
{
    trouble t = {0};
    tool_path ptxas;
    inspection step = *job;
    if (job->kind == INPUT_PTX && arch && after_prefix(arch, "sm_")) {
        if (!tool_find(TOOL_PTXAS, &ptxas, &t))
            return from_trouble(&t);
        step.compiler = ptxas.text;
    }
    const int64_t functions = s->functions;
    show_progress("reading the code");
    if (!inspect_file(&step, arch, &t))
        return from_trouble(&t);
    if (s->functions > functions)
        return EXIT_OK;
    const arch_list held = arch && job->kind == INPUT_BINARY ? inspect_archs_in(job->path) : (arch_list){""};
    return fail(EXIT_BAD_INPUT, "it holds no kernel%s%s%s%s%s", arch ? " for " : "", arch ? arch : "",
                *held.text ? "; it has code for " : "", held.text,
                job->kind == INPUT_SOURCE ? "; a template is compiled only where it is instantiated" : "");
}

/* By its own instructions, and then by what it becomes, since some of them are emulated. */
static exit_status inspect_ptx(survey *s, inspection *job)
{
    TRY(inspect_for(s, job, NULL));
    trouble t = {0};
    tool_path ptxas;
    arch_name target;
    snprintf(target.text, sizeof target.text, "sm%.12s", strchrnul(s->last_arch.text, '_'));
    inspection assembly = *job;
    assembly.compiler = ptxas.text;
    if (!tool_find(TOOL_PTXAS, &ptxas, &t) || !inspect_file(&assembly, target.text, &t)) {
        note("only the PTX is judged, and not the machine code that it becomes: %s", t.text);
        say_lines("tool", t.log);
    }
    return EXIT_OK;
}

static exit_status inspect_all(survey *s, const arch_name *archs, int arch_count)
{
    const inspect_flags *flags = s->flags;
    inspection job = {flags->file.text, .options = flags->options.words, .option_count = flags->options.count,
                      .sink = {take_function, s}};
    trouble t = {0};
    tool_path nvcc;
    if (!inspect_kind_of(job.path, &job.kind, &t))
        return from_trouble(&t);
    if (job.kind == INPUT_BINARY && job.option_count > 0)
        return fail(EXIT_BAD_INPUT, "it is neither source nor PTX, so there is no compiler for the options");
    if (job.kind == INPUT_SOURCE) {
        TRY(choose_source_compiler(flags->compiler.integer, &job, &nvcc));
        note("compiling with %s%s", job.compiler,
             arch_count ? "" : " for " DEFAULT_ARCH "; --arch names others");
    }
    if (arch_count == 0 && job.kind == INPUT_PTX)
        TRY(inspect_ptx(s, &job));
    else if (arch_count == 0)
        TRY(inspect_for(s, &job, job.kind == INPUT_SOURCE ? DEFAULT_ARCH : NULL));
    for (int i = 0; i < arch_count; i++)
        TRY(inspect_for(s, &job, archs[i].text));
    if (s->findings.rows == 0)
        return fail(EXIT_BAD_INPUT, "none of its %" PRId64 " kernels has '%.200s' in its name", s->functions,
                    flags->findings.kernel.text);
    return EXIT_OK;
}

static exit_status run_inspect(const void *values)
{
    const inspect_flags *flags = values;
    if (!flags->file.text)
        return fail(EXIT_BAD_INPUT, "a file is needed: a program, a library, an object, a cubin, PTX or .cu");
    arch_name archs[MAX_ARCHS];
    int arch_count = 0;
    TRY(read_archs(flags->arch.text, archs, &arch_count));

    survey s = {flags, .findings = {.flags = &flags->findings, .columns = columns}};
    set_subject(flags->file.text);
    const exit_status status = inspect_all(&s, archs, arch_count);
    set_subject(NULL);
    explain_rows(&s);
    return findings_close(&s.findings, status);
}

static const flag input_flags[] = {
    {"file", FLAG_OPERAND, offsetof(inspect_flags, file), "FILE",
     .help = "a program, a library, an object, a fatbin, a cubin, PTX or .cu"},
    {"arch", FLAG_TEXT, offsetof(inspect_flags, arch), "sm_80,...",
     .help = "compile for these, or of a binary read only these; compute_80 means PTX"},
    {"compiler", FLAG_CHOICE, offsetof(inspect_flags, compiler), "auto|nvcc|nvrtc",
     .help = "for .cu; auto is nvcc if there is one", .fallback = "auto"},
    {"options", FLAG_REST, offsetof(inspect_flags, options), "[-- OPTIONS...]",
     .help = "for the compiler, such as -DTILE=64 -Iinclude"},
    {0},
};

static const flag_group groups[] = {
    {"Input", input_flags, 0}, {"Results", finding_flag_table, offsetof(inspect_flags, findings)}, {0}};

const command inspect_command = {
    .syntax = {"inspect",
               "Say of each kernel in a file whether it holds Tensor Core instructions.\n"
               "It needs cuobjdump and nvdisasm, but no GPU.",
               "  warpknit inspect ./program\n"
               "  warpknit inspect libmodel.so --arch=sm_87 --kernel=attention --expect=some\n"
               "  warpknit inspect kernel.cu --arch=sm_75,sm_90a -- -DTILE=64\n",
               groups},
    .flags_size = sizeof(inspect_flags),
    .run = run_inspect,
};
