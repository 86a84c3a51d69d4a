/* Runs an operation's command, for the targets that see to it that its plan fails. */
#pragma once

#include "command.h"
#include "fuzz.h"

#include <stdbool.h>

enum { MAX_WORDS = 80 };

typedef struct {
    char *words[MAX_WORDS];
    int count;
} command_line;

/* Cuts `text` at the separators and adds the pieces, but leaves a few places free. */
static inline void add_words(command_line *line, char *text, const char *separators)
{
    while (text && line->count < MAX_WORDS - 4)
        line->words[line->count++] = strsep(&text, separators);
}

static inline const command *command_named(const char *name, const command *const *commands)
{
    while (*commands && strcmp(name, (*commands)->syntax.command) != 0)
        commands++;
    return *commands;
}

static inline const command *operation_named(const char *name)
{
    return command_named(name, (const command *[]){&conv_command, &gemm_command, &map_command,
                                                   &convert_command, &permute_command, &reduce_command,
                                                   &histogram_command, &softmax_command, &norm_command,
                                                   &pool_command, &attention_command, NULL});
}

/* The flags after the first word, which the caller frees; NULL if they are refused or ask for help. */
static inline void *parsed_flags(const command *chosen, const command_line *line)
{
    void *flags = calloc(1, chosen->flags_size);
    flag_error error = {""};
    REQUIRE(flags);
    const flags_result result = flags_parse(&chosen->syntax, line->count - 1, line->words + 1, flags, &error);
    REQUIRE((result == FLAGS_REFUSED) == (*error.text != '\0'));
    if (result == FLAGS_PARSED)
        return flags;
    free(flags);
    return NULL;
}
