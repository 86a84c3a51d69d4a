/* NVRTC does not say which files it read. So every #include is followed, whatever the conditions around it,
 * into every folder that has a file of that name. That finds too much, which at worst costs a compilation. */
#include "cuda/launcher/includes.h"

#include "core/files.h"
#include "core/hash.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Folders --------------------------------------------------------------------------------------- */

static void add_once(wk_text *list, const char *string)
{
    WK_EACH_STRING (known, list)
        if (strcmp(known, string) == 0)
            return;
    wk_text_add(list, string, strlen(string) + 1);
}

bool wk_add_folder(wk_text *list, const char *folder)
{
    char inside[PATH_MAX], whole[PATH_MAX];
    (void)snprintf(inside, sizeof inside, "%s/.", folder);
    if (!realpath(inside, whole))
        return false;
    add_once(list, whole);
    return true;
}

/* A folder such as /usr/include counts only if it has some of CUDA. */
static void add_if_cudas(wk_text *list, const char *root, const char *relative)
{
    static const char *const marks[] = {"cuda_fp16.h", "crt/mma.h", "nv/target"};
    char path[PATH_MAX];
    for (size_t i = 0; root && i < sizeof marks / sizeof *marks; i++) {
        if (snprintf(path, sizeof path, "%s/%s/%s", root, relative, marks[i]) >= PATH_MAX ||
            access(path, F_OK) != 0)
            continue;
        char *name = path + strlen(path) - strlen(marks[i]);
        *name = '\0';
        wk_add_folder(list, path);
        memcpy(name, "cccl", sizeof "cccl"); /* from CUDA 13 */
        wk_add_folder(list, path);
        return;
    }
}

void wk_add_cuda_folders(wk_text *list)
{
    /* A toolkit, conda or CUDA 13's wheels; Debian's packages; CUDA 12's wheels. */
    static const char *const beside_nvrtc[] = {"../include", "../../include", "../../cuda_runtime/include",
                                               "../../cuda_nvcc/include", "../../cuda_cccl/include"};
    char folder[PATH_MAX];
    const char *slash = strrchr(wk_nvrtc.path, '/');
    (void)snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - wk_nvrtc.path) : 0, wk_nvrtc.path);
    for (size_t i = 0; i < sizeof beside_nvrtc / sizeof *beside_nvrtc; i++)
        add_if_cudas(list, folder, beside_nvrtc[i]);

    const char *toolkit = wk_environment("CUDA_HOME");
    if (!toolkit)
        toolkit = wk_environment("CUDA_PATH");
    add_if_cudas(list, toolkit ? toolkit : "/usr/local/cuda", "include");
}

/* ---- Following includes ---------------------------------------------------------------------------- */

typedef struct {
    const wk_include_folders *folders;
    wk_text files; /* the list of those found so far */
    uint64_t hash;
    bool is_complete;
} survey;

static bool find_file(const char *folder, const char *name, char path[PATH_MAX], struct stat *status)
{
    return snprintf(path, PATH_MAX, "%s/%s", name[0] == '/' ? "" : folder, name) < PATH_MAX &&
           stat(path, status) == 0 && S_ISREG(status->st_mode);
}

/* A link keeps its own name, since what it includes is sought beside the link. */
static void add_users_file(survey *s, const char *folder, const char *name)
{
    char path[PATH_MAX], whole[PATH_MAX + NAME_MAX + 1];
    struct stat status;
    if (!find_file(folder, name, path, &status))
        return;
    char *slash = strrchr(path, '/');
    *slash = '\0';
    if (realpath(path[0] ? path : "/", whole)) {
        (void)snprintf(whole + strlen(whole), NAME_MAX + 2, "/%s", slash + 1);
        s->hash = wk_hash(s->hash, whole, strlen(whole));
        add_once(&s->files, whole);
    } else {
        s->is_complete = false;
    }
}

/* CUDA's headers are thousands, and change only by being installed again, which shows in any one's time. */
static void add_cudas_file(survey *s, const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    if (find_file(folder, name, path, &status))
        s->hash = wk_hash_word(wk_hash_word(s->hash, (uint64_t)status.st_size), (uint64_t)status.st_ctime);
}

/* `operand` follows the word "include". */
static void follow(survey *s, const char *operand, const char *own_folder)
{
    if (strncmp(operand, "_next", strlen("_next")) == 0)
        operand += strlen("_next");
    operand += strspn(operand, " \t(");
    if (*operand != '"' && *operand != '<') {
        s->is_complete &= *operand == ')' || *operand == '\n'; /* as in `#ifdef __has_include` */
        return;
    }
    char name[PATH_MAX];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(operand + 1, "\">\n"), operand + 1);
    add_users_file(s, own_folder, name);
    WK_EACH_STRING (folder, &s->folders->users)
        add_users_file(s, folder, name);
    WK_EACH_STRING (folder, &s->folders->cudas)
        add_cudas_file(s, folder, name);
}

/* It comes after a #, a comment or a continued line, or it is __has_include. */
static bool may_be_directive(const char *text, const char *word)
{
    static const char query[] = "__has_";
    if (word - text >= (ptrdiff_t)strlen(query) && strncmp(word - strlen(query), query, strlen(query)) == 0)
        return true;
    while (word > text && strchr(" \t\r\n", word[-1]))
        word--;
    return word > text &&
           (word[-1] == '#' || word[-1] == '\\' || (word - 1 > text && word[-2] == '*' && word[-1] == '/'));
}

static void add_text(survey *s, const char *text, const char *own_folder)
{
    static const char word[] = "include";
    s->hash = wk_hash(s->hash, text, strlen(text));
    for (const char *at = text; (at = strstr(at, word)); at += strlen(word))
        if (may_be_directive(text, at))
            follow(s, at + strlen(word), own_folder);
}

static void add_contents(survey *s, char *path)
{
    wk_text contents = {0};
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    *strrchr(path, '/') = '\0';
    if (file >= 0 && wk_read_file(file, &contents) && strlen(contents.bytes) == contents.length)
        add_text(s, contents.bytes, path);
    else
        s->is_complete = false;
    if (file >= 0)
        close(file);
    wk_text_free(&contents);
}

bool wk_hash_includes(const wk_nvrtc_job *job, const wk_include_folders *folders, uint64_t *hash)
{
    survey s = {.folders = folders, .is_complete = true};
    add_text(&s, job->source, ".");
    for (int i = 0; i < job->header_count; i++) {
        s.hash = wk_hash(s.hash, job->header_names[i], strlen(job->header_names[i]));
        add_text(&s, job->header_texts[i], ".");
    }
    for (size_t next = 0; next < s.files.length; next += strlen(s.files.bytes + next) + 1) {
        char path[PATH_MAX + NAME_MAX + 1]; /* the list moves as it grows */
        (void)snprintf(path, sizeof path, "%s", s.files.bytes + next);
        add_contents(&s, path);
    }
    *hash = s.hash;
    const bool is_known = s.is_complete && !s.files.out_of_memory;
    wk_text_free(&s.files);
    return is_known;
}
