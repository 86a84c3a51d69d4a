/* The WARPKNIT_SIM_ settings, which each loaded copy of the stand-in reads once, at its first call. */
#include "driver/standin.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

sim_settings_state sim_settings;

static const sim_chip chips[] = {
    {75, 64, 64, 4},     {80, 163, 164, 40}, {86, 99, 100, 6},     {87, 163, 164, 4},
    {89, 99, 100, 72},   {90, 227, 228, 50}, {100, 227, 228, 126}, {103, 227, 228, 126},
    {110, 227, 228, 32}, {120, 99, 100, 96}, {121, 99, 100, 24},
};

static const char *setting(const char *name, const char *fallback)
{
    const char *text = getenv(name);
    return text && *text ? text : fallback;
}

static CUresult read_number(const char *name, int64_t lowest, int64_t highest, int64_t *value)
{
    const char *text = setting(name, NULL);
    if (!text)
        return CUDA_SUCCESS;
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (errno || *end || *value < lowest || *value > highest)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s is \"%s\"; it must be from %lld to %lld", name, text,
                          (long long)lowest, (long long)highest);
    return CUDA_SUCCESS;
}

static const sim_chip *find_chip(long capability)
{
    for (size_t i = 0; i < sizeof chips / sizeof chips[0]; i++)
        if (chips[i].capability == capability)
            return &chips[i];
    return NULL;
}

static CUresult read_chips(int64_t *listed)
{
    const char *text = setting("WARPKNIT_SIM_ARCH", "90");
    char *end;
    sim_settings.chips[0] = find_chip(strtol(text, &end, 10));
    *listed = *end == ',' ? 2 : 1;
    sim_settings.chips[1] = *listed == 2 ? find_chip(strtol(end + 1, &end, 10)) : sim_settings.chips[0];
    if (*end || !sim_settings.chips[0] || !sim_settings.chips[1])
        return sim_refuse(
            CUDA_ERROR_INVALID_VALUE,
            "WARPKNIT_SIM_ARCH is \"%s\"; it must be 75, 80, 86, 87, 89, 90, 100, 103, 110, 120 or 121, "
            "or two with a comma",
            text);
    return CUDA_SUCCESS;
}

CUresult sim_read_settings(void)
{
    static bool done;
    if (done)
        return CUDA_SUCCESS;
    int64_t devices, processors = 4, seed = 0;
    TRY(read_chips(&devices));
    TRY(read_number("WARPKNIT_SIM_DEVICES", 0, SIM_MAX_DEVICES, &devices));
    TRY(read_number("WARPKNIT_SIM_PROCESSORS", 1, 1024, &processors));
    TRY(read_number("WARPKNIT_SIM_SEED", 0, INT64_MAX, &seed));
    TRY(read_number("WARPKNIT_SIM_FAIL_CALL", 0, INT64_MAX, &sim_settings.failing_call));
    sim_settings.devices = (int)devices;
    sim_settings.processors = (int)processors;
    sim_settings.seed = (u64)seed;
    snprintf(sim_settings.dump_folder, sizeof sim_settings.dump_folder, "%s",
             setting("WARPKNIT_SIM_DUMP", ""));
    done = true;
    return CUDA_SUCCESS;
}
