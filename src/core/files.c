#include "core/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
        if (snprintf(temporary, PATH_MAX, "%s.%d-%u.tmp", name, (int)getpid(), serial++) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        file = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } while (file < 0 && errno == EEXIST);
    return file;
}

bool wk_replace_file(int folder, const char *name, const wk_text *contents, mode_t mode, bool durable)
{
    if (contents->out_of_memory) {
        errno = ENOMEM;
        return false;
    }
    char temporary[PATH_MAX];
    const int file = create_beside(folder, name, temporary);
    if (file < 0)
        return false;

    (void)fchmod(file, mode); /* some file systems have no modes */
    const bool written = write_all(file, contents) && (!durable || fsync(file) == 0);
    if (close(file) == 0 && written && renameat(folder, temporary, folder, name) == 0)
        return true;

    const int reason = errno;
    unlinkat(folder, temporary, 0);
    errno = reason;
    return false;
}
