#include "nvrtc/host_compiler.h"

#include "core/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define IMAGE_FILE "image.so"
#define LOG_FILE "log.txt"

/* CMake defines the macros. The heavy work is the engine's, so a quick build counts for more than fast code.
 * The driver stand-in binds the image's calls by itself, for which they must be lazy and writable. */
static const char *const command[] = {
    SIM_COMPILER,
    SIM_COMPILER_FLAGS "-O1",
    "-pipe",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fsanitize=thread",
    "-fPIC",
    "-shared",
    "-nostdlib",
    "-Wl,-z,lazy,-z,norelro",
    "-I.",
    "-I",
    SIM_FOLDER,
    "-o",
    IMAGE_FILE,
};
enum { COMMAND_WORDS = sizeof command / sizeof command[0], LANGUAGE_WORDS = 7 };

static const char *const languages[2][LANGUAGE_WORDS] = {
    {"-xc", "-std=gnu17", "-Werror=implicit-function-declaration", "-Werror=incompatible-pointer-types",
     "-Werror=int-conversion"},
    {"-xc++", "-std=gnu++17", "-fno-exceptions", "-w", "-Wl,-Bsymbolic", "-fvisibility=hidden",
     "--include=nvrtc/user_prelude.cuh"},
};

static bool read_file(int folder, const char *name, sim_text *text)
{
    const int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat status;
    text->length = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    text->bytes = calloc(text->length + 1, 1);
    const bool whole = text->bytes && read(file, text->bytes, text->length) == (ssize_t)text->length;
    close(file);
    return whole;
}

static bool write_file(int folder, const sim_file *source)
{
    char parent[PATH_MAX];
    for (const char *slash = strchr(source->name, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - source->name), source->name);
        mkdirat(folder, parent, 0700);
    }
    const int file = openat(folder, source->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    const size_t length = strlen(source->text);
    const bool whole = write(file, source->text, length) == (ssize_t)length;
    close(file);
    return whole;
}

static bool complain(sim_text *log, const char *deed, const char *name, int cause)
{
    const int length = asprintf(&log->bytes, "the simulator cannot %s %s: %s", deed, name, strerror(cause));
    *log = length < 0 ? (sim_text){0} : (sim_text){log->bytes, (size_t)length};
    return false;
}

/* GCC starts with a line for each -fdisable- flag. */
static void drop_notes_on_passes(sim_text *log)
{
    static const char note[] = ": note: disable pass";
    const char *rest = log->bytes;
    if (!rest)
        return;
    while (strncmp(rest + strcspn(rest, ":\n"), note, strlen(note)) == 0 && strchr(rest, '\n'))
        rest = strchr(rest, '\n') + 1;
    log->length -= (size_t)(rest - log->bytes);
    memmove(log->bytes, rest, log->length + 1);
}

static bool run_compiler(int folder, const char *source, bool is_users, const char *const *defines,
                         sim_text *log)
{
    int count = 0, used = COMMAND_WORDS;
    while (defines[count])
        count++;
    const char *words[COMMAND_WORDS + LANGUAGE_WORDS + 1 + count + 1];
    memcpy((void *)words, (const void *)command, sizeof command);
    for (int i = 0; i < LANGUAGE_WORDS && languages[is_users][i]; i++)
        words[used++] = languages[is_users][i];
    words[used++] = source;
    memcpy((void *)&words[used], (const void *)defines, (size_t)(count + 1) * sizeof *defines);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addfchdir_np(&actions, folder);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, LOG_FILE, O_WRONLY | O_CREAT, 0600);
    pid_t child;
    const int error = posix_spawn(&child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return complain(log, "run", words[0], error);

    int status;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return complain(log, "wait for", words[0], errno);
    read_file(folder, LOG_FILE, log);
    drop_notes_on_passes(log);
    return status == 0;
}

static bool compile_in(int folder, const sim_file *files, int count, bool is_users,
                       const char *const *defines, sim_text *image, sim_text *log)
{
    /* With the real arch/ left out, the compiler finds the twins in SIM_FOLDER. */
    for (int i = 0; i < count; i++)
        if (strncmp(files[i].name, "arch/", strlen("arch/")) != 0 && !write_file(folder, &files[i]))
            return complain(log, "write", files[i].name, errno);
    return run_compiler(folder, files[0].name, is_users, defines, log) &&
           read_file(folder, IMAGE_FILE, image);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

bool sim_compile(const sim_file *files, int count, bool is_users, const char *const *defines, sim_text *image,
                 sim_text *log)
{
    const char *parent = getenv("TMPDIR");
    char path[PATH_MAX];
    if (!parent || !*parent) /* every build writes and removes all the headers, which is quicker in memory */
        parent = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    snprintf(path, sizeof path, "%s/warpknit-sim-XXXXXX", parent);
    if (!mkdtemp(path))
        return complain(log, "make", path, errno);
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const bool built = folder >= 0 ? compile_in(folder, files, count, is_users, defines, image, log)
                                   : complain(log, "open", path, errno);
    if (folder >= 0)
        close(folder);
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return built;
}

uint64_t sim_compiler_hash(void)
{
    uint64_t hash = wk_hash(0, __VERSION__, sizeof __VERSION__);
    for (int i = 0; i < COMMAND_WORDS; i++)
        hash = wk_hash(hash, command[i], strlen(command[i]) + 1);

    glob_t twins = {0};
    glob(SIM_FOLDER "/arch/*", 0, NULL, &twins);
    glob(SIM_FOLDER "/nvrtc/user_*", GLOB_APPEND, NULL, &twins);
    for (size_t i = 0; i < twins.gl_pathc; i++) {
        sim_text twin = {0};
        if (read_file(AT_FDCWD, twins.gl_pathv[i], &twin))
            hash = wk_hash(hash, twin.bytes, twin.length + 1);
        free(twin.bytes);
    }
    globfree(&twins);
    return hash;
}
