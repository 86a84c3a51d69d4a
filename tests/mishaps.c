/* Preloaded into a program, so that things go wrong at a known point, for root too.
 *
 *     MISHAP_FILES     the start of the paths that it concerns
 *     MISHAP_KILL_AT   the process is killed halfway through its nth write to one of them
 *     MISHAP_SIGNAL    by the signal of this number, in place of SIGKILL
 *     MISHAP_ORPHAN    it first forks a child, which prints its number and lives on for a minute
 *     MISHAP_ROOM      the disk is full after this many bytes
 *     MISHAP_DRIVER    the only place that has a CUDA driver, which is really $MISHAP_REAL_DRIVER */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static bool is_concerned(int file)
{
    const char *start = getenv("MISHAP_FILES");
    char descriptor[64], target[PATH_MAX] = "";
    (void)snprintf(descriptor, sizeof descriptor, "/proc/self/fd/%d", file);
    return start && readlink(descriptor, target, sizeof target - 1) > 0 &&
           strncmp(target, start, strlen(start)) == 0;
}

static size_t setting(const char *name, size_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoul(text, NULL, 10) : otherwise;
}

static void leave_orphan(void)
{
    if (fork() != 0)
        return;
    dprintf(STDOUT_FILENO, "orphan %d\n", getpid());
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    sleep(60);
    _exit(0);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
ssize_t write(int file, const void *bytes, size_t count)
{
    static atomic_size_t writes, written;
    if (!is_concerned(file))
        return REAL(write)(file, bytes, count);
    if (++writes == setting("MISHAP_KILL_AT", 0)) {
        REAL(write)(file, bytes, count / 2);
        if (getenv("MISHAP_ORPHAN"))
            leave_orphan();
        (void)raise((int)setting("MISHAP_SIGNAL", SIGKILL));
    }
    const size_t room = setting("MISHAP_ROOM", SSIZE_MAX) - written;
    if (room == 0) {
        errno = ENOSPC;
        return -1;
    }
    count = count < room ? count : room;
    written += count;
    return REAL(write)(file, bytes, count);
}

static const char *redirected(const char *path)
{
    const char *place = getenv("MISHAP_DRIVER");
    if (!place || !path || !strstr(path, "libcuda.so"))
        return path;
    return strcmp(path, place) == 0 ? getenv("MISHAP_REAL_DRIVER") : "/absent/libcuda.so.1";
}

int access(const char *path, int mode)
{
    return REAL(access)(redirected(path), mode);
}

void *dlopen(const char *path, int flags)
{
    return REAL(dlopen)(redirected(path), flags);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
