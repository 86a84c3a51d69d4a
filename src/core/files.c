#include "core/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

const char *wk_environment(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* One lasting copy of each distinct path. */
static const char *lasting(const char *path)
{
    static struct copy {
        struct copy *next;
        char path[];
    } * _Atomic copies;

    for (const struct copy *copy = copies; copy; copy = copy->next)
        if (strcmp(copy->path, path) == 0)
            return copy->path;

    const size_t bytes = strlen(path) + 1;
    struct copy *added = malloc(sizeof *added + bytes);
    if (!added)
        return NULL;
    memcpy(added->path, path, bytes);
    added->next = copies;
    while (!atomic_compare_exchange_weak(&copies, &added->next, added))
        continue;
    return added->path;
}

const char *wk_user_path(const wk_user_place *place)
{
    const char *given = wk_environment(place->variable);
    if (given)
        return lasting(given);

    /* The XDG specification says to ignore a relative path. */
    const char *base = wk_environment(place->xdg_variable), *home = wk_environment("HOME");
    char path[PATH_MAX];
    int length = -1;
    if (base && base[0] == '/')
        length = snprintf(path, sizeof path, "%s/%s", base, place->under_base);
    else if (home && home[0] == '/')
        length = snprintf(path, sizeof path, "%s/%s/%s", home, place->under_home, place->under_base);
    return length > 0 && length < PATH_MAX ? lasting(path) : NULL;
}

bool wk_make_parent_folders(const char *path)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s", path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(folder, F_OK) != 0 && mkdir(folder, 0700) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

bool wk_read_file(int file, wk_text *contents)
{
    char piece[16384];
    for (;;) {
        const ssize_t count = read(file, piece, sizeof piece);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return false;
        wk_text_add(contents, piece, (size_t)count);
        if (contents->out_of_memory) {
            errno = ENOMEM;
            return false;
        }
        if (count == 0)
            return true;
    }
}

static bool write_all(int file, const wk_text *contents)
{
    for (size_t done = 0; done < contents->length;) {
        const ssize_t count = write(file, contents->bytes + done, contents->length - done);
        if (count < 0 && errno != EINTR)
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

/* A name can be taken even with our process number in it: by a crashed run, or from another container. */
static int create_beside(int folder, const char *name, char temporary[PATH_MAX])
{
    static atomic_uint serial;
    int file;
    do {
        if (snprintf(temporary, PATH_MAX, "%s.warpknit-%d-%u.tmp", name, (int)getpid(), serial++) >=
            PATH_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        file = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } while (file < 0 && errno == EEXIST);
    return file;
}

/* Writing past `ulimit -f` would end the process with a signal. */
static bool exceeds_size_limit(size_t bytes)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur;
}

/* Root may give a file to anyone, and others only to one of their groups. */
static bool keep_owner(int folder, const char *name, int file)
{
    struct stat old;
    return fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
           (fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, (uid_t)-1, old.st_gid) == 0);
}

bool wk_replace_file(int folder, const char *name, const wk_text *contents, mode_t mode, bool is_user_data)
{
    if (contents->out_of_memory || exceeds_size_limit(contents->length)) {
        errno = contents->out_of_memory ? ENOMEM : EFBIG;
        return false;
    }
    char temporary[PATH_MAX];
    const int file = create_beside(folder, name, temporary);
    if (file < 0)
        return false;

    if (is_user_data)
        (void)keep_owner(folder, name, file);
    (void)fchmod(file, mode); /* some file systems have no modes */
    const bool written = write_all(file, contents) && (!is_user_data || fsync(file) == 0);
    if (close(file) == 0 && written && renameat(folder, temporary, folder, name) == 0)
        return true;

    const int reason = errno;
    unlinkat(folder, temporary, 0);
    errno = reason;
    return false;
}

DIR *wk_list_folder(int folder, const char *name)
{
    const int opened = openat(folder, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = opened < 0 ? NULL : fdopendir(opened);
    if (!listing && opened >= 0)
        close(opened);
    return listing;
}

void wk_remove_drafts(const char *path)
{
    char folder[PATH_MAX];
    const char *name = strrchr(path, '/') + 1;
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(name - path), path);
    DIR *listing = wk_list_folder(AT_FDCWD, folder);
    if (!listing)
        return;
    for (const struct dirent *found; (found = readdir(listing));)
        if (strncmp(found->d_name, name, strlen(name)) == 0 &&
            fnmatch(WK_DRAFT_PATTERN, found->d_name + strlen(name), 0) == 0)
            (void)unlinkat(dirfd(listing), found->d_name, 0);
    closedir(listing);
}
