#include "cuda/launcher/source.h"

#include "core/hash.h"
#include "core/status.h"
#include "cuda/disk_cache.h"
#include "cuda/launcher/c_headers.h"
#include "cuda/launcher/includes.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CACHE_NAME "user"

typedef struct {
    wk_nvrtc_job job;
    wk_include_folders folders;
    wk_text options;       /* a list of strings */
    const char **pointers; /* what the job's arrays lie in */
    bool options_name_headers;
} compilation;

#define add_option(c, format, ...) wk_text_print(&(c)->options, format "%c", __VA_ARGS__, '\0')

static wk_status find_folders(const wk_module_desc *desc, wk_include_folders *folders)
{
    char own[PATH_MAX];
    const char *slash = strrchr(desc->path, '/');
    (void)snprintf(own, sizeof own, "%.*s.", slash ? (int)(slash + 1 - desc->path) : 0, desc->path);
    if (slash || !desc->code) /* a string's bare name says nothing of a folder */
        wk_add_folder(&folders->users, own);
    for (int i = 0; i < wk_count_strings(desc->include_folders); i++)
        if (!wk_add_folder(&folders->users, desc->include_folders[i]))
            return wk_fail(WK_ERR_INVALID, "the include folder \"%s\" cannot be used: %s",
                           desc->include_folders[i], strerror(errno));
    wk_add_cuda_folders(&folders->cudas);
    return WK_OK;
}

static bool is_option(const char *option, const char *short_form, const char *long_form)
{
    return strncmp(option, short_form, strlen(short_form)) == 0 || strstr(option, long_form);
}

static wk_status choose_options(const wk_module_desc *desc, int capability, compilation *c)
{
    int target = 0;
    bool names_target = false;
    WK_TRY(wk_nvrtc_choose_target(capability, &target));
    for (int i = 0; i < wk_count_strings(desc->options); i++) {
        names_target |= is_option(desc->options[i], "-arch", "--gpu-architecture");
        c->options_name_headers |= is_option(desc->options[i], "-I", "-include");
        add_option(c, "%s", desc->options[i]);
    }
    if (!names_target && target != capability)
        add_option(c, "-arch=compute_%d", target);
    else if (!names_target)
        add_option(c, "-arch=sm_%d%s", target, target >= 90 ? "a" : "");
    add_option(c, "%s", "-w"); /* the log is read only after an error, which warnings would bury */
    add_option(c, "%s", "-default-device"); /* or declarations of host functions, as in cuda.h, are errors */
    if (wk_nvrtc.version >= 12090)
        add_option(c, "%s", "--no-cache");
    for (int i = 0; i < wk_count_strings(desc->defines); i++)
        add_option(c, "-D%s", desc->defines[i]);
    WK_EACH_STRING (folder, &c->folders.users)
        add_option(c, "-I%s", folder);
    WK_EACH_STRING (folder, &c->folders.cudas)
        add_option(c, "-I%s", folder);
    return WK_OK;
}

/* One in memory comes before any file, so it must give way to the user's own. */
static bool needs_stand_in(const wk_module_desc *desc, const wk_include_folders *folders, const char *name)
{
    char path[PATH_MAX];
    for (int i = 0; i < wk_count_strings(desc->headers); i += 2)
        if (strcmp(desc->headers[i], name) == 0)
            return false;
    WK_EACH_STRING (folder, &folders->users)
        if (snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0)
            return false;
    return true;
}

static wk_status make_arrays(const wk_module_desc *desc, compilation *c)
{
    wk_nvrtc_job *job = &c->job;
    const size_t strings = (size_t)wk_count_strings(desc->headers), room = strings / 2 + WK_C_HEADER_COUNT;
    if (strings % 2 != 0)
        return wk_fail(WK_ERR_INVALID,
                       "desc->headers ends with the name \"%.100s\"; each name needs its text",
                       desc->headers[strings - 1]);
    WK_EACH_STRING (option, &c->options)
        job->option_count++;
    c->pointers = (const char **)calloc(2 * room + (size_t)job->option_count, sizeof *c->pointers);
    if (!c->pointers || c->options.out_of_memory || c->folders.users.out_of_memory ||
        c->folders.cudas.out_of_memory)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "out of host memory while compiling %s", desc->path);

    const char **names = c->pointers, **texts = names + room, **options = texts + room;
    job->header_names = names;
    job->header_texts = texts;
    job->options = options;
    for (size_t i = 0; i < room; i++) {
        const bool is_users = i < strings / 2;
        const char *const *header = is_users ? &desc->headers[2 * i] : wk_c_headers[i - strings / 2];
        if (is_users || needs_stand_in(desc, &c->folders, header[0])) {
            names[job->header_count] = header[0];
            texts[job->header_count++] = header[1];
        }
    }
    WK_EACH_STRING (option, &c->options)
        *options++ = option;
    return WK_OK;
}

typedef struct {
    char text[128]; /* empty if what the image depends on is not known */
} cache_key;

static cache_key key_of(const compilation *c)
{
    cache_key key = {""};
    uint64_t files = 0, command = wk_hash(0, c->options.bytes, c->options.length);
    command = wk_hash(command, c->job.file, strlen(c->job.file));
    for (int i = 0; i < c->job.instance_count; i++)
        command = wk_hash(command, c->job.instances[i], strlen(c->job.instances[i]));
    if (!c->options_name_headers && wk_hash_includes(&c->job, &c->folders, &files))
        (void)snprintf(key.text, sizeof key.text,
                       "nvrtc=%d/%" PRId64 " command=%016" PRIx64 " files=%016" PRIx64, wk_nvrtc.version,
                       wk_nvrtc.file_bytes, command, files);
    return key;
}

static const char *advice_for(const char *log, const compilation *c)
{
    if (strstr(log, "open source file") && c->folders.cudas.length == 0)
        return "; CUDA's own headers, such as cuda_fp16.h and mma.h, were not found, so if it needs them "
               "install "
               "the CUDA toolkit and set CUDA_HOME, or run `pip install nvidia-cuda-runtime nvidia-cuda-crt "
               "nvidia-cuda-cccl` beside NVRTC's wheel";
    if (strstr(log, "open source file"))
        return "; a header of yours needs its include folder, one of CUDA's needs a whole toolkit in "
               "CUDA_HOME, "
               "and in place of the host's, such as <limits>, there are <cuda/std/limits> and its like";
    return "";
}

static wk_status build(const compilation *c, wk_text *image)
{
    const cache_key key = key_of(c);
    if (key.text[0] && wk_disk_cache_read(CACHE_NAME, key.text, image))
        return WK_OK;
    const wk_status status = wk_nvrtc_compile(&c->job, image);
    if (status == WK_ERR_COMPILE)
        wk_set_error("NVRTC did not compile %s%s:\n%s", c->job.file, advice_for(wk_last_error(), c),
                     wk_last_error());
    /* A header may have been saved while the compiler ran. */
    if (status == WK_OK && key.text[0] && strcmp(key.text, key_of(c).text) == 0)
        wk_disk_cache_write(CACHE_NAME, key.text, image);
    return status;
}

static wk_status prepare_and_build(const wk_module_desc *desc, int capability, compilation *c, wk_text *image)
{
    WK_TRY(wk_nvrtc_load());
    WK_TRY(find_folders(desc, &c->folders));
    WK_TRY(choose_options(desc, capability, c));
    WK_TRY(make_arrays(desc, c));
    return build(c, image);
}

wk_status wk_compile_source(const wk_module_desc *desc, const char *source, int capability, wk_text *image)
{
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    if (strncmp(source, byte_order_mark, strlen(byte_order_mark)) == 0)
        source += strlen(byte_order_mark);
    compilation c = {.job = {.file = desc->path,
                             .source = source,
                             .instances = desc->instances,
                             .instance_count = wk_count_strings(desc->instances)}};
    const wk_status status = prepare_and_build(desc, capability, &c, image);
    free((void *)c.pointers);
    wk_text_free(&c.options);
    wk_text_free(&c.folders.users);
    wk_text_free(&c.folders.cudas);
    return status;
}
