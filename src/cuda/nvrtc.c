/* Finds and opens NVRTC on first need. */
#include "cuda/nvrtc.h"

#include "core/files.h"
#include "core/status.h"
#include "cuda/driver.h"
#include "cuda/symbols.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, MAX_TARGETS = 128 };

wk_cuda_nvrtc wk_nvrtc;

static char found_path[PATH_MAX], advice[WK_MESSAGE_BYTES];

#define X(name, symbol, ...) {#symbol, (void *)&wk_nvrtc.name},
static const wk_symbol symbols[] = {WK_NVRTC_FUNCTIONS(X)};
#undef X

/* Machine code runs on any driver of its own major version or a later one. */
static int newest_usable_major(void)
{
    const int driver = wk_driver.version / 1000;
    return driver >= OLDEST_MAJOR && driver < NEWEST_MAJOR ? driver : NEWEST_MAJOR;
}

static void advise(const char *trouble)
{
    const int major = newest_usable_major();
    (void)snprintf(advice, sizeof advice,
                   "%.1500s; install the CUDA %d toolkit, or run `pip install '%s'` in an active virtual "
                   "environment, or set WARPKNIT_NVRTC to the path of libnvrtc.so.%d",
                   trouble, major, major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc==13.*", major);
    wk_nvrtc.advice = advice;
}

/* NVRTC opens its builtins by bare name, which outside an installed toolkit works only if they are loaded. */
static void load_builtins(int major, int minor)
{
    const char *slash = strrchr(found_path, '/');
    char path[PATH_MAX];
    if (slash && snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - found_path),
                          found_path, major, minor) < PATH_MAX)
        (void)dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* Takes the library at `path`, or gives the reason not to. */
static const char *adopt(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return dlerror();

    const char *lacking = wk_resolve_symbols(library, symbols, sizeof symbols / sizeof *symbols);
    int major = 0, minor = 0;
    Dl_info origin;
    if (lacking || wk_nvrtc.nvrtcVersion(&major, &minor) != NVRTC_SUCCESS || major < OLDEST_MAJOR ||
        !dladdr((void *)wk_nvrtc.nvrtcVersion, &origin)) {
        dlclose(library);
        return "it is not NVRTC 12 or later";
    }

    struct stat file;
    (void)snprintf(found_path, sizeof found_path, "%s", origin.dli_fname);
    wk_nvrtc.path = found_path;
    wk_nvrtc.version = 1000 * major + 10 * minor;
    wk_nvrtc.file_bytes = stat(found_path, &file) == 0 ? file.st_size : 0;
    load_builtins(major, minor);
    return NULL;
}

static bool found_in(const char *root, const char *folder, const char *name)
{
    char path[PATH_MAX];
    return root && snprintf(path, sizeof path, "%s/%s/%s", root, folder, name) < PATH_MAX && !adopt(path);
}

static bool found_in_toolkit(const char *root, const char *name)
{
    return found_in(root, "lib64", name) || found_in(root, "lib", name);
}

static bool found_in_site(const char *site, const char *name)
{
    return found_in(site, "nvidia/cu13/lib", name) || found_in(site, "nvidia/cuda_nvrtc/lib", name);
}

/* Our own wheel puts the library in SITE/warpknit/lib, and its extras put NVRTC in the same site, to be used
 * before any that the system has. A folder that anyone can write to, such as /tmp, is no site. */
static bool found_beside_own_wheel(const char *name)
{
    static const char own[] = "/warpknit/lib";
    char folder[PATH_MAX], site[PATH_MAX];
    Dl_info origin;
    const char *slash = dladdr(found_path, &origin) ? strrchr(origin.dli_fname, '/') : NULL;
    if (!slash)
        return false;
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - origin.dli_fname), origin.dli_fname);
    if (!realpath(folder, site) || strlen(site) <= strlen(own))
        return false;
    char *end = site + strlen(site) - strlen(own);
    if (strcmp(end, own) != 0)
        return false;
    *end = '\0';
    struct stat status;
    return stat(site, &status) == 0 && !(status.st_mode & S_IWOTH) && found_in_site(site, name);
}

static bool found_in_wheels(const char *root, const char *name)
{
    char path[PATH_MAX];
    DIR *lib = root && snprintf(path, sizeof path, "%s/lib", root) < PATH_MAX ? opendir(path) : NULL;
    if (!lib)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(lib));)
        found = strncmp(entry->d_name, "python3", strlen("python3")) == 0 &&
                snprintf(path, sizeof path, "%s/lib/%s/site-packages", root, entry->d_name) < PATH_MAX &&
                found_in_site(path, name);
    closedir(lib);
    return found;
}

static bool search(int major)
{
    char name[32];
    (void)snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    const char *conda = wk_environment("CONDA_PREFIX");
    return found_beside_own_wheel(name) || !adopt(name) ||
           found_in_toolkit(wk_environment("CUDA_HOME"), name) ||
           found_in_toolkit(wk_environment("CUDA_PATH"), name) || found_in_toolkit("/usr/local/cuda", name) ||
           found_in_wheels(wk_environment("VIRTUAL_ENV"), name) || found_in_toolkit(conda, name) ||
           found_in_wheels(conda, name);
}

static void load(void)
{
    (void)wk_driver_load(); /* for its version; NVRTC itself needs no driver */
    char trouble[PATH_MAX + 256];
    const char *override = wk_environment("WARPKNIT_NVRTC");
    const char *reason = override ? adopt(override) : NULL;
    if (reason) {
        (void)snprintf(trouble, sizeof trouble, "WARPKNIT_NVRTC=%s cannot be used (%s)", override, reason);
        advise(trouble);
        return;
    }

    const int best = newest_usable_major(), other = best == NEWEST_MAJOR ? OLDEST_MAJOR : NEWEST_MAJOR;
    if (!override && !search(best) && !search(other)) {
        advise("NVRTC, which compiles the GPU kernels, was not found");
    } else if (wk_driver.version > 0 && wk_nvrtc.version / 1000 > wk_driver.version / 1000) {
        (void)snprintf(trouble, sizeof trouble,
                       "%s is NVRTC %d, whose kernels a driver for CUDA %d cannot run", wk_nvrtc.path,
                       wk_nvrtc.version / 1000, wk_driver.version / 1000);
        advise(trouble);
    }
}

wk_status wk_nvrtc_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return wk_nvrtc.advice ? wk_fail(WK_ERR_MISSING, "%s", wk_nvrtc.advice) : WK_OK;
}

wk_status wk_nvrtc_choose_target(int wanted, int *target)
{
    int count = 0, targets[MAX_TARGETS];
    if (wk_nvrtc.nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count < 1 || count > MAX_TARGETS ||
        wk_nvrtc.nvrtcGetSupportedArchs(targets) != NVRTC_SUCCESS)
        return wk_fail(WK_ERR_COMPILE, "%s failed to list its targets", wk_nvrtc.path);

    *target = 0;
    for (int i = 0; i < count; i++)
        if (targets[i] <= wanted && targets[i] > *target)
            *target = targets[i];
    if (*target)
        return WK_OK;
    return wk_fail(WK_ERR_MISSING,
                   "NVRTC %d.%d (%s) cannot compile for sm_%d; install an earlier NVRTC, and name it in "
                   "WARPKNIT_NVRTC if it is not the first to be found",
                   wk_nvrtc.version / 1000, wk_nvrtc.version % 1000 / 10, wk_nvrtc.path, wanted);
}
