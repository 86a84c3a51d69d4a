/* An entry is the file NAME-HASH.cubin: the cubin (or PTX), so that cuobjdump reads it as it is, and then a
 * trailer of two lines, the key and a checksum of the cubin. Entries appear by renaming and so need no lock.
 * They are not synced: one that a power cut damages fails its checksum and is built again. */
#include "cuda/disk_cache.h"

#include "core/files.h"
#include "core/hash.h"
#include "cuda/cache_limit.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define TRAILER "\n%s\n%016" PRIx64 "\n"

static const wk_user_place place = {"WARPKNIT_CACHE", "XDG_CACHE_HOME", ".cache", "warpknit"};

/* What is loaded from here runs on the user's data, so only the user and root may have written it. */
static bool is_trusted(const struct stat *file)
{
    return (file->st_uid == geteuid() || file->st_uid == 0) && !(file->st_mode & (S_IWGRP | S_IWOTH));
}

/* The check is made on what was opened, so that nothing can be swapped in after it. */
static int open_trusted(int folder, const char *name, mode_t type)
{
    struct stat status;
    const int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 || (fstat(file, &status) == 0 && (status.st_mode & S_IFMT) == type && is_trusted(&status)))
        return file;
    close(file);
    return -1;
}

const char *wk_disk_cache_folder(void)
{
    const char *path = wk_user_path(&place);
    struct stat status;
    const bool exists = path && stat(path, &status) == 0;
    return exists && !(S_ISDIR(status.st_mode) && is_trusted(&status)) ? NULL : path;
}

static int open_folder(bool create)
{
    const char *path = wk_user_path(&place);
    if (!path)
        return -1;
    if (create && wk_make_parent_folders(path))
        (void)mkdir(path, 0700);
    return open_trusted(AT_FDCWD, path, S_IFDIR);
}

static const char *entry_name(const char *name, const char *key, char entry[NAME_MAX])
{
    (void)snprintf(entry, NAME_MAX, "%s-%016" PRIx64 ".cubin", name, wk_hash(0, key, strlen(key)));
    return entry;
}

/* Cuts the trailer off an entry, if it is the right one. */
static bool unwrap(const char *key, wk_text *entry)
{
    const size_t trailer_bytes = (size_t)snprintf(NULL, 0, TRAILER, key, UINT64_C(0));
    if (entry->length <= trailer_bytes)
        return false;
    entry->length -= trailer_bytes;

    wk_text expected = {0};
    wk_text_print(&expected, TRAILER, key, wk_hash(0, entry->bytes, entry->length));
    const bool intact =
        !expected.out_of_memory && memcmp(entry->bytes + entry->length, expected.bytes, trailer_bytes) == 0;
    wk_text_free(&expected);
    entry->bytes[entry->length] = '\0';
    return intact;
}

bool wk_disk_cache_read(const char *name, const char *key, wk_text *cubin)
{
    const int folder = open_folder(false);
    if (folder < 0)
        return false;
    char entry[NAME_MAX];
    const int file = open_trusted(folder, entry_name(name, key, entry), S_IFREG);
    close(folder);
    if (file < 0)
        return false;

    const bool found = wk_read_file(file, cubin) && unwrap(key, cubin);
    close(file);
    if (!found)
        wk_text_free(cubin);
    return found;
}

void wk_disk_cache_write(const char *name, const char *key, const wk_text *cubin)
{
    int64_t limit = 0;
    const int folder =
        wk_cache_limit(&limit) == WK_OK && (int64_t)cubin->length < limit ? open_folder(true) : -1;
    if (folder < 0)
        return;
    wk_text contents = {0};
    wk_text_add(&contents, cubin->bytes, cubin->length);
    wk_text_print(&contents, TRAILER, key, wk_hash(0, cubin->bytes, cubin->length));
    char entry[NAME_MAX];
    (void)wk_replace_file(folder, entry_name(name, key, entry), &contents, 0600, false);
    wk_cache_keep_within(folder, limit, (int64_t)contents.length, wk_hash(0, key, strlen(key)));
    wk_text_free(&contents);
    close(folder);
}
