/* Flags, described by tables that drive both the parser and --help. The parser prints and allocates nothing.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { FLAG_MAX_LIST = 8, FLAG_MAX_TEXTS = 64 };

typedef enum {
    FLAG_SWITCH,  /* sets `on` */
    FLAG_INTEGER, /* sets `integer` */
    FLAG_BYTES,   /* likewise, and allows a unit such as MiB */
    FLAG_LIST,    /* integers with commas between them: sets `list` and `count` */
    FLAG_NUMBER,  /* sets `number` */
    FLAG_CHOICE,  /* one of the words of the placeholder, "a|b|c": sets `integer` to its position */
    FLAG_TEXT,
    FLAG_TEXTS,    /* may be repeated: sets `texts` and `count` */
    FLAG_OPERAND,  /* a word that is no flag, such as a file: sets `text` */
    FLAG_OPERANDS, /* all further such words: sets `texts` and `count` */
    FLAG_REST      /* all that follows a bare --: sets `words` and `count` */
} flag_kind;

/* A command keeps its flags in a struct of these. */
typedef struct {
    bool given;       /* by the user, not by a default */
    const char *text; /* as it was written; NULL if there is neither a value nor a default */
    bool on;
    int64_t integer;
    float number;
    int count;
    int64_t list[FLAG_MAX_LIST];
    const char *texts[FLAG_MAX_TEXTS + 1]; /* a NULL follows the last */
    char *const *words;
} flag_value;

typedef struct {
    const char *name;
    flag_kind kind;
    size_t offset; /* of its flag_value in the group's struct */
    const char *placeholder;
    const char *help;
    const char *fallback; /* the default, as a user would write it, or NULL */
    int64_t minimum;      /* of integers */
} flag;

typedef struct {
    const char *title;
    const flag *flags; /* ends with a NULL name */
    size_t offset;     /* of the group's struct in the command's */
} flag_group;

typedef struct {
    const char *command;
    const char *summary;
    const char *examples;
    const flag_group *groups; /* ends with a NULL title */
} flag_syntax;

typedef enum { FLAGS_PARSED, FLAGS_HELP, FLAGS_REFUSED } flags_result;

typedef struct {
    char text[512];
} flag_error;

/* Reads the arguments that follow the command into `values`, which starts as zeros and then points into
 * `argv`. Both --k=8 and --k 8 are accepted, and but for FLAG_TEXTS the last of a repeated flag counts. */
flags_result flags_parse(const flag_syntax *syntax, int argc, char *const *argv, void *values,
                         flag_error *error);

void flags_print_help(const flag_syntax *syntax, FILE *stream);
