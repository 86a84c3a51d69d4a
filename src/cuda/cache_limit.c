/* Listing a large folder after every write would be slow, and a count of bytes would have to be shared by
 * processes that may be killed. So an entry's hash draws lots, with odds that grow with its size: the folder
 * is listed SURVEYS times on average while a limit's worth is written, and is cut to SPARE / SURVEYS below
 * the limit. The chance that the spare room fills before the next listing is e^-SPARE. */
#include "cuda/cache_limit.h"

#include "core/arithmetic.h"
#include "core/files.h"
#include "core/status.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SURVEYS = 96, SPARE = 12 };

static const int64_t default_limit = INT64_C(1) << 30;

wk_status wk_cache_limit(int64_t *bytes)
{
    static const char *const units[] = {"", "KiB", "MiB", "GiB"};
    const char *text = wk_environment("WARPKNIT_CACHE_LIMIT");
    *bytes = default_limit;
    if (!text)
        return WK_OK;
    char *unit = NULL;
    const int64_t count = strtoll(text, &unit, 10);
    for (int i = 0; i < WK_COUNT(units) && unit != text && count >= 0; i++)
        if (strcmp(unit, units[i]) == 0 && !__builtin_mul_overflow(count, INT64_C(1) << 10 * i, bytes))
            return WK_OK;
    return wk_fail(
        WK_ERR_INVALID,
        "WARPKNIT_CACHE_LIMIT is \"%s\"; it must be a whole number of bytes, KiB, MiB or GiB, such as 500MiB",
        text);
}

typedef struct {
    int64_t bytes, last_used;
    char name[NAME_MAX + 1];
} entry;

#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"
#define ENTRY "*-" HEX4 HEX4 HEX4 HEX4 ".cubin"

/* An entry, or what a killed writer left of one. The user may keep other things in the folder. */
static bool is_ours(const char *name)
{
    return fnmatch(ENTRY, name, 0) == 0 || fnmatch(ENTRY WK_DRAFT_PATTERN, name, 0) == 0;
}

static int64_t microseconds_of(struct timespec time)
{
    static const int64_t most_seconds = INT64_C(1) << 40;
    return wk_min(wk_max(time.tv_sec, 0), most_seconds) * 1000000 + time.tv_nsec / 1000;
}

/* Most file systems note a read once a day, which is enough. */
static void list_entries(int folder, wk_text *entries)
{
    DIR *listing = wk_list_folder(folder, ".");
    for (const struct dirent *found; listing && (found = readdir(listing));) {
        struct stat file;
        if (!is_ours(found->d_name) || fstatat(folder, found->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(file.st_mode))
            continue;
        entry one = {file.st_size, wk_max(microseconds_of(file.st_atim), microseconds_of(file.st_mtim)), ""};
        memcpy(one.name, found->d_name, strnlen(found->d_name, NAME_MAX));
        wk_text_add(entries, &one, sizeof one);
    }
    if (listing)
        closedir(listing);
}

static int latest_first(const void *a, const void *b)
{
    const entry *first = a, *second = b;
    return (first->last_used < second->last_used) - (first->last_used > second->last_used);
}

void wk_cache_keep_within(int folder, int64_t limit, int64_t written, uint64_t hash)
{
    if ((int64_t)(hash % (uint64_t)(limit / SURVEYS + 1)) >= written)
        return;
    wk_text list = {0};
    list_entries(folder, &list);
    entry *entries = (entry *)list.bytes;
    const size_t count = list.length / sizeof *entries;
    if (count > 0)
        qsort(entries, count, sizeof *entries, latest_first);
    int64_t room = limit - limit / SURVEYS * SPARE;
    for (size_t i = 0; i < count; i++) {
        room = wk_max(room - entries[i].bytes, -1);
        if (room < 0)
            (void)unlinkat(folder, entries[i].name, 0);
    }
    wk_text_free(&list);
}
