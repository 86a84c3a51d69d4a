/* A command line, with a word on each line. An operation goes on to read its flags' values and describe its
 * problem, and is stopped by a pin that no family meets. No file is touched, and no program is started. */
#include "launch_argument.h"
#include "operations.h"

static bool reaches_outside(const flag *f, const flag_value *value)
{
    static const char *const names[] = {"shapes", "benchmark", "save-workspace", "devices", "export"};
    if (!value->given)
        return false;
    if (value->text && strchr(value->text, '/'))
        return true;
    for (int i = 0; i < COUNT_OF(names); i++)
        if (strcmp(f->name, names[i]) == 0)
            return true;
    if (!f->placeholder || !strstr(f->placeholder, "FILE"))
        return false;
    char *end = NULL;
    (void)strtod(value->text, &end);
    return *end || !strstr(f->placeholder, "|FILE"); /* a number may stand in for some files */
}

static void read_launch_arguments(const flag_value *value)
{
    for (int i = 0; i < value->count; i++) {
        launch_argument argument;
        if (launch_argument_parse(&argument, value->texts[i]) == EXIT_OK)
            REQUIRE(argument.value_bytes <= sizeof argument.value && argument.rank <= NPY_MAX_RANK);
        launch_argument_free(&argument, NULL);
    }
}

static void use_flags(const command *chosen, const void *flags, bool may_run)
{
    for (const flag_group *group = chosen->syntax.groups; group->title; group++)
        for (const flag *f = group->flags; f->name; f++) {
            const flag_value *value = (const flag_value *)((const char *)flags + group->offset + f->offset);
            REQUIRE(f->kind != FLAG_INTEGER || !value->given || value->integer >= f->minimum);
            may_run &= !reaches_outside(f, value);
            if (f->kind == FLAG_OPERANDS)
                read_launch_arguments(value);
        }
    if (may_run) {
        const exit_status status = chosen->run(flags);
        REQUIRE(status == EXIT_BAD_INPUT || status == EXIT_UNSUPPORTED);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const command *const tools[] = {&launch_command, &inspect_command, &profile_command,
                                           &probe_command, NULL};
    char *text = copy_as_text(data, size);
    command_line line = {0};
    add_words(&line, text, "\n");
    const command *operation = operation_named(text);
    const command *chosen = operation ? operation : command_named(text, tools);
    if (operation) {
        line.words[line.count++] = "--device=cpu";
        line.words[line.count++] = "--family=none";
    }
    void *flags = chosen ? parsed_flags(chosen, &line) : NULL;
    if (flags)
        use_flags(chosen, flags, operation != NULL);
    free(flags);
    free(text);
    return 0;
}
