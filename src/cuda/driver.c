/* Opens the driver on first need, and turns its failures into messages. */
#include "cuda/driver.h"

#include "core/files.h"
#include "core/status.h"
#include "cuda/symbols.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { OLDEST_DRIVER = 12000 };

#define DRIVER_NEEDED "an NVIDIA driver of release 525 (CUDA 12.0) or later"
#define FORKED                                                                                              \
    "a process is forked after CUDA has started; fork before any use of a GPU, or start a new process, as " \
    "Python's \"spawn\" does"

wk_cuda_driver wk_driver;

/* Those from READY on are final. */
static _Atomic enum { UNTRIED, STARTING, FAILED, READY, ABSENT, DISOWNED } state;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static char advice[WK_MESSAGE_BYTES];

__attribute__((format(printf, 1, 2))) static bool advise(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(advice, sizeof advice, format, arguments);
    va_end(arguments);
    wk_driver.advice = advice;
    return false;
}

#define X(name, symbol, ...) {#symbol, (void *)&wk_driver.name},
static const wk_symbol symbols[] = {WK_DRIVER_FUNCTIONS(X)}, newer[] = {WK_NEWER_DRIVER_FUNCTIONS(X)};
#undef X

/* JetPack's folders may be missing from the loader's cache, as in a container. JetPack 7 has a driver for
 * each of two kernel modules; 6 has the folder nvidia, and 5 tegra. */
static const char *jetson_path(void)
{
    const char *const paths[] = {
        access("/sys/module/nvgpu", F_OK) == 0 ? "/opt/nvidia/l4t-gpu-libs/nvgpu/libcuda.so.1"
                                               : "/opt/nvidia/l4t-gpu-libs/openrm/libcuda.so.1",
        "/usr/lib/aarch64-linux-gnu/nvidia/libcuda.so.1", "/usr/lib/aarch64-linux-gnu/tegra/libcuda.so.1"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        if (access(paths[i], F_OK) == 0)
            return paths[i];
    return NULL;
}

static bool open_library(void)
{
    const char *override = wk_environment("WARPKNIT_DRIVER"), *path = override ? override : "libcuda.so.1";
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const char *on_jetson = library || override ? NULL : jetson_path();
    if (on_jetson) {
        path = on_jetson;
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    if (!library && override)
        return advise(
            "WARPKNIT_DRIVER cannot be loaded (%s); set it to the path of libcuda.so.1, or unset it",
            dlerror());
    if (!library)
        return advise("no NVIDIA driver was found (%s); install " DRIVER_NEEDED
                      ", or set WARPKNIT_DRIVER to the path of libcuda.so.1",
                      dlerror());

    const char *lacking = wk_resolve_symbols(library, symbols, sizeof symbols / sizeof *symbols);
    wk_driver.has_newer_functions = !wk_resolve_symbols(library, newer, sizeof newer / sizeof *newer);
    int version = 0;
    if (wk_driver.cuDriverGetVersion && wk_driver.cuDriverGetVersion(&version) == CUDA_SUCCESS)
        wk_driver.version = version;
    if (wk_driver.version > 0 && wk_driver.version < OLDEST_DRIVER)
        return advise("the NVIDIA driver is for CUDA %d.%d, which is too old; install " DRIVER_NEEDED,
                      version / 1000, version % 1000 / 10);
    if (lacking)
        return advise("%s%s lacks %s; it must be the libcuda.so.1 of " DRIVER_NEEDED,
                      override ? "WARPKNIT_DRIVER=" : "", path, lacking);
    return true;
}

static const char *name_of(CUresult result)
{
    const char *name = NULL;
    return wk_driver.cuGetErrorName(result, &name) == CUDA_SUCCESS && name ? name : "unknown to the driver";
}

static CUresult start(void)
{
    int gpus = 0;
    CUresult result = wk_driver.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = wk_driver.cuDeviceGetCount(&gpus);
    if (result == CUDA_SUCCESS && wk_driver.version == 0)
        result = wk_driver.cuDriverGetVersion(&wk_driver.version);
    if (result == CUDA_SUCCESS)
        wk_driver.gpus = gpus;
    return result == CUDA_SUCCESS && gpus == 0 ? CUDA_ERROR_NO_DEVICE : result;
}

static bool explain_start(CUresult result)
{
    if (result == CUDA_ERROR_NO_DEVICE)
        return advise("the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, and that a "
                      "container was started with access to one");
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return advise("the libcuda that was found is the toolkit's stub; take the stubs folder off "
                      "LD_LIBRARY_PATH or WARPKNIT_DRIVER, and install " DRIVER_NEEDED);
    if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
        return advise("libcuda.so.1 and the NVIDIA kernel module are of different releases; restart the "
                      "machine, or install the driver again");
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return advise("the NVIDIA driver does not start, as happens when " FORKED);
    return advise("the NVIDIA driver failed to start, with error %d (%s); check that nvidia-smi works",
                  (int)result, name_of(result));
}

/* A start that failed is tried again, since its cause may pass. The advice stays the first, which callers may
 * still hold. */
static void load(void)
{
    const bool is_first = state == UNTRIED;
    state = STARTING;
    if (is_first && !open_library()) {
        state = ABSENT;
        return;
    }
    const CUresult result = start();
    if (result == CUDA_SUCCESS)
        wk_driver.advice = NULL;
    else if (is_first)
        explain_start(result);
    state = result == CUDA_SUCCESS ? READY : result == CUDA_ERROR_NO_DEVICE ? ABSENT : FAILED;
}

wk_status wk_driver_load(void)
{
    if (state < READY) {
        pthread_mutex_lock(&loading);
        if (state < READY)
            load();
        pthread_mutex_unlock(&loading);
    }
    const char *trouble = wk_driver.advice;
    return trouble ? wk_fail(WK_ERR_MISSING, "%s", trouble) : WK_OK;
}

static CUresult refuse_call(void)
{
    return CUDA_ERROR_NOT_INITIALIZED;
}

static void refuse_all(const wk_symbol *functions, size_t count)
{
    CUresult (*const refusal)(void) = refuse_call;
    for (size_t i = 0; i < count; i++)
        memcpy(functions[i].pointer, (const void *)&refusal, sizeof refusal);
}

/* The driver does not survive a fork, and another thread may have held its locks. With its functions replaced
 * the child cannot reach it by any path, and no launch pays for a check. */
static void disown_driver(void)
{
    pthread_mutex_init(&loading, NULL);
    if (state != STARTING && state != READY)
        return;
    refuse_all(symbols, sizeof symbols / sizeof *symbols);
    refuse_all(newer, sizeof newer / sizeof *newer);
    wk_driver.advice = "no GPU can be used when " FORKED;
    state = DISOWNED;
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, disown_driver);
}

void wk_driver_set_error(const char *function, CUresult result)
{
    const char *meaning = NULL;
    if (state == DISOWNED) {
        wk_set_error("%s", wk_driver.advice);
        return;
    }
    if (wk_driver.cuGetErrorString(result, &meaning) != CUDA_SUCCESS || !meaning)
        meaning = "no description";
    wk_set_error("%s failed with error %d (%s): %s", function, (int)result, name_of(result), meaning);
}
