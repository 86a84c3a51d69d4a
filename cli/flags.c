#include "flags.h"

#include "message.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define refuse(error, ...) (snprintf((error)->text, sizeof(error)->text, __VA_ARGS__), false)

/* ---- Values ---------------------------------------------------------------------------------------- */

/* The position of `word` in "a|b|c", or -1. */
static int find_word(const char *words, const char *word)
{
    for (int position = 0; *words; position++) {
        const size_t length = strcspn(words, "|");
        if (strlen(word) == length && strncasecmp(words, word, length) == 0)
            return position;
        words += length + (words[length] == '|');
    }
    return -1;
}

/* Reads an integer from the start of `text`, and returns what follows it, or NULL. */
static const char *read_integer(const char *text, int64_t minimum, int64_t *integer)
{
    char *end = NULL;
    errno = 0;
    *integer = strtoll(text, &end, 10);
    return end == text || errno == ERANGE || *integer < minimum ? NULL : end;
}

static bool parse_switch(const char *text, flag_value *value)
{
    const int position = find_word("false|true|0|1", text);
    value->on = position % 2 == 1;
    return position >= 0;
}

static bool parse_bytes(const char *text, flag_value *value)
{
    const char *unit = read_integer(text, 0, &value->integer);
    if (!unit || !*unit)
        return unit != NULL;
    const int position = find_word("K|KiB|M|MiB|G|GiB", unit);
    return position >= 0 &&
           !__builtin_mul_overflow(value->integer, INT64_C(1024) << 10 * (position / 2), &value->integer);
}

static bool parse_list(const char *text, int64_t minimum, flag_value *value)
{
    for (value->count = 0; value->count < FLAG_MAX_LIST; text++) {
        text = read_integer(text, minimum, &value->list[value->count++]);
        if (!text || *text != ',')
            return text && !*text;
    }
    return false;
}

static bool parse_number(const char *text, flag_value *value)
{
    char *end = NULL;
    errno = 0;
    value->number = strtof(text, &end);
    const bool vanished = errno == ERANGE && value->number == 0;
    return end != text && !*end && isfinite(value->number) && !vanished;
}

static bool parse_value(const flag *f, const char *text, flag_value *value)
{
    value->text = text;
    switch (f->kind) {
    case FLAG_SWITCH:
        return parse_switch(text, value);
    case FLAG_INTEGER:
        text = read_integer(text, f->minimum, &value->integer);
        return text && !*text;
    case FLAG_BYTES:
        return parse_bytes(text, value);
    case FLAG_LIST:
        return parse_list(text, f->minimum, value);
    case FLAG_NUMBER:
        return parse_number(text, value);
    case FLAG_CHOICE:
        value->integer = find_word(f->placeholder, text);
        return value->integer >= 0;
    default:
        return *text != '\0';
    }
}

static bool refuse_value(const flag *f, const char *text, flag_error *error)
{
    char allowed[128] = "";
    if (f->kind == FLAG_SWITCH)
        append(allowed, sizeof allowed, "true or false, or have no value");
    else if (f->kind == FLAG_INTEGER)
        append(allowed, sizeof allowed, "a whole number from %" PRId64 " to 2^63 - 1", f->minimum);
    else if (f->kind == FLAG_BYTES)
        append(allowed, sizeof allowed, "a number of bytes below 2^63, such as 0, 4096 or 64MiB");
    else if (f->kind == FLAG_LIST)
        append(allowed, sizeof allowed,
               "up to %d whole numbers from %" PRId64 " to 2^63 - 1, with commas between", FLAG_MAX_LIST,
               f->minimum);
    else if (f->kind == FLAG_NUMBER)
        append(allowed, sizeof allowed, "a finite number that f32 can hold, such as 0.5");
    else
        append(allowed, sizeof allowed, "%s%s", f->kind == FLAG_CHOICE ? "one of " : "", f->placeholder);
    return refuse(error, "--%s is '%.100s'; it must be %s", f->name, text, allowed);
}

/* ---- Arguments ------------------------------------------------------------------------------------- */

static flag_value *value_of(const flag_group *group, const flag *f, void *values)
{
    return (flag_value *)((char *)values + group->offset + f->offset);
}

static bool is_named(const flag *f)
{
    return f->kind != FLAG_OPERAND && f->kind != FLAG_OPERANDS && f->kind != FLAG_REST;
}

/* The first value of this kind that is still free, now marked as given, or NULL. */
static flag_value *take_unnamed(const flag_syntax *syntax, flag_kind kind, void *values)
{
    for (const flag_group *group = syntax->groups; group->title; group++)
        for (const flag *f = group->flags; f->name; f++) {
            flag_value *value = value_of(group, f, values);
            if (f->kind == kind && (!value->given || kind == FLAG_OPERANDS)) {
                value->given = true;
                return value;
            }
        }
    return NULL;
}

static const flag *find_flag(const flag_syntax *syntax, const char *name, size_t length, void *values,
                             flag_value **value)
{
    for (const flag_group *group = syntax->groups; group->title; group++)
        for (const flag *f = group->flags; f->name; f++)
            if (is_named(f) && strlen(f->name) == length && strncmp(f->name, name, length) == 0) {
                *value = value_of(group, f, values);
                return f;
            }
    return NULL;
}

static bool is_flag(const char *argument)
{
    return strncmp(argument, "--", 2) == 0;
}

static bool add_text(flag_value *value, const char *text)
{
    if (value->count == FLAG_MAX_TEXTS)
        return false;
    value->texts[value->count++] = text;
    return true;
}

/* Takes one flag, with its value, from the arguments at `*next`. */
static bool parse_flag(const flag_syntax *syntax, char *const **next, char *const *end, void *values,
                       flag_error *error)
{
    const char *argument = *(*next)++;
    flag_value *value = is_flag(argument) ? NULL : take_unnamed(syntax, FLAG_OPERAND, values);
    if (value) {
        value->text = argument;
        return true;
    }
    value = is_flag(argument) ? NULL : take_unnamed(syntax, FLAG_OPERANDS, values);
    if (value)
        return add_text(value, argument) || refuse(error, "there are more than %d arguments", FLAG_MAX_TEXTS);
    value = strcmp(argument, "--") == 0 ? take_unnamed(syntax, FLAG_REST, values) : NULL;
    if (value) {
        value->words = *next;
        value->count = (int)(end - *next);
        *next = end;
        return true;
    }
    if (!is_flag(argument))
        return refuse(error,
                      "'%.100s' is not a flag; flags start with --, and `warpknit %s --help` lists them",
                      argument, syntax->command);

    const size_t length = strcspn(argument, "=");
    const flag *f = find_flag(syntax, argument + 2, length - 2, values, &value);
    if (!f)
        return refuse(error, "unknown flag %.*s; `warpknit %s --help` lists the flags",
                      length < 100 ? (int)length : 100, argument, syntax->command);

    const char *text = "";
    if (argument[length] == '=')
        text = argument + length + 1;
    else if (f->kind == FLAG_SWITCH)
        text = "true";
    else if (*next < end && !is_flag(**next))
        text = *(*next)++;
    if (!*text && f->kind != FLAG_SWITCH)
        return refuse(error, "--%s needs a value: --%s=%s", f->name, f->name, f->placeholder);
    if (f->kind == FLAG_TEXTS && !add_text(value, text))
        return refuse(error, "--%s is given more than %d times", f->name, FLAG_MAX_TEXTS);
    value->given = true;
    return parse_value(f, text, value) || refuse_value(f, text, error);
}

flags_result flags_parse(const flag_syntax *syntax, int argc, char *const *argv, void *values,
                         flag_error *error)
{
    for (const flag_group *group = syntax->groups; group->title; group++)
        for (const flag *f = group->flags; f->name; f++)
            if (f->fallback)
                parse_value(f, f->fallback, value_of(group, f, values));

    for (char *const *next = argv; next < argv + argc;) {
        if (strcmp(*next, "--help") == 0 || strcmp(*next, "-h") == 0)
            return FLAGS_HELP;
        if (!parse_flag(syntax, &next, argv + argc, values, error))
            return FLAGS_REFUSED;
    }
    return FLAGS_PARSED;
}

/* ---- Help ------------------------------------------------------------------------------------------ */

static void print_flag(const flag *f, FILE *stream)
{
    enum { HELP_COLUMN = 28 };
    int width = fprintf(stream, "  %s%s", is_named(f) ? "--" : "", is_named(f) ? f->name : f->placeholder);
    if (is_named(f) && f->kind != FLAG_SWITCH)
        width += fprintf(stream, "=%s", f->placeholder);
    if (width >= HELP_COLUMN) {
        fputc('\n', stream);
        width = 0;
    }
    fprintf(stream, "%*s%s", HELP_COLUMN - width, "", f->help);
    if (f->fallback)
        fprintf(stream, " (default %s)", f->fallback);
    fputc('\n', stream);
}

void flags_print_help(const flag_syntax *syntax, FILE *stream)
{
    fprintf(stream, "Usage: warpknit %s [FLAGS]", syntax->command);
    for (const flag_group *group = syntax->groups; group->title; group++)
        for (const flag *f = group->flags; f->name; f++)
            if (!is_named(f))
                fprintf(stream, " %s", f->placeholder);
    fprintf(stream, "\n\n%s\n", syntax->summary);
    for (const flag_group *group = syntax->groups; group->title; group++) {
        fprintf(stream, "\n%s:\n", group->title);
        for (const flag *f = group->flags; f->name; f++)
            print_flag(f, stream);
    }
    if (syntax->examples)
        fprintf(stream, "\nExamples:\n%s", syntax->examples);
}
