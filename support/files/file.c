#include "files/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

void file_set_error(file_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
}

static bool cannot(const char *verb, int cause, file_error *error)
{
    return file_fail(error, "cannot be %s: %s", verb, strerror(cause));
}

/* ---- Reading --------------------------------------------------------------------------------------- */

static bool map_file(int descriptor, size_t size, file_contents *contents)
{
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return false;
    *contents = (file_contents){.bytes = bytes, .size = size, .mapped = true};
    return true;
}

static bool read_to_end(int descriptor, file_contents *contents, file_error *error)
{
    size_t capacity = 0;
    for (;;) {
        if (contents->size == capacity) {
            capacity = capacity ? 2 * capacity : 65536;
            uint8_t *larger = realloc(contents->bytes, capacity);
            if (!larger)
                return cannot("read", ENOMEM, error);
            contents->bytes = larger;
        }
        const ssize_t got = read(descriptor, contents->bytes + contents->size, capacity - contents->size);
        if (got == 0)
            return true;
        if (got > 0)
            contents->size += (size_t)got;
        else if (errno != EINTR)
            return cannot("read", errno, error);
    }
}

bool file_read(const char *path, file_contents *contents, file_error *error)
{
    *contents = (file_contents){0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return cannot("read", errno, error);

    struct stat status;
    const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    const bool done = (regular && map_file(descriptor, (size_t)status.st_size, contents)) ||
                      read_to_end(descriptor, contents, error);
    close(descriptor);
    if (!done)
        file_release(contents);
    return done;
}

void file_release(file_contents *contents)
{
    if (contents->mapped)
        munmap(contents->bytes, contents->size);
    else
        free(contents->bytes);
    *contents = (file_contents){0};
}

/* ---- Writing --------------------------------------------------------------------------------------- */

static bool is_pipe_or_device(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

/* Creates a file in the draft's folder, since a rename cannot cross file systems. */
static bool create_temporary(file_draft *draft, file_error *error)
{
    const char *slash = strrchr(draft->path, '/');
    const int folder = slash ? (int)(slash + 1 - draft->path) : 0;
    for (int attempt = 0;; attempt++) {
        char *name = NULL;
        if (asprintf(&name, "%.*s.warpknit-%d-%d.tmp", folder, draft->path, (int)getpid(), attempt) < 0)
            return cannot("written", ENOMEM, error);
        draft->stream = fopen(name, "wbxe");
        if (draft->stream) {
            draft->temporary = name;
            return true;
        }
        const int cause = errno;
        free(name);
        if (cause != EEXIST)
            return cannot("written", cause, error);
    }
}

bool file_draft_open(file_draft *draft, const char *path, file_error *error)
{
    *draft = (file_draft){0};
    if (is_pipe_or_device(path)) {
        draft->stream = fopen(path, "wbe");
        return draft->stream || cannot("written", errno, error);
    }

    struct stat old;
    const bool replaces = stat(path, &old) == 0;
    if (!replaces && errno != ENOENT)
        return cannot("written", errno, error);
    if (replaces && S_ISDIR(old.st_mode))
        return cannot("written", EISDIR, error);
    if (replaces && access(path, W_OK) != 0)
        return cannot("written", errno, error);

    draft->path = replaces ? realpath(path, NULL) : strdup(path);
    if (!draft->path)
        return cannot("written", errno, error);
    if (!create_temporary(draft, error))
        return false;
    if (replaces)
        fchmod(fileno(draft->stream), old.st_mode & 0777); /* some file systems have no modes */
    return true;
}

bool file_check_writable(const char *path, file_error *error)
{
    if (is_pipe_or_device(path)) /* opening and closing a pipe would end its reader */
        return access(path, W_OK) == 0 || cannot("written", errno, error);
    file_draft draft;
    const bool writable = file_draft_open(&draft, path, error);
    file_draft_discard(&draft);
    return writable;
}

/* The path without links, of a file that need not exist. NULL if its folder does not. */
static char *place_of(const char *path)
{
    char *place = realpath(path, NULL), folder[PATH_MAX], resolved[PATH_MAX];
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    if (place || !realpath(folder, resolved))
        return place;
    return asprintf(&place, "%s/%s", resolved, name) < 0 ? NULL : place;
}

bool file_same_place(const char *a, const char *b)
{
    char *first = place_of(a), *second = place_of(b);
    const bool same = first && second && strcmp(first, second) == 0 && !is_pipe_or_device(a);
    free(first);
    free(second);
    return same;
}

bool file_draft_close(file_draft *draft, file_error *error)
{
    FILE *stream = draft->stream;
    draft->stream = NULL;
    const bool flushed =
        !ferror(stream) && fflush(stream) == 0 && (!draft->temporary || fsync(fileno(stream)) == 0);
    const int cause = errno;
    const bool closed = fclose(stream) == 0;
    return (flushed && closed) || cannot("written", flushed ? errno : cause, error);
}

bool file_draft_commit(file_draft *draft, file_error *error)
{
    if (draft->temporary && rename(draft->temporary, draft->path) != 0)
        return cannot("written", errno, error);
    free(draft->temporary);
    draft->temporary = NULL;
    return true;
}

void file_draft_discard(file_draft *draft)
{
    if (draft->stream)
        fclose(draft->stream);
    if (draft->temporary)
        unlink(draft->temporary);
    free(draft->temporary);
    free(draft->path);
    *draft = (file_draft){0};
}
