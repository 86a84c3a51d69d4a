#include "memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* The number after `key` on the first line of a file that starts with it, or infinity. */
static double read_number(const char *path, const char *key)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return INFINITY;
    double number = INFINITY;
    char line[256];
    while (fgets(line, sizeof line, stream)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        const char *start = line + strlen(key);
        char *end = NULL;
        const double parsed = strtod(start, &end);
        number = end == start ? INFINITY : parsed;
        break;
    }
    fclose(stream);
    return number;
}

/* The least of what the machine has free, a container's limit (control groups 2 and 1) and ulimit's. */
static double host_bytes_available(void)
{
    double bytes = 1024 * read_number("/proc/meminfo", "MemAvailable:");
    bytes = fmin(bytes, read_number("/sys/fs/cgroup/memory.max", ""));
    bytes = fmin(bytes, read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""));
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        bytes = fmin(bytes, (double)limit.rlim_cur);
    return bytes;
}

static exit_status compare(const char *place, double needed, double available)
{
    if (needed <= available)
        return EXIT_OK;
    return fail(EXIT_BAD_INPUT, "too little memory: the problem needs %s on %s, which has %s",
                format_bytes(needed).text, place, format_bytes(available).text);
}

exit_status memory_check(const wk_device_info *device, double device_bytes, double host_bytes)
{
    if (device->is_gpu)
        TRY(compare(device->name, device_bytes, (double)device->memory_bytes));
    return compare("the host", host_bytes + (device->is_gpu ? 0 : device_bytes), host_bytes_available());
}
