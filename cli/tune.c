/* warpknit tune is conv or gemm with --tune. */
#include "command.h"
#include "conv.h"
#include "gemm.h"

#include <string.h>
#include <sys/stat.h>

static exit_status tune_layers(const void *given)
{
    conv_flags flags = *(const conv_flags *)given;
    flags.sum.common.tune.on = flags.sum.common.only_tunes = true;
    return conv_run(&flags);
}

static exit_status tune_products(const void *given)
{
    gemm_flags flags = *(const gemm_flags *)given;
    flags.sum.common.tune.on = flags.sum.common.only_tunes = true;
    return gemm_run(&flags);
}

/* The value of the last --NAME, or NULL. */
static const char *value_of(const char *name, int argc, char **argv)
{
    const char *value = NULL;
    const size_t length = strlen(name);
    for (int i = 0; i < argc; i++)
        if (strncmp(argv[i], name, length) == 0 && (argv[i][length] == '=' || !argv[i][length]))
            value = argv[i][length] ? argv[i] + length + 1 : argv[i + 1];
    return value;
}

/* A pipe can be read only once, so it is left alone. */
static bool has_column_m(const char *path)
{
    static const table_column columns[] = {{.name = "m", .required = true}, {.name = "n"}, {.name = "k"}};
    struct stat file;
    file_contents contents;
    file_error error;
    table rows;
    if (!path || stat(path, &file) != 0 || !S_ISREG(file.st_mode) || !file_read(path, &contents, &error))
        return false;
    const bool parsed = table_parse(contents.bytes, contents.size, columns, COUNT_OF(columns), &rows, &error);
    file_release(&contents);
    if (parsed)
        table_release(&rows);
    /* A bad row is for gemm to report. */
    return parsed || !(strstr(error.text, "has no header") || strstr(error.text, "has no column"));
}

command tune_command_for(int argc, char **argv)
{
    const bool products = value_of("--m", argc, argv) || has_column_m(value_of("--shapes", argc, argv));
    const command *borrowed = products ? &gemm_command : &conv_command;
    command adapted = {tune_command.syntax, borrowed->flags_size, products ? tune_products : tune_layers};
    adapted.syntax.groups = borrowed->syntax.groups;
    return adapted;
}

const command tune_command = {
    .syntax = {.command = "tune",
               .summary = "Tune a table of layers, and export a bundle that runs them without NVRTC.\n"
                          "It takes conv's flags; or gemm's, if the table has a column m or --m is given.",
               .examples =
                   "  warpknit tune --shapes=layers.csv --dtype=f16 --export=model.bundle\n"
                   "  warpknit tune --shapes=products.csv --dtype=bf16 --trans-b --bias-dtype=bf16\n"},
};
