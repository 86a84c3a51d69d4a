/* --output and --save-workspace. No file replaces an older one until all of them are on disk. */
#include "job.h"

#include "interrupts.h"

enum { MAX_FILES = JOB_MAX_OPERANDS + JOB_MAX_RESULTS };

typedef struct {
    const operand *source;
    const char *path;
    char made_path[JOB_TEXT_BYTES];
    file_draft draft;
} saved_file;

static int list_files(const job *j, bool result_is_wrong, saved_file *files)
{
    int count = 0;
    for (int i = 0; j->workspace_prefix && i < JOB_MAX_OPERANDS; i++) {
        const operand *o = job_operand(j, i);
        if (!o->role)
            continue;
        saved_file *file = &files[count++];
        *file = (saved_file){.source = o, .path = file->made_path};
        append(file->made_path, sizeof file->made_path, "%s_%s.npy", j->workspace_prefix, o->role);
    }
    for (const operand *o = j->results; o < j->results + JOB_MAX_RESULTS; o++)
        if (o->path && !result_is_wrong)
            files[count++] = (saved_file){.source = o, .path = o->path};
    return count;
}

static bool write_draft(saved_file *file, file_layout layout, file_error *error)
{
    show_progress("saving");
    if (!file_draft_open(&file->draft, file->path, error))
        return false;
    tensor_file_write(file->draft.stream, &file->source->tensor, file->source->host, layout);
    return file_draft_close(&file->draft, error);
}

static exit_status write_files(saved_file *files, int count, file_layout layout)
{
    file_error error;
    for (int i = 0; i < count; i++) {
        const bool written = write_draft(&files[i], layout, &error);
        TRY(unless_interrupted());
        if (!written)
            return fail(EXIT_RUN_FAILED, "%s %s", files[i].path, error.text);
    }
    for (int i = 0; i < count; i++) {
        if (!file_draft_commit(&files[i].draft, &error))
            return fail(EXIT_RUN_FAILED, "%s %s", files[i].path, error.text);
        say("saved", "%s", files[i].path);
    }
    return EXIT_OK;
}

exit_status job_save(const job *j, bool result_is_wrong)
{
    saved_file files[MAX_FILES];
    const int count = list_files(j, result_is_wrong, files);
    interrupts_hold();
    const exit_status status = write_files(files, count, j->layout);
    for (int i = 0; i < count; i++)
        file_draft_discard(&files[i].draft);
    interrupts_release();
    return status;
}
