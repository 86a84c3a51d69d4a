/* What inspect and profile share: a row for each kernel, in CSV or JSON, and --expect. */
#pragma once

#include "flags.h"
#include "message.h"

#include "inspect/matrix.h"
#include "inspect/trouble.h"

typedef struct {
    flag_value kernel, expect, json;
} finding_flags;

extern const flag finding_flag_table[];

/* Set the first two members and zero the rest. */
typedef struct {
    const finding_flags *flags;
    const char *columns; /* the CSV's heading */
    int64_t rows;
    int64_t answers[ANSWER_UNKNOWN + 1];
    answer used; /* by the row that is being written */
} findings;

/* A row is its name and then its fields. Each field has a key for JSON; in CSV they come in the columns'
 * order. NULL and NAN are JSON's null, and empty in CSV. */
void finding_begin(findings *f, const char *name);
void finding_text(findings *f, const char *key, const char *text);
void finding_number(findings *f, const char *key, double number);

/* Three fields: the answer, the types and the instructions. */
void finding_tensor_cores(findings *f, answer used, const tally *instructions);

/* The symbol is the last field. */
void finding_end(findings *f, const char *symbol);

/* Closes the output, also after a failure, which `status` tells. Then it holds the rows against --expect. */
exit_status findings_close(findings *f, exit_status status);

/* Says what went wrong, with the tool's own words, and gives the exit status for it. */
exit_status from_trouble(const trouble *t);
