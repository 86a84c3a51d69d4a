#include "cpu/machine.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { LINE_BYTES = 256 };

/* Finds the first line that starts with `key`, and gives the rest of it, less any colon and spacing. */
static bool read_field(const char *path, const char *key, char *value, size_t bytes)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char line[LINE_BYTES];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, key, strlen(key)) == 0;
    fclose(file);
    if (!found)
        return false;
    const char *rest = line + strlen(key);
    rest += strspn(rest, " \t:");
    snprintf(value, bytes, "%.*s", (int)strcspn(rest, "\n"), rest);
    return true;
}

static int64_t read_size(const char *path, const char *key, int64_t unit, int64_t otherwise)
{
    char value[LINE_BYTES], *end;
    if (!read_field(path, key, value, sizeof value))
        return otherwise;
    const int64_t number = strtoll(value, &end, 10);
    return end == value || number < 0 || number > INT64_MAX / unit ? otherwise : number * unit;
}

void wk_machine_model(char *model, size_t bytes)
{
    struct utsname system;
    if (!read_field("/proc/cpuinfo", "model name", model, bytes))
        snprintf(model, bytes, "%s", uname(&system) == 0 ? system.machine : "unknown");
}

int64_t wk_machine_cache_bytes(void)
{
    int64_t bytes = 0;
    for (int index = 4; index >= 0 && bytes == 0; index--) {
        char path[64];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size", index);
        bytes = read_size(path, "", 1024, 0);
    }
    return bytes;
}

int64_t wk_machine_memory_bytes(void)
{
    const int64_t physical = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    const int64_t version_1 = read_size("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", 1, INT64_MAX);
    const int64_t limit = read_size("/sys/fs/cgroup/memory.max", "", 1, version_1);
    return physical > 0 && physical < limit ? physical : limit;
}

int64_t wk_machine_available_bytes(void)
{
    return read_size("/proc/meminfo", "MemAvailable", 1024, INT64_MAX);
}
