/* warpknit info: what the library finds on this machine, and how to get what it lacks. */
#include "command.h"

#include "files/text.h"

#include <inttypes.h>

typedef struct {
    flag_value json;
} info_flags;

/* "13.0" for 13000, or "not found". */
static short_text format_version(int version)
{
    short_text result = {"not found"};
    if (version > 0)
        snprintf(result.text, sizeof result.text, "%d.%d", version / 1000, version % 1000 / 10);
    return result;
}

static void print_system(const wk_system_info *system)
{
    printf("warpknit %s\n\n", wk_version());
    printf("CUDA driver:    %s\n", format_version(system->driver_version).text);
    printf("GPUs:           %d\n", system->gpus);
    if (system->gpu_advice)
        printf("                %s\n", system->gpu_advice);
    printf("NVRTC:          %s\n", format_version(system->nvrtc_version).text);
    if (system->nvrtc_path)
        printf("                %s\n", system->nvrtc_path);
    if (system->nvrtc_advice)
        printf("                %s\n", system->nvrtc_advice);
    printf("Kernel cache:   %s\n", system->cache_folder ? system->cache_folder : "none");
    if (!system->cache_folder)
        printf("                $WARPKNIT_CACHE, or else ~/.cache/warpknit, must be a folder of your own\n"
               "                that nobody else can write to: see `chmod go-w`.\n");
    printf("Tuning records: %s\n", system->tuning_file
                                       ? system->tuning_file
                                       : "none; set WARPKNIT_TUNING_FILE to a file of your own");
}

static void print_device(const wk_device_info *device)
{
    printf("\n%s: %s\n", device->name, device->model);
    if (device->is_gpu) {
        printf("  compute capability  %d.%d\n", device->compute_capability / 10,
               device->compute_capability % 10);
        printf("  multiprocessors     %d\n", device->processors);
    } else {
        printf("  threads             %d\n", device->processors);
    }
    printf("  memory              %s\n", format_bytes((double)device->memory_bytes).text);
    printf("  last-level cache    %s\n", format_bytes((double)device->cache_bytes).text);
    if (device->is_gpu) {
        printf("  threads a block     %d\n", device->max_threads_per_block);
        printf("  shared memory       %s a block, %s a multiprocessor\n",
               format_bytes((double)device->shared_bytes_per_block).text,
               format_bytes((double)device->shared_bytes_per_processor).text);
    }
}

static void print_system_json(const wk_system_info *system)
{
    printf("{\"schema\": 1, ");
    text_write_member(stdout, "version", wk_version());
    text_write_member(stdout, "driver",
                      system->driver_version ? format_version(system->driver_version).text : NULL);
    text_write_member(stdout, "gpu_advice", system->gpu_advice);
    text_write_member(stdout, "nvrtc",
                      system->nvrtc_version ? format_version(system->nvrtc_version).text : NULL);
    text_write_member(stdout, "nvrtc_path", system->nvrtc_path);
    text_write_member(stdout, "nvrtc_advice", system->nvrtc_advice);
    text_write_member(stdout, "cache_folder", system->cache_folder);
    text_write_member(stdout, "tuning_file", system->tuning_file);
    printf("\"results\": [");
}

static void print_device_json(const wk_device_info *device, bool first)
{
    printf("%s\n  {", first ? "" : ",");
    text_write_member(stdout, "name", device->name);
    text_write_member(stdout, "model", device->model);
    printf("\"compute_capability\": %d, \"processors\": %d, \"max_threads_per_block\": %d, "
           "\"memory_bytes\": %" PRId64 ", \"cache_bytes\": %" PRId64 ", \"shared_bytes_per_block\": %" PRId64
           ", \"shared_bytes_per_processor\": %" PRId64 "}",
           device->compute_capability, device->processors, device->max_threads_per_block,
           device->memory_bytes, device->cache_bytes, device->shared_bytes_per_block,
           device->shared_bytes_per_processor);
}

/* A device that cannot be opened is one of the things to report, so it is no failure of the command. */
static bool describe_device(const char *name, bool json, bool first)
{
    wk_device *device = NULL;
    wk_device_info info = WK_DEVICE_INFO_INIT;
    const bool usable = wk_device_open(name, &device) == WK_OK && wk_device_get_info(device, &info) == WK_OK;
    if (!usable)
        note("%s cannot be used: %s", name, wk_last_error());
    else if (json)
        print_device_json(&info, first);
    else
        print_device(&info);
    wk_device_close(device);
    return usable;
}

static exit_status run_info(const void *flags)
{
    const bool json = ((const info_flags *)flags)->json.on;
    wk_system_info system = WK_SYSTEM_INFO_INIT;
    TRY(from_library(wk_system_get_info(&system)));
    (json ? print_system_json : print_system)(&system);

    int described = 0;
    for (int gpu = 0; gpu < system.gpus; gpu++) {
        short_text name;
        snprintf(name.text, sizeof name.text, "cuda:%d", gpu);
        described += describe_device(name.text, json, described == 0);
    }
    describe_device("cpu", json, described == 0);
    if (json)
        printf("\n]}\n");
    return EXIT_OK;
}

static const flag output_flags[] = {
    {"json", FLAG_SWITCH, offsetof(info_flags, json), .help = "print one JSON object"},
    {0},
};

static const flag_group groups[] = {{"Flags", output_flags, 0}, {0}};

const command info_command = {
    .syntax = {"info", "Show the devices, the driver and NVRTC, and how to get what is missing.", NULL,
               groups},
    .flags_size = sizeof(info_flags),
    .run = run_info,
};
