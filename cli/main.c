#include "command.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const command *const commands[] = {&conv_command,      &gemm_command,      &map_command,
                                          &convert_command,   &permute_command,   &reduce_command,
                                          &histogram_command, &softmax_command,   &norm_command,
                                          &pool_command,      &attention_command, &launch_command,
                                          &inspect_command,   &profile_command,   &tune_command,
                                          &probe_command,     &info_command,      NULL};

static exit_status print_usage(void)
{
    printf("Usage: warpknit COMMAND [FLAGS]\n\nDeep-learning kernels for NVIDIA GPUs and the "
           "CPU.\n\nCommands:\n");
    for (int i = 0; commands[i]; i++) {
        const flag_syntax *syntax = &commands[i]->syntax;
        printf("  %-10s%.*s\n", syntax->command, (int)strcspn(syntax->summary, "\n"), syntax->summary);
    }
    printf(
        "\n`warpknit COMMAND --help` lists a command's flags, and `warpknit --version` names the release.\n");
    return EXIT_OK;
}

static exit_status run_command(const command *named, int argc, char **argv)
{
    const command chosen = named == &tune_command ? tune_command_for(argc, argv) : *named;
    void *flags = calloc(1, chosen.flags_size);
    if (!flags)
        return fail_for_memory();
    flag_error error;
    exit_status status = EXIT_OK;
    switch (flags_parse(&chosen.syntax, argc, argv, flags, &error)) {
    case FLAGS_PARSED:
        status = chosen.run(flags);
        break;
    case FLAGS_HELP:
        flags_print_help(&chosen.syntax, stdout);
        break;
    case FLAGS_REFUSED:
        status = fail(EXIT_BAD_INPUT, "%s", error.text);
        break;
    }
    free(flags);
    return status;
}

static exit_status dispatch(int argc, char **argv)
{
    if (argc < 2)
        return fail(EXIT_BAD_INPUT, "a command is needed, such as conv; `warpknit --help` lists them");
    if (argc == 3 && strcmp(argv[1], "help") == 0) {
        argv[1] = argv[2];
        argv[2] = "--help";
    }
    const char *name = argv[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return print_usage();
    if (strcmp(name, "--version") == 0) {
        printf("warpknit %s\n", wk_version());
        return EXIT_OK;
    }
    for (int i = 0; commands[i]; i++)
        if (strcmp(name, commands[i]->syntax.command) == 0)
            return run_command(commands[i], argc - 2, argv + 2);
    return fail(EXIT_BAD_INPUT, "unknown command '%s'; `warpknit --help` lists the commands", name);
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size then fails the write, and the draft is removed */
    exit_status status = dispatch(argc, argv);
    show_progress(NULL);
    if (fflush(stdout) != 0 || ferror(stdout))
        status = fail(EXIT_RUN_FAILED, "standard output cannot be written: %s", strerror(errno));
    return (int)status;
}
