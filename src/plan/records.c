/* The tuning file is text, laid out as OPENING says. It is only ever replaced whole, so readers need no
 * lock; writers take turns, and each starts from what the one before it left. */
#include "plan/records.h"

#include "core/device.h"
#include "core/files.h"
#include "core/problem.h"
#include "core/problem_text.h"
#include "core/status.h"
#include "plan/record_text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPENING                                                                                  \
    WK_RECORDS_TITLE                                                                             \
    "1\n"                                                                                        \
    "# One a line: device | problem | choice | time. Of two for one problem the later counts.\n" \
    "# Delete a line to have its problem tuned again. Any other line is kept, and ignored.\n"

enum { FORMAT = 1, KEY_BYTES = WK_PROBLEM_TEXT_BYTES + 512 };

static const wk_user_place place = {"WARPKNIT_TUNING_FILE", "XDG_DATA_HOME", ".local/share",
                                    "warpknit/tuning.txt"};

static void write_key(const wk_device *device, const char *problem, char key[KEY_BYTES])
{
    const wk_device_info *info = &device->info;
    (void)snprintf(key, KEY_BYTES,
                   "%.256s, capability %d.%d, %d processors" WK_RECORD_SEPARATOR "%s" WK_RECORD_SEPARATOR,
                   info->model, info->compute_capability / 10, info->compute_capability % 10,
                   info->processors, problem);
}

/* ---- Records in memory ----------------------------------------------------------------------------- */

static struct {
    pthread_mutex_t lock;
    wk_record_table saved, unsaved; /* the file's records, and those that could not be put there */
    struct stat file;               /* as `saved` found it; zero if there was none */
    int writer;                     /* the descriptor of the thread that is saving, or -1 */
} memory = {.lock = PTHREAD_MUTEX_INITIALIZER, .writer = -1};

/* Threads save one at a time. A fork does not wait for this lock, whose holder may wait for other processes.
 */
static pthread_mutex_t saving = PTHREAD_MUTEX_INITIALIZER;

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static void reload_if_changed(const char *path)
{
    struct stat now;
    if (!path || stat(path, &now) != 0 || !S_ISREG(now.st_mode))
        now = (struct stat){0};
    if (same_file(&now, &memory.file) && now.st_size == memory.file.st_size &&
        now.st_ctim.tv_sec == memory.file.st_ctim.tv_sec &&
        now.st_ctim.tv_nsec == memory.file.st_ctim.tv_nsec)
        return;

    wk_text text = {0};
    const int file = path && now.st_size > 0 ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (file < 0 || !wk_read_file(file, &text) || wk_record_text_format(&text) != FORMAT)
        wk_text_free(&text);
    if (file >= 0)
        close(file);
    wk_record_table_fill(&memory.saved, text);
    memory.file = now;
}

static void lock_memory(void)
{
    pthread_mutex_lock(&memory.lock);
}

static void unlock_memory(void)
{
    pthread_mutex_unlock(&memory.lock);
}

/* The child's copy of the descriptor would keep the file locked if the parent died while saving. */
static void start_child(void)
{
    if (memory.writer >= 0)
        close(memory.writer);
    memory.writer = -1;
    pthread_mutex_init(&saving, NULL);
    unlock_memory();
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(lock_memory, unlock_memory, start_child);
}

/* ---- Records on disk ------------------------------------------------------------------------------- */

static wk_status cannot_save(const char *path, const char *reason)
{
    return wk_fail(WK_ERR_DEVICE, "%s: %s", path, reason);
}

static int open_for_saving(const char *path)
{
    lock_memory();
    const int file = memory.writer = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    unlock_memory();
    return file;
}

static void unlock_file(int file)
{
    flock(file, LOCK_UN); /* closing is not enough while a new child still shares the descriptor */
    lock_memory();
    close(file);
    memory.writer = -1;
    unlock_memory();
}

/* Opens the file, empty if it is new, and waits for its lock. Whoever held that has probably put another
 * file in its place, and then we start again. */
static wk_status lock_file(const char *path, int *file, struct stat *locked)
{
    for (;;) {
        if (stat(path, locked) == 0 && !S_ISREG(locked->st_mode))
            return cannot_save(path, "it is not a regular file");
        *file = wk_make_parent_folders(path) ? open_for_saving(path) : -1;
        if (*file < 0)
            return cannot_save(path, strerror(errno));

        struct stat current;
        const int error = flock(*file, LOCK_EX) == 0 && fstat(*file, locked) == 0 ? 0 : errno;
        if (!error && stat(path, &current) == 0 && same_file(locked, &current))
            return WK_OK;
        unlock_file(*file);
        if (error && error != EINTR && error != ESTALE)
            return cannot_save(path, strerror(error));
    }
}

static wk_status replace_records(const char *path, mode_t mode, wk_text *old, const char *key,
                                 const char *line)
{
    if (old->length == 0)
        wk_text_print(old, OPENING);
    if (old->out_of_memory)
        return cannot_save(path, strerror(ENOMEM));
    if (wk_record_text_format(old) > FORMAT)
        return cannot_save(
            path, "it is in the format of a later release; set WARPKNIT_TUNING_FILE to another file");
    if (wk_record_text_format(old) != FORMAT)
        return cannot_save(path, "it does not start with \"" WK_RECORDS_TITLE
                                 "1\"; set WARPKNIT_TUNING_FILE to another file");

    char target[PATH_MAX]; /* so that a symbolic link stays one */
    if (!realpath(path, target))
        return cannot_save(path, strerror(errno));
    wk_remove_drafts(target);
    wk_text updated = {0};
    wk_record_text_rewrite(old, key, line, &updated);
    const bool replaced = wk_replace_file(AT_FDCWD, target, &updated, mode, true);
    const wk_status status = replaced ? WK_OK : cannot_save(path, strerror(errno));
    wk_text_free(&updated);
    return status;
}

static wk_status save(const char *path, const char *key, const char *line)
{
    if (!path)
        return wk_fail(WK_ERR_DEVICE,
                       "there is no place for a tuning file; set WARPKNIT_TUNING_FILE or HOME");
    int file = -1;
    struct stat locked;
    WK_TRY(lock_file(path, &file, &locked));
    wk_text old = {0};
    const wk_status status = wk_read_file(file, &old)
                                 ? replace_records(path, locked.st_mode & 0777, &old, key, line)
                                 : cannot_save(path, strerror(errno));
    wk_text_free(&old);
    unlock_file(file);
    return status;
}

/* ---- The interface --------------------------------------------------------------------------------- */

const char *wk_records_path(void)
{
    return wk_user_path(&place);
}

bool wk_records_find(const wk_device *device, const char *problem, wk_record_source source,
                     char choice[WK_CONFIG_TEXT_BYTES])
{
    if (source == WK_BUNDLED_RECORD) {
        const char *bundled = wk_records_find_bundled(device, problem);
        return bundled && snprintf(choice, WK_CONFIG_TEXT_BYTES, "%s", bundled) > 0;
    }
    char key[KEY_BYTES];
    write_key(device, problem, key);
    const char *path = wk_records_path();
    lock_memory();
    reload_if_changed(path);
    const bool found = wk_record_table_find(&memory.unsaved, key, choice) ||
                       wk_record_table_find(&memory.saved, key, choice);
    unlock_memory();
    return found;
}

wk_status wk_records_keep(wk_device *device, const char *problem, const char *choice, double microseconds)
{
    char key[KEY_BYTES], line[KEY_BYTES + WK_CONFIG_TEXT_BYTES + 64];
    write_key(device, problem, key);
    const long long hundredths = llround(100 * microseconds); /* %f would follow the program's locale */
    (void)snprintf(line, sizeof line, "%s%s" WK_RECORD_SEPARATOR "%lld.%02lld us\n", key, choice,
                   hundredths / 100, hundredths % 100);
    pthread_mutex_lock(&saving);
    const wk_status status = save(wk_records_path(), key, line);
    pthread_mutex_unlock(&saving);
    (void)wk_records_hold(device, problem, choice, WK_OWN_RECORD);

    lock_memory();
    wk_text unsaved = {0};
    wk_record_text_rewrite(&memory.unsaved.text, key, status == WK_OK ? "" : line, &unsaved);
    wk_record_table_fill(&memory.unsaved, unsaved);
    memory.file.st_size = -1; /* a file's clock may be too coarse to show the change */
    unlock_memory();
    return status;
}
