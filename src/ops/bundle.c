/* The entry points for bundles: from paths and memory to their contents, and back. */
#include "plan/bundle.h"

#include "core/files.h"
#include "core/status.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A bundle is never a device or a pipe: renaming would replace one, and reading one may not end. */
static wk_status check_arguments(const wk_device *device, const char *path)
{
    struct stat file;
    WK_TRY(wk_check_given("device", device));
    WK_TRY(wk_check_given("path", path));
    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode))
        return wk_fail(WK_ERR_INVALID, "%s is not a regular file, as a bundle must be", path);
    return WK_OK;
}

wk_status wk_bundle_export(wk_device *device, const char *path)
{
    WK_TRY(check_arguments(device, path));
    char resolved[PATH_MAX];
    const char *target = realpath(path, resolved) ? resolved : path; /* a symbolic link stays one */
    wk_text contents = {0};
    wk_status status = wk_bundle_write(device, &contents);
    if (status == WK_OK && !wk_replace_file(AT_FDCWD, target, &contents, 0644, true))
        status = wk_fail(WK_ERR_DEVICE, "the bundle %s cannot be written: %s", path, strerror(errno));
    wk_text_free(&contents);
    return status;
}

wk_status wk_bundle_load(wk_device *device, const char *path)
{
    WK_TRY(check_arguments(device, path));
    wk_text contents = {0};
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const int error = file >= 0 && wk_read_file(file, &contents) ? 0 : errno;
    if (file >= 0)
        close(file);
    if (!error)
        return wk_bundle_read(device, path, contents);
    wk_text_free(&contents);
    return wk_fail(error == ENOMEM ? WK_ERR_OUT_OF_MEMORY : WK_ERR_INVALID,
                   "the bundle %s cannot be read: %s", path, strerror(error));
}

wk_status wk_bundle_load_memory(wk_device *device, const void *data, int64_t bytes)
{
    WK_TRY(wk_check_given("device", device));
    WK_TRY(wk_check_given("data", data));
    if (bytes < 0)
        return wk_fail(WK_ERR_INVALID, "bytes is %" PRId64 "; it must not be negative", bytes);
    wk_text contents = {0};
    wk_text_add(&contents, data, (size_t)bytes);
    return wk_bundle_read(device, "the data", contents);
}
