/* Pins, tuning records and bundles. The first byte picks a problem, and the rest is a tuning file if it
 * starts with #, and else a pin. Planning is for a simulated GPU, and ends where it would need the compiler.
 * Whatever starts otherwise is a bundle. */
#include "operations.h"

#include "core/device.h"
#include "core/hash.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

/* From 'a' on. */
static const char *const problems[] = {
    "conv --dtype=f16 --h=9 --w=9 --c=64 --k=64",
    "conv --dtype=s4 --h=9 --w=9 --arch=sm_80",
    "conv --dtype=f32 --h=9 --w=9 --c=5 --layout=nchw",
    "conv --dtype=f16 --c=3 --r=7 --s=7 --stride=2",
    "conv --dtype=f16 --c=64 --k=64 --groups=64 --r=5 --s=5",
    "conv --dtype=f16 --c=64 --k=64 --groups=8",
    "conv --dtype=f16 --h=9 --w=9 --c=64 --k=64 --pass=weight-gradient",
    "conv --dtype=f16 --groups=32 --pass=weight-gradient",
    "conv --dtype=f16 --h=9 --w=9 --stride=2 --pass=data-gradient",
    "conv --dtype=f16 --pass=bias-gradient",
    "gemm --m=2 --n=256 --k=256",
    "permute --shape=100,3,70",
    "reduce --shape=50,1000 --axes=1",
    "histogram --shape=5000",
    "pool --shape=2,9,9,16 --window=3",
    "norm --shape=50,1000 --pass=gradient",
    "attention --shape=1,2,200,64 --dtype=f16",
    "attention --shape=1,2,200,64 --dtype=f16 --pass=gradient",
    "conv --dtype=f16 --c=32 --k=32 --groups=32 --r=7 --s=7 --pass=weight-gradient",
    "conv --dtype=f16 --c=8 --k=8 --groups=8 --r=1 --s=4 --layout=nchw",
    "conv --dtype=f16 --c=3 --r=7 --s=7 --stride=2 --pass=data-gradient",
};

enum { RECORDS_DESCRIPTOR = 200 };

/* Each is a new file, so the library reads it anew. */
static void set_records(const char *text, size_t size)
{
    const int file = memfd_create("records", 0);
    REQUIRE(write(file, text, size) == (ssize_t)size && dup2(file, RECORDS_DESCRIPTOR) >= 0);
    close(file);
}

static void plan(const char *problem, char *pin)
{
    char *text = strdup(problem);
    command_line line = {0};
    REQUIRE(text);
    add_words(&line, text, " ");
    line.words[line.count++] = "--device=cuda";
    if (pin) {
        line.words[line.count++] = "--pin";
        line.words[line.count++] = pin;
    }
    const command *chosen = operation_named(text);
    void *flags = parsed_flags(chosen, &line);
    const exit_status status = flags ? chosen->run(flags) : EXIT_BAD_INPUT;
    /* A record is a hint, and never the reason for a refusal. */
    REQUIRE(pin ? status == EXIT_BAD_INPUT || status == EXIT_UNSUPPORTED
                : status == EXIT_UNSUPPORTED && strstr(wk_last_error(), "NVRTC"));
    free(flags);
    free(text);
}

/* Lines stand for its fields, @ for this release's name, and the checksum is put right. Nothing is planned
 * from it, since its kernels would be loaded. */
static void load_bundle(const uint8_t *data, size_t size)
{
    char *bytes = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&bytes, &length);
    wk_device *device = NULL;
    REQUIRE(stream && wk_device_open("cuda", &device) == WK_OK);
    const uint8_t *title_end = memchr(data, '\n', size);
    for (const uint8_t *at = data; at < data + size; at++)
        if (*at == '@')
            fprintf(stream, "%s (kernels %.16s)", wk_version(), device->backend->kernel_digest);
        else
            fputc(*at == '\n' && at != title_end ? '\0' : *at, stream);
    REQUIRE(fflush(stream) == 0);
    fprintf(stream, "%016" PRIx64, wk_hash(0, bytes, length));
    REQUIRE(fclose(stream) == 0);

    const wk_status sealed = wk_bundle_load_memory(device, bytes, (int64_t)length);
    REQUIRE(sealed == WK_OK || sealed == WK_ERR_INVALID);
    (void)wk_bundle_load_memory(device, data, (int64_t)size);
    wk_device_close(device);
    free(bytes);
}

static void set_up(void)
{
    static wk_device *held; /* keeps the context, which is slow to make */
    if (held)
        return;
    unsetenv("WARPKNIT_BUNDLE");
    setenv("WARPKNIT_DRIVER", SIMULATED_DRIVER, true);
    setenv("WARPKNIT_NVRTC", "/dev/null/absent", true);
    setenv("WARPKNIT_CACHE", "/dev/null/absent", true);
    setenv("WARPKNIT_TUNING_FILE", "/proc/self/fd/200", true);
    REQUIRE(wk_device_open("cuda", &held) == WK_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    set_up();
    if (size == 0 || data[0] < 'a' || data[0] >= 'a' + COUNT_OF(problems)) {
        load_bundle(data, size);
        return 0;
    }
    char *text = copy_as_text(data + 1, size - 1);
    const bool is_file = *text == '#';
    set_records(text, is_file ? size - 1 : 0);
    plan(problems[data[0] - 'a'], is_file ? NULL : text);
    free(text);
    return 0;
}
