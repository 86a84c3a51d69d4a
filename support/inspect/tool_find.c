#include "inspect/tool.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FROM_WHEEL(wheel) \
    "install the CUDA toolkit, or run `pip install " wheel "` in an active virtual environment"

static const struct {
    const char *name, *variable, *cure;
} tools[] = {
    [TOOL_CUOBJDUMP] = {"cuobjdump", "WARPKNIT_CUOBJDUMP",
                        FROM_WHEEL("nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm")},
    [TOOL_NVDISASM] = {"nvdisasm", "WARPKNIT_NVDISASM", FROM_WHEEL("nvidia-cuda-nvdisasm")},
    [TOOL_NVCC] = {"nvcc", "WARPKNIT_NVCC", FROM_WHEEL("nvidia-cuda-nvcc")},
    [TOOL_PTXAS] = {"ptxas", "WARPKNIT_PTXAS", FROM_WHEEL("nvidia-cuda-nvcc")},
    [TOOL_NCU] = {"ncu", "WARPKNIT_NCU",
                  "install Nsight Compute, which comes with the CUDA toolkit and, on a Jetson, with JetPack"},
};

/* Where to look after PATH. A pattern is under the folder that its variable names, if it has one. */
static const struct {
    const char *variable, *pattern;
} places[] = {
    {"CUDA_HOME", "/bin"},
    {"CUDA_PATH", "/bin"},
    {NULL, "/usr/local/cuda/bin"},
    {"VIRTUAL_ENV", "/lib/python3*/site-packages/nvidia/*/bin"},
    {"CONDA_PREFIX", "/bin"},
    {"CONDA_PREFIX", "/lib/python3*/site-packages/nvidia/*/bin"},
    {NULL, "/opt/nvidia/nsight-compute/*"},
};

static const char *setting(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

static bool take_if_program(const char *candidate, tool_path *path)
{
    struct stat file;
    if (stat(candidate, &file) != 0 || !S_ISREG(file.st_mode) || access(candidate, X_OK) != 0)
        return false;
    *path = tool_operand(candidate);
    return true;
}

/* Of several versions, the one whose name sorts last. */
static bool find_under(const char *root, const char *folders, const char *name, tool_path *path)
{
    char pattern[PATH_MAX];
    glob_t matches = {0};
    const bool found = snprintf(pattern, sizeof pattern, "%s%s/%s", root, folders, name) < PATH_MAX &&
                       glob(pattern, GLOB_NOCHECK, NULL, &matches) == 0 &&
                       take_if_program(matches.gl_pathv[matches.gl_pathc - 1], path);
    globfree(&matches);
    return found;
}

tool_path tool_operand(const char *path)
{
    tool_path operand;
    snprintf(operand.text, sizeof operand.text, "%s%.*s", *path == '-' || *path == '@' ? "./" : "",
             PATH_MAX - 3, path);
    return operand;
}

bool tool_find_program(const char *name, tool_path *path)
{
    if (strchr(name, '/'))
        return take_if_program(name, path);
    size_t length = 0;
    for (const char *at = setting("PATH"); at && *at; at += length + (at[length] == ':')) {
        char candidate[PATH_MAX];
        length = strcspn(at, ":");
        if (length > 0 &&
            snprintf(candidate, sizeof candidate, "%.*s/%s", (int)length, at, name) < PATH_MAX &&
            take_if_program(candidate, path))
            return true;
    }
    return false;
}

bool tool_is_chosen(tool_name name)
{
    return setting(tools[name].variable) != NULL;
}

bool tool_find(tool_name name, tool_path *path, trouble *t)
{
    const char *variable = tools[name].variable, *chosen = setting(variable), *program = tools[name].name;
    if (chosen)
        return tool_find_program(chosen, path) ||
               give_up(t, TROUBLE_UNAVAILABLE, "%s=%.300s names no program; to get %s, %s", variable, chosen,
                       program, tools[name].cure);
    if (tool_find_program(program, path))
        return true;
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *root = places[i].variable ? setting(places[i].variable) : "";
        if (root && find_under(root, places[i].pattern, program, path))
            return true;
    }
    return give_up(t, TROUBLE_UNAVAILABLE, "%s was not found; %s, or set %s to its path", program,
                   tools[name].cure, variable);
}
