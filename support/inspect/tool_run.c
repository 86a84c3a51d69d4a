#include "inspect/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

bool scratch_open(scratch_file *file, trouble *t)
{
    /* On disk where that is possible, since a long profile's log can be large. */
    const char *folder = getenv("TMPDIR");
    file->descriptor = open(folder && *folder ? folder : "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (file->descriptor < 0)
        file->descriptor = memfd_create("warpknit", MFD_CLOEXEC);
    if (file->descriptor < 0)
        return give_up(t, TROUBLE_FAILURE, "a temporary file cannot be made: %s", strerror(errno));
    snprintf(file->path, sizeof file->path, "/proc/%d/fd/%d", (int)getpid(), file->descriptor);
    return true;
}

void scratch_close(scratch_file *file)
{
    close(file->descriptor);
}

/* Two lists as one that ends with NULL. The caller frees it, but not its strings. */
static char **join(const char *const *first, size_t first_count, char *const *second, size_t second_count)
{
    char **both = (char **)calloc(first_count + second_count + 1, sizeof *both);
    for (size_t i = 0; both && i < first_count + second_count; i++)
        both[i] = i < first_count ? (char *)first[i] : second[i - first_count];
    return both;
}

static size_t count_of(const char *const *list)
{
    size_t count = 0;
    while (list[count])
        count++;
    return count;
}

/* Returns an errno value. */
static int spawn(const tool_call *call, int output, int errors, pid_t *child)
{
    char **arguments = join(call->arguments, count_of(call->arguments), call->more, (size_t)call->more_count);
    /* Of two settings with one name, the first counts. */
    char **settings =
        join(&call->setting, call->setting != NULL, environ, count_of((const char *const *)environ));
    posix_spawn_file_actions_t actions;
    int error = arguments && settings ? posix_spawn_file_actions_init(&actions) : ENOMEM;
    if (!error) {
        if (!call->is_attended)
            error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        error = error ? error : posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
        error = error ? error : posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
        error = error ? error : posix_spawn(child, call->arguments[0], &actions, NULL, arguments, settings);
        posix_spawn_file_actions_destroy(&actions);
    }
    free((void *)arguments);
    free((void *)settings);
    return error;
}

static bool refuse_start(const char *path, int error, trouble *t)
{
    if (error == ENOEXEC)
        return give_up(t, TROUBLE_UNAVAILABLE,
                       "%.500s is not built for this machine; install the build for its platform: x86-64, "
                       "Arm server (SBSA) or Jetson (Tegra)",
                       path);
    return give_up(t, TROUBLE_UNAVAILABLE, "%.500s cannot be started: %s", path, strerror(error));
}

static int wait_for(pid_t child)
{
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static bool run_with(const tool_call *call, int errors, int *status, trouble *t)
{
    int ends[2] = {-1, errors};
    if (call->handle && pipe2(ends, O_CLOEXEC) != 0)
        return give_up(t, TROUBLE_FAILURE, "a pipe cannot be made: %s", strerror(errno));
    signal(SIGCHLD, SIG_DFL); /* were it inherited as ignored, the tool's status would be lost */
    pid_t child = 0;
    const int error = spawn(call, ends[1], call->is_attended ? ends[1] : errors, &child);
    const sighandler_t on_interrupt = call->is_attended ? signal(SIGINT, SIG_IGN) : SIG_ERR;
    bool well = !error || refuse_start(call->arguments[0], error, t);
    if (call->handle) {
        close(ends[1]);
        well = well && (call->is_attended ? lines_of_echoed_file : lines_of_file)(ends[0], call->handle,
                                                                                  call->context, t);
        close(ends[0]); /* a tool that is still writing ends with SIGPIPE */
    }
    if (!error)
        *status = wait_for(child);
    if (on_interrupt != SIG_ERR)
        signal(SIGINT, on_interrupt);
    return well;
}

bool tool_run(const tool_call *call, int *status, trouble *t)
{
    if (call->is_attended)
        return run_with(call, STDERR_FILENO, status, t);
    scratch_file errors;
    if (!scratch_open(&errors, t))
        return false;
    const bool well = run_with(call, errors.descriptor, status, t);
    const ssize_t size = pread(errors.descriptor, t->log, sizeof t->log - 1, 0);
    t->log[size > 0 ? size : 0] = '\0';
    scratch_close(&errors);
    return well;
}
