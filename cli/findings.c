#include "findings.h"

#include "files/text.h"

#include <inttypes.h>
#include <math.h>

enum { EXPECT_NONE, EXPECT_SOME, EXPECT_ALL };

const flag finding_flag_table[] = {
    {"kernel", FLAG_TEXT, offsetof(finding_flags, kernel), "TEXT",
     .help = "only the kernels with this in their names"},
    {"expect", FLAG_CHOICE, offsetof(finding_flags, expect), "none|some|all",
     .help = "end with status 1 unless that many kernels use Tensor Cores"},
    {"json", FLAG_SWITCH, offsetof(finding_flags, json), .help = "print one JSON object"},
    {0},
};

void finding_begin(findings *f, const char *name)
{
    show_progress(NULL);
    if (f->flags->json.on) {
        fputs(f->rows == 0 ? "{\"schema\": 1, \"results\": [\n  {" : ",\n  {", stdout);
    } else if (f->rows == 0) {
        puts(f->columns);
    }
    f->rows++;
    finding_text(f, "name", name);
}

void finding_text(findings *f, const char *key, const char *text)
{
    if (f->flags->json.on) {
        text_write_member(stdout, key, text);
    } else {
        text_write_csv(stdout, text ? text : "");
        putchar(',');
    }
}

void finding_number(findings *f, const char *key, double number)
{
    short_text shown = {""};
    if (isfinite(number))
        snprintf(shown.text, sizeof shown.text, number == floor(number) ? "%.15g" : "%.4g", number);
    if (f->flags->json.on)
        printf("\"%s\": %s, ", key, *shown.text ? shown.text : "null");
    else
        printf("%s,", shown.text);
}

static void write_instructions(const findings *f, const tally *instructions)
{
    if (!f->flags->json.on) {
        char list[4096] = "";
        for (size_t i = 0; i < instructions->count; i++)
            append(list, sizeof list, "%s%s*%" PRId64, i ? " " : "", instructions->entries[i].name,
                   instructions->entries[i].count);
        text_write_csv(stdout, list);
        putchar(',');
        return;
    }
    fputs("\"instructions\": [", stdout);
    for (size_t i = 0; i < instructions->count; i++) {
        fputs(i ? ", {" : "{", stdout);
        text_write_member(stdout, "name", instructions->entries[i].name);
        printf("\"count\": %" PRId64 "}", instructions->entries[i].count);
    }
    fputs("], ", stdout);
}

void finding_tensor_cores(findings *f, answer used, const tally *instructions)
{
    static const char *const words[] = {"no", "yes", "unknown"};
    f->answers[used]++;
    f->used = used;
    if (!f->flags->json.on)
        printf("%s,", words[used]);
    finding_text(f, "types", matrix_types(instructions).text);
    write_instructions(f, instructions);
}

void finding_end(findings *f, const char *symbol)
{
    static const char *const values[] = {"false", "true", "null"};
    if (f->flags->json.on) {
        text_write_member(stdout, "symbol", symbol);
        printf("\"tensor_cores\": %s}", values[f->used]);
    } else {
        text_write_csv(stdout, symbol);
        putchar('\n');
    }
}

exit_status findings_close(findings *f, exit_status status)
{
    if (f->rows > 0 && f->flags->json.on)
        fputs("\n]}\n", stdout);
    fflush(stdout);
    TRY(status);
    const int64_t yes = f->answers[ANSWER_YES], unknown = f->answers[ANSWER_UNKNOWN];
    char summary[128] = "";
    append(summary, sizeof summary, "Tensor Cores are used by %" PRId64 " of %" PRId64, yes, f->rows);
    if (unknown > 0)
        append(summary, sizeof summary, ", and for %" PRId64 " it is not known", unknown);

    const bool met[] = {
        [EXPECT_NONE] = yes + unknown == 0, [EXPECT_SOME] = yes > 0, [EXPECT_ALL] = yes == f->rows};
    const flag_value *expect = &f->flags->expect;
    if (expect->given && !met[expect->integer])
        return fail(EXIT_CHECK_FAILED, "--expect=%s is not met: %s", expect->text, summary);
    say("summary", "%s", summary);
    return EXIT_OK;
}

exit_status from_trouble(const trouble *t)
{
    static const exit_status statuses[] = {[TROUBLE_INPUT] = EXIT_BAD_INPUT,
                                           [TROUBLE_UNAVAILABLE] = EXIT_UNSUPPORTED,
                                           [TROUBLE_FAILURE] = EXIT_RUN_FAILED};
    say("error", "%s", t->text);
    set_subject(NULL);
    say_lines("tool", t->log);
    return statuses[t->kind];
}
