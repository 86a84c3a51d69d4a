#include "report.h"

#include "files/text.h"

#include <inttypes.h>
#include <stdlib.h>

exit_status report_begin(report *r, const common_flags *flags, const char *size_columns)
{
    *r = (report){.flags = flags, .size_columns = size_columns, .rows = stdout};
    if (flags->ref_check.on && !flags->json.on)
        r->rows = open_memstream(&r->held, &r->held_size);
    return r->rows ? EXIT_OK : fail_for_memory();
}

/* In billions a second. */
static double rate(double amount, double milliseconds)
{
    return milliseconds > 0 ? amount / milliseconds / 1e6 : 0;
}

static void add_csv(const report *r, const report_row *row)
{
    const char *tag = r->flags->tag.text;
    const bool compares = r->flags->compare_tensor_cores.on;
    if (r->count == 0)
        fprintf(r->rows, "%sLayer,%s,Runtime,GFLOPs%s%s\n", tag ? "Name," : "", r->size_columns,
                r->shows_bandwidth ? ",GBps" : "", compares ? ",TensorCores,Instruction" : "");
    if (tag) {
        text_write_csv(r->rows, tag);
        fputc(',', r->rows);
    }
    text_write_csv(r->rows, row->name);
    fprintf(r->rows, ",%s,%g,%g", row->sizes, row->milliseconds, rate(row->operations, row->milliseconds));
    if (r->shows_bandwidth)
        fprintf(r->rows, ",%g", rate(row->bytes, row->milliseconds));
    if (compares) {
        fputs(row->plan->tensor_cores ? ",true," : ",false,", r->rows);
        text_write_csv(r->rows, row->plan->instruction);
    }
    fputc('\n', r->rows);
}

static void add_json(const report *r, const report_row *row)
{
    static const char *const verdicts[] = {[CHECK_PASSED] = "passed", [CHECK_FAILED] = "failed"};
    FILE *out = r->rows;
    fputs(r->count == 0 ? "{\"schema\": 1, \"results\": [\n  {" : ",\n  {", out);
    text_write_member(out, "name", row->name);
    text_write_member(out, "tag", r->flags->tag.text);
    text_write_member(out, "problem", row->problem);
    text_write_member(out, "device", row->device->name);
    text_write_member(out, "model", row->device->model);
    text_write_member(out, "family", row->plan->family);
    text_write_member(out, "choice", row->plan->choice);
    text_write_member(out, "origin", row->plan->origin);
    text_write_member(out, "instruction", row->plan->instruction);
    text_write_member(out, "check", verdicts[row->check]);
    fprintf(out, "\"tensor_cores\": %s, \"workspace_bytes\": %" PRId64 ", ",
            row->plan->tensor_cores ? "true" : "false", row->plan->workspace_bytes);
    fprintf(out, "\"runtime_ms\": %g, \"gflops\": %g, \"gbytes_per_s\": %g}", row->milliseconds,
            rate(row->operations, row->milliseconds), rate(row->bytes, row->milliseconds));
}

void report_add(report *r, const report_row *row)
{
    show_progress(NULL);
    (r->flags->json.on ? add_json : add_csv)(r, row);
    if (!r->flags->json.on)
        fflush(r->rows); /* a long table can be watched through a pipe */
    r->count++;
    r->failed |= row->check == CHECK_FAILED;
}

exit_status report_end(report *r)
{
    if (r->rows == stdout) {
        if (r->count > 0 && r->flags->json.on)
            fputs("\n]}\n", stdout);
        return EXIT_OK;
    }
    const bool intact = !ferror(r->rows);
    const bool whole = fclose(r->rows) == 0 && intact;
    if (whole && r->count > 0)
        printf("%s\n%s", r->failed ? "Failed." : "Passed.", r->held);
    free(r->held);
    return whole ? EXIT_OK : fail_for_memory();
}
