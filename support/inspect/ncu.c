#include "inspect/ncu.h"

#include "inspect/tool.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Why ncu failed -------------------------------------------------------------------------------- */

typedef struct {
    const char *sign, *cure;
} obstacle;

static const obstacle permissions[] = {
    {"ERR_NVGPUCTRPERM",
     "this user may not read the GPU's counters; run as root (in a container, with --cap-add=SYS_ADMIN), or "
     "put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file in /etc/modprobe.d and reboot"},
    {"nsufficient privileges", "ncu needs root here, as on a Jetson; run warpknit with sudo"},
    {0},
};

static const obstacle installations[] = {
    {"connect to the CUDA driver", "ncu finds no CUDA driver; `warpknit info` says what is missing"},
    {"driver is not compatible",
     "this ncu does not suit the driver; install the one of the driver's CUDA version"},
    {"driver resource was unavailable",
     "another program holds the GPU's counters; end it, or for DCGM run `dcgmi profile --pause`"},
    {"LibraryNotLoaded", "ncu cannot load the driver's profiling library, which some sandboxes and virtual "
                         "machines lack; profile outside them, or use `warpknit inspect`"},
    {"not supported on", "this ncu cannot profile this GPU; install a release that supports it, or use "
                         "`warpknit inspect`"},
    {"unrecognised option", "this ncu is too old; install a newer Nsight Compute"},
    {0},
};

static const char *cure_among(const obstacle *known, const char *errors)
{
    while (known->sign && !strstr(errors, known->sign))
        known++;
    return known->cure;
}

/* Nsight Compute keeps each platform's programs in a folder of target/, which is beside ncu or, in a toolkit,
 * in a folder beside bin/. */
static bool has_target(const char *ncu, const char *target)
{
    char folder[PATH_MAX], pattern[PATH_MAX + 128];
    char *slash = realpath(ncu, folder) ? strrchr(folder, '/') : NULL;
    if (!slash)
        return false;
    *slash = '\0';
    snprintf(pattern, sizeof pattern, "%s/{.,../nsight-compute*}/target/%s", folder, target);
    glob_t matches = {0};
    const bool found = glob(pattern, GLOB_BRACE, NULL, &matches) == 0;
    globfree(&matches);
    return found;
}

/* Both Arm builds start on either kind of machine, and then fail without saying why. */
static const char *platform_cure(const char *ncu)
{
    const bool on_jetson = access("/etc/nv_tegra_release", F_OK) == 0;
    const bool for_jetson = has_target(ncu, "*l4t*"), for_others = has_target(ncu, "linux-desktop-*");
    if (on_jetson && !for_jetson)
        return "on a Jetson up to Orin, ncu must be the Tegra build and not the one for Arm servers (SBSA); "
               "install JetPack's Nsight Compute and name its ncu in WARPKNIT_NCU, or use Nsight Systems";
    if (!on_jetson && for_jetson && !for_others)
        return "this ncu is the Tegra build, for a Jetson; install the build for x86-64 or for Arm servers "
               "(SBSA), and name it in WARPKNIT_NCU";
    return NULL;
}

static bool explain_failure(const char *ncu, const profile *p, int status, trouble *t)
{
    snprintf(t->log, sizeof t->log, "%s", p->errors);
    const char *first_end = strchr(p->errors, '\n');
    if (after_prefix(p->errors, "The application returned") && first_end && !first_end[1])
        return give_up(t, TROUBLE_FAILURE, "the program failed");
    const char *cure = cure_among(permissions, p->errors);
    if (!cure && p->count == 0)
        cure = platform_cure(ncu);
    if (!cure)
        cure = cure_among(installations, p->errors);
    return cure ? give_up(t, TROUBLE_UNAVAILABLE, "%s", cure)
                : give_up(t, TROUBLE_FAILURE, "ncu failed, with status %d", status);
}

/* ---- Running --------------------------------------------------------------------------------------- */

typedef struct {
    char text[1024];
} option_text;

/* ncu wants a pattern, so the marks in a name are escaped. */
static option_text kernel_pattern(const char *part)
{
    option_text pattern = {"regex:"};
    for (size_t length = strlen(pattern.text); *part && length + 3 < sizeof pattern.text; part++) {
        if (strchr("\\^$.|?*+()[]{}", *part))
            pattern.text[length++] = '\\';
        pattern.text[length++] = *part;
    }
    return pattern;
}

static bool run(const char *ncu, const char *program, const profile_request *request, const char *log,
                profile *p, int *status, trouble *t)
{
    const metric_list metrics = counters_request();
    const option_text pattern = kernel_pattern(request->kernel ? request->kernel : "");
    char skip[24], launches[24];
    snprintf(skip, sizeof skip, "%" PRId64, request->skip);
    snprintf(launches, sizeof launches, "%" PRId64, request->launches);

    const char *const options[][2] = {
        {"--clock-control", "none"}, /* by default ncu locks the clocks, for every user of the GPU */
        {"--target-processes", "all"},
        {"--metrics", metrics.text},
        {"--log-file", log},
        {"--page", "raw"},
        {"--print-units", "base"},
        {"--print-metric-instances", "details"},
        {"--print-kernel-base", "mangled"},
        {"--kernel-name-base", "demangled"},
        {"--kernel-name", request->kernel ? pattern.text : NULL},
        {"--launch-skip", request->skip ? skip : NULL},
        {"--launch-count", request->launches ? launches : NULL},
    };
    enum { OPTIONS = sizeof options / sizeof *options };
    const char *arguments[2 * OPTIONS + 5] = {ncu, "--csv", "--print-fp"};
    size_t count = 3;
    for (size_t i = 0; i < OPTIONS; i++)
        if (options[i][1]) {
            arguments[count++] = options[i][0];
            arguments[count++] = options[i][1];
        }
    arguments[count] = program;
    const tool_call call = {
        arguments,    request->command + 1, request->command_words - 1, .handle = ncu_printed_line,
        .context = p, .is_attended = true};
    return tool_run(&call, status, t);
}

bool ncu_profile(const profile_request *request, profile *p, trouble *t)
{
    tool_path ncu, program;
    const char *name = request->command[0];
    if (!tool_find_program(name, &program))
        return give_up(t, TROUBLE_INPUT, "'%.300s' is not a program%s", name,
                       strchr(name, '/') ? " that can be run"
                                         : " on PATH; one in this folder needs ./ in front");
    scratch_file log;
    if (!tool_find(TOOL_NCU, &ncu, t) || !scratch_open(&log, t))
        return false;
    int status = 0;
    const bool well = run(ncu.text, program.text, request, log.path, p, &status, t) &&
                      lines_of_file(log.descriptor, ncu_log_line, p, t);
    scratch_close(&log);
    return well && ((status == 0 && !*p->errors) || explain_failure(ncu.text, p, status, t));
}
