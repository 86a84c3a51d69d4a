/* Tables of problem sizes, as people and spreadsheets save them: a name and whole numbers in each row. */
#pragma once

#include "files/file.h"

enum { TABLE_MAX_COLUMNS = 32, TABLE_NAME_BYTES = 256, TABLE_ABSENT = -1 };

/* A column of numbers that the caller knows. Every table may also have one of text, called name or layer. */
typedef struct {
    const char *name; /* in lower case */
    int64_t minimum;  /* not negative */
    bool required;
    bool is_switch; /* it holds 0 or 1, perhaps as a word such as TRUE */
} table_column;

typedef struct {
    char name[TABLE_NAME_BYTES]; /* UTF-8; may be empty */
    int64_t line;
    int64_t values[TABLE_MAX_COLUMNS]; /* in the order of the caller's columns, or TABLE_ABSENT */
} table_row;

typedef struct {
    table_row *rows; /* at least one */
    size_t count;
    char
        ignored[TABLE_NAME_BYTES]; /* the headers that matched no column, for the user to see; may be empty */
} table;

/* An error names the line and the cause. On success the caller ends with table_release. */
bool table_parse(const uint8_t *bytes, size_t size, const table_column *columns, int column_count,
                 table *result, file_error *error);
void table_release(table *result);
