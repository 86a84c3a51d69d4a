#include "inspect/inspect.h"

#include "inspect/compile.h"
#include "inspect/listing.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_input(const char *path, trouble *t)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat file;
    if (descriptor < 0) {
        trouble_set(t, TROUBLE_INPUT, "it cannot be read: %s", strerror(errno));
    } else if (fstat(descriptor, &file) != 0 || !S_ISREG(file.st_mode)) {
        trouble_set(t, TROUBLE_INPUT, "it is not a regular file, as NVIDIA's tools need");
        close(descriptor);
        return -1;
    }
    return descriptor;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

bool inspect_kind_of(const char *path, input_kind *kind, trouble *t)
{
    const int descriptor = open_input(path, t);
    if (descriptor < 0)
        return false;
    char start[4096] = "";
    const ssize_t size = read(descriptor, start, sizeof start - 1);
    close(descriptor);
    /* Binaries have a zero in their first bytes, but for an archive, which has a name. */
    const bool is_text = size >= 0 && strlen(start) + 1 >= (size_t)size && !after_prefix(start, "!<");
    if (ends_with(path, ".cu") || ends_with(path, ".cuh"))
        *kind = INPUT_SOURCE;
    else if (is_text && (ends_with(path, ".ptx") || (strstr(start, ".version") && strstr(start, ".target"))))
        *kind = INPUT_PTX;
    else
        *kind = INPUT_BINARY;
    return true;
}

/* ---- Reading code ---------------------------------------------------------------------------------- */

static bool read_ptx(const char *path, function_sink sink, trouble *t)
{
    const int descriptor = open_input(path, t);
    if (descriptor < 0)
        return false;
    code_module module = {.sink = sink};
    ptx_reader reader = {.module = &module};
    const bool well = lines_of_file(descriptor, ptx_line, &reader, t) && ptx_end(&reader, t);
    module_clear(&module);
    close(descriptor);
    return well;
}

/* cuobjdump takes the folder of nvdisasm from its environment. */
static bool find_disassembler(char *setting, size_t size, trouble *t)
{
    tool_path nvdisasm;
    if (!tool_find(TOOL_NVDISASM, &nvdisasm, t))
        return false;
    const char *slash = strrchr(nvdisasm.text, '/');
    snprintf(setting, size, "NVDISASM_PATH=%.*s", (int)(slash - nvdisasm.text), nvdisasm.text);
    return true;
}

static bool explain_failure(int status, trouble *t)
{
    if (strstr(t->log, "does not contain device code")) {
        *t->log = '\0';
        return give_up(t, TROUBLE_INPUT,
                       "it holds no GPU code, or is damaged; for kernels that a program takes from libraries "
                       "or compiles as it runs, use `warpknit profile`");
    }
    if (strstr(t->log, "is not defined for option") || strcasestr(t->log, "unsupported") ||
        strstr(t->log, "deprecated"))
        return give_up(t, TROUBLE_UNAVAILABLE,
                       "this cuobjdump does not know an architecture; choose others with --arch, or name a "
                       "cuobjdump and an nvdisasm that do in WARPKNIT_CUOBJDUMP and WARPKNIT_NVDISASM");
    return give_up(t, status == 1 || status == 255 ? TROUBLE_INPUT : TROUBLE_FAILURE,
                   "cuobjdump could not read it, and ended with status %d", status);
}

static bool read_binary(const char *path, const char *arch, function_sink sink, trouble *t)
{
    tool_path cuobjdump;
    char setting[PATH_MAX + 16], machine[sizeof(arch_name)];
    if (!tool_find(TOOL_CUOBJDUMP, &cuobjdump, t) || !find_disassembler(setting, sizeof setting, t))
        return false;
    const tool_path file = tool_operand(path);
    const char *arguments[9] = {cuobjdump.text, file.text};
    int count = 2;
    if (arch) {
        snprintf(machine, sizeof machine, "sm%s", strchrnul(arch, '_'));
        arguments[count++] = "-arch";
        arguments[count++] = machine;
    }
    if (!arch || after_prefix(arch, "compute_"))
        arguments[count++] = "-ptx";
    if (!arch || after_prefix(arch, "sm_")) {
        arguments[count++] = "-res-usage";
        arguments[count++] = "-sass";
        arguments[count++] = "-symbols";
    }
    listing_reader reader = {.module.sink = sink};
    const tool_call call = {arguments, .setting = setting, .handle = listing_line, .context = &reader};
    int status = 0;
    return listing_finish(&reader, tool_run(&call, &status, t) && (status == 0 || explain_failure(status, t)),
                          t);
}

/* ---- Architectures --------------------------------------------------------------------------------- */

typedef struct {
    const char *arch;
    function_sink sink;
} arch_filter;

/* cuobjdump's own choice is wider, and it makes none for a lone cubin. */
static bool take_if_for_arch(void *context, const device_function *function, trouble *t)
{
    const arch_filter *filter = context;
    const char *variant = after_prefix(function->arch.text, filter->arch);
    return !variant || isdigit((unsigned char)*variant) ||
           filter->sink.take(filter->sink.context, function, t);
}

/* Takes a line such as "ELF file    1: lib.1.sm_80.cubin". */
static bool list_arch(void *context, char *line, trouble *t)
{
    (void)t;
    arch_list *list = context;
    char *extension = strrchr(line, '.');
    if (extension)
        *extension = '\0';
    const char *last = strrchr(line, '.'), *number = last ? after_prefix(last, ".sm_") : NULL;
    if (!number)
        return true;
    char entry[sizeof(arch_name) + 8];
    snprintf(entry, sizeof entry, "%s_%.12s, ", after_prefix(line, "PTX") ? "compute" : "sm", number);
    const size_t used = strlen(list->text);
    if (!strstr(list->text, entry))
        snprintf(list->text + used, sizeof list->text - used, "%s", entry);
    return true;
}

arch_list inspect_archs_in(const char *binary)
{
    arch_list list = {""};
    tool_path cuobjdump;
    const tool_path file = tool_operand(binary);
    const char *arguments[] = {cuobjdump.text, "-lelf", "-lptx", file.text, NULL};
    const tool_call call = {arguments, .handle = list_arch, .context = &list};
    trouble ignored;
    int status = 0;
    if (tool_find(TOOL_CUOBJDUMP, &cuobjdump, &ignored) && tool_run(&call, &status, &ignored) && *list.text)
        list.text[strlen(list.text) - strlen(", ")] = '\0';
    return list;
}

/* ---- Files ----------------------------------------------------------------------------------------- */

static bool compile_and_read(const inspection *job, const char *arch, trouble *t)
{
    scratch_file output;
    if (!scratch_open(&output, t))
        return false;
    const compile_job compilation = {job->path, arch, job->options, job->option_count, &output};
    bool well = false;
    if (job->kind == INPUT_PTX)
        well = compile_with_ptxas(job->compiler, &compilation, t);
    else
        well =
            (job->compiler_is_nvrtc ? compile_with_nvrtc : compile_with_nvcc)(job->compiler, &compilation, t);
    if (well)
        well = after_prefix(arch, "compute_") ? read_ptx(output.path, job->sink, t)
                                              : read_binary(output.path, NULL, job->sink, t);
    scratch_close(&output);
    return well;
}

bool inspect_file(const inspection *job, const char *arch, trouble *t)
{
    if (job->kind == INPUT_SOURCE || (job->kind == INPUT_PTX && arch && after_prefix(arch, "sm_")))
        return compile_and_read(job, arch, t);
    arch_filter filter = {arch, job->sink};
    const function_sink sink = arch ? (function_sink){take_if_for_arch, &filter} : job->sink;
    return job->kind == INPUT_PTX ? read_ptx(job->path, sink, t) : read_binary(job->path, arch, sink, t);
}
