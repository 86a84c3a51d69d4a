/* warpknit launch: a user's kernel, on files and scalars. */
#include "command.h"
#include "interrupts.h"
#include "launch_argument.h"

#include "files/text.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    flag_value file, kernel, arguments, grid, block, shared, define, include, option;
    flag_value device, perf_check, iterations, json;
} launch_flags;

typedef struct {
    const launch_flags *flags;
    wk_device *device;
    wk_module *module;
    wk_timer *timer;
    const wk_kernel *kernel;
    wk_kernel_info info;
    wk_launch_desc shape;
    int count;
    launch_argument arguments[FLAG_MAX_TEXTS];
    wk_argument values[FLAG_MAX_TEXTS];
} launch;

static exit_status load_kernel(launch *l)
{
    const launch_flags *f = l->flags;
    const char *name = f->kernel.text;
    const bool is_instance = *name && name[strlen(name) - 1] == '>';
    const char *const instances[] = {is_instance ? name : NULL, NULL};
    wk_module_desc desc = WK_MODULE_DESC_INIT;
    desc.path = f->file.text;
    desc.defines = f->define.texts;
    desc.include_folders = f->include.texts;
    desc.options = f->option.texts;
    desc.instances = instances;

    show_progress("loading");
    const wk_status status = wk_module_load(l->device, &desc, &l->module);
    if (status == WK_ERR_COMPILE) {
        say_lines("error", wk_last_error());
        return EXIT_BAD_INPUT;
    }
    TRY(from_library(status));
    TRY(from_library(wk_module_get_kernel(l->module, name, &l->kernel)));
    TRY(from_library(wk_kernel_get_info(l->kernel, &l->info)));
    if (l->info.parameter_count < 0)
        note("a driver before CUDA 12.4 does not tell a kernel's parameters, so the arguments are not "
             "checked");
    return EXIT_OK;
}

static exit_status read_size(const char *name, const flag_value *value, wk_xyz *size)
{
    if (!value->given)
        return fail(EXIT_BAD_INPUT, "--%s is needed: --%s=X, X,Y or X,Y,Z", name, name);
    if (value->count > 3)
        return fail(EXIT_BAD_INPUT, "--%s is '%.100s'; it has at most three axes", name, value->text);
    *size = wk_xyz_of(value->list[0], value->count > 1 ? value->list[1] : 1,
                      value->count > 2 ? value->list[2] : 1);
    return EXIT_OK;
}

static exit_status prepare(launch *l)
{
    const launch_flags *f = l->flags;
    if (!f->kernel.given)
        return fail(EXIT_BAD_INPUT,
                    "a file and a kernel's name are needed; `warpknit launch --help` has examples");
    TRY(read_size("grid", &f->grid, &l->shape.blocks));
    if (l->shape.blocks.x > INT32_MAX || l->shape.blocks.y > UINT16_MAX || l->shape.blocks.z > UINT16_MAX)
        return fail(EXIT_BAD_INPUT, "--grid is '%.100s'; it can be at most %d,%d,%d", f->grid.text, INT32_MAX,
                    UINT16_MAX, UINT16_MAX);
    for (int i = 0; i < f->arguments.count; i++) {
        launch_argument *a = &l->arguments[l->count++];
        TRY(launch_argument_read(a, f->arguments.texts[i]));
        for (const launch_argument *earlier = l->arguments; a->output && earlier < a; earlier++)
            if (earlier->output && file_same_place(earlier->output, a->output))
                return fail(EXIT_BAD_INPUT, "two outputs are both %s; each needs a file", a->output);
        l->values[i] = (wk_argument){&a->value, a->value_bytes};
    }
    TRY(from_library(wk_device_open(f->device.text, &l->device)));
    TRY(load_kernel(l));
    l->shape.threads = l->info.required_threads;
    if (f->block.given || l->shape.threads.x == 0)
        TRY(read_size("block", &f->block, &l->shape.threads));
    l->shape.shared_bytes = f->shared.integer;

    /* A launch of no blocks is checked all the same. */
    wk_launch_desc rehearsal = l->shape;
    rehearsal.blocks.x = 0;
    TRY(from_library(wk_launch(l->kernel, &rehearsal, l->count, l->values, NULL)));
    for (int i = 0; i < l->count; i++)
        TRY(launch_argument_upload(&l->arguments[i], l->device));
    return from_library(wk_timer_create(l->device, &l->timer));
}

/* Gives the time of one. */
static exit_status launch_timed(const launch *l, int64_t launches, double *milliseconds)
{
    TRY(from_library(wk_timer_start(l->timer, NULL)));
    for (int64_t i = 0; i < launches; i++)
        TRY(from_library(wk_launch(l->kernel, &l->shape, l->count, l->values, NULL)));
    TRY(from_library(wk_timer_stop(l->timer, NULL, milliseconds)));
    *milliseconds /= (double)launches;
    return EXIT_OK;
}

/* No file replaces an older one until all of them are on disk. */
static exit_status write_files(launch *l)
{
    file_error error;
    for (int i = 0; i < l->count; i++) {
        TRY(launch_argument_draft(&l->arguments[i], l->device));
        TRY(unless_interrupted());
    }
    for (launch_argument *a = l->arguments; a < l->arguments + l->count; a++) {
        if (a->output && !file_draft_commit(&a->draft, &error))
            return fail(EXIT_RUN_FAILED, "%s %s", a->output, error.text);
        if (a->output)
            say("saved", "%s", a->output);
    }
    return EXIT_OK;
}

static exit_status save(launch *l)
{
    interrupts_hold();
    const exit_status status = write_files(l);
    for (int i = 0; i < l->count; i++)
        file_draft_discard(&l->arguments[i].draft);
    interrupts_release();
    return status;
}

static exit_status report(const launch *l, double milliseconds)
{
    const wk_xyz threads = l->shape.threads;
    const int64_t shared_bytes = l->info.static_shared_bytes + l->shape.shared_bytes;
    wk_device_info device = WK_DEVICE_INFO_INIT;
    int32_t blocks = 0;
    double share = 0;
    TRY(from_library(wk_device_get_info(l->device, &device)));
    TRY(from_library(wk_kernel_get_occupancy(l->kernel, threads.x * threads.y * threads.z,
                                             l->shape.shared_bytes, &blocks, &share)));
    if (!l->flags->json.on) {
        puts("Kernel,Registers,SharedBytes,LocalBytes,BlocksPerProcessor,Occupancy,Runtime");
        text_write_csv(stdout, l->info.name);
        printf(",%d,%" PRId64 ",%" PRId64 ",%d,%g,%g\n", l->info.registers, shared_bytes, l->info.local_bytes,
               blocks, share, milliseconds);
        return EXIT_OK;
    }
    fputs("{\"schema\": 1, \"results\": [\n  {", stdout);
    text_write_member(stdout, "name", l->info.name);
    text_write_member(stdout, "symbol", l->info.symbol);
    text_write_member(stdout, "device", device.name);
    text_write_member(stdout, "model", device.model);
    fputs("\"problem\": null, \"family\": null, \"tensor_cores\": null, \"check\": null, \"gflops\": null, "
          "\"gbytes_per_s\": null, ",
          stdout); /* every operation's members, which nothing here can know */
    printf("\"registers\": %d, \"shared_bytes\": %" PRId64 ", \"local_bytes\": %" PRId64
           ", \"blocks_per_processor\": %d, \"occupancy\": %g, \"runtime_ms\": %g}\n]}\n",
           l->info.registers, shared_bytes, l->info.local_bytes, blocks, share, milliseconds);
    return EXIT_OK;
}

static exit_status launch_and_report(launch *l)
{
    double milliseconds = 0;
    TRY(prepare(l));
    TRY(launch_timed(l, 1, &milliseconds));
    TRY(save(l));
    if (l->flags->perf_check.on || l->flags->iterations.given) {
        TRY(launch_timed(l, 1, &milliseconds)); /* the GPU has idled while the files were written */
        TRY(launch_timed(l, l->flags->iterations.integer, &milliseconds));
    }
    return report(l, milliseconds);
}

static exit_status run_launch(const void *flags)
{
    launch l = {flags, .info = WK_KERNEL_INFO_INIT, .shape = WK_LAUNCH_DESC_INIT};
    const exit_status status = launch_and_report(&l);
    for (int i = 0; i < l.count; i++)
        launch_argument_free(&l.arguments[i], l.device);
    wk_timer_destroy(l.timer);
    wk_module_destroy(l.module);
    wk_device_close(l.device);
    return status;
}

#define AT(member) offsetof(launch_flags, member)

static const flag kernel_flags[] = {
    {"file", FLAG_OPERAND, AT(file), "FILE", .help = "CUDA source, PTX, a cubin or a fatbin"},
    {"kernel", FLAG_OPERAND, AT(kernel), "KERNEL", .help = "its name, such as scale or 'scale<float>'"},
    {"arguments", FLAG_OPERANDS, AT(arguments), "ARGUMENT...",
     .help = "in:FILE[:TYPE], out:FILE:TYPE:SHAPE, inout:FILE:FILE[:TYPE], TYPE:NUMBER or null"},
    {"grid", FLAG_LIST, AT(grid), "X,Y,Z", "blocks, along one to three axes", .minimum = 1},
    {"block", FLAG_LIST, AT(block), "X,Y,Z", "threads (default the size that the kernel requires)",
     .minimum = 1},
    {"shared", FLAG_BYTES, AT(shared), "BYTES", "dynamic shared memory", .fallback = "0"},
    {"define", FLAG_TEXTS, AT(define), "NAME=VALUE",
     .help = "a macro for the source; like the next two, repeat it"},
    {"include", FLAG_TEXTS, AT(include), "FOLDER", .help = "where to look for headers"},
    {"option", FLAG_TEXTS, AT(option), "TEXT", .help = "for NVRTC, such as --option=--use_fast_math"},
    {0},
};

static const flag running[] = {
    {"device", FLAG_TEXT, AT(device), "cuda:N", "which GPU", .fallback = "cuda"},
    {"perf-check", FLAG_SWITCH, AT(perf_check),
     .help = "time more launches, once the outputs of the first are saved"},
    {"iterations", FLAG_INTEGER, AT(iterations), "N", "time this many", "20", 1},
    {"json", FLAG_SWITCH, AT(json), .help = "print one JSON object in place of the CSV"},
    {0},
};

static const flag_group groups[] = {{"The kernel", kernel_flags, 0}, {"Running", running, 0}, {0}};

const command launch_command = {
    .syntax =
        {"launch",
         "Launch a kernel of your own on .npy files and scalars.\n"
         "A TYPE is " LAUNCH_TYPE_NAMES ". An input has its file's unless it names one.\n"
         "An output starts as zeros.",
         "  warpknit launch saxpy.cu saxpy --grid=4 --block=256 f32:1.5 in:x.npy inout:y.npy:z.npy i32:1000\n"
         "  warpknit launch k.cubin 'fill<float>' --grid=2,2 --block=32,32 out:c.npy:f32:64x64 "
         "--perf-check\n",
         groups},
    .flags_size = sizeof(launch_flags),
    .run = run_launch,
};
