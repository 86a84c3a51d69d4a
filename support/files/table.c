#include "files/table.h"

#include "files/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FIELDS = 128, MAX_TITLE_LINES = 100 };

/* What a field of a row holds, besides the index of one of the caller's columns. */
enum { ROLE_NONE = -1, ROLE_NAME = TABLE_MAX_COLUMNS, ROLE_LAYER, ROLE_COUNT };

#define fail_at(reader, format, ...) \
    file_fail((reader)->error, "line %" PRId64 ": " format, (reader)->line, __VA_ARGS__)

typedef struct {
    const table_column *columns;
    int column_count;
    file_error *error;

    const char *at;
    int64_t next_line;
    char delimiter;

    /* The record that was read last, less its trailing empty fields. */
    int64_t line;
    int count;
    int count_with_empty;
    char fields[MAX_FIELDS][TABLE_NAME_BYTES];
    bool cut[MAX_FIELDS];

    /* The header. */
    int64_t header_line;
    int width;
    int position[ROLE_COUNT]; /* the field of each role, or -1 */
} reader;

/* ---- Records --------------------------------------------------------------------------------------- */

static void trim(char *field)
{
    const char *start = field;
    while (text_blank_length(start))
        start += text_blank_length(start);
    const char *end = start;
    for (const char *at = start; *at;) {
        const size_t blank = text_blank_length(at);
        at += blank ? blank : 1;
        end = blank ? end : at;
    }
    memmove(field, start, (size_t)(end - start));
    field[end - start] = '\0';
}

/* Reads up to the next delimiter or line end. Inside quotes neither counts, and "" is a quote. */
static bool read_field(reader *r, char *field, bool *cut)
{
    r->at += strspn(r->at, " ");
    bool quoted = *r->at == '"';
    r->at += quoted;
    size_t length = 0;
    *cut = false;
    for (; *r->at && (quoted || (*r->at != r->delimiter && *r->at != '\n')); r->at++) {
        if (quoted && *r->at == '"') {
            quoted = r->at[1] == '"';
            if (!quoted)
                continue;
            r->at++;
        }
        r->next_line += *r->at == '\n';
        if (length + 1 < TABLE_NAME_BYTES)
            field[length++] = *r->at;
        else
            *cut = true;
    }
    field[length] = '\0';
    trim(field);
    return !quoted || fail_at(r, "%s", "a quote is opened and never closed");
}

static bool read_record(reader *r)
{
    r->line = r->next_line;
    r->count = 0;
    for (int i = 0;; i++) {
        char spare[TABLE_NAME_BYTES];
        bool spare_cut = false;
        const bool kept = i < MAX_FIELDS;
        char *field = kept ? r->fields[i] : spare;
        if (!read_field(r, field, kept ? &r->cut[i] : &spare_cut))
            return false;
        if (*field && !kept)
            return fail_at(r, "there are more than %d fields", MAX_FIELDS);
        r->count = *field ? i + 1 : r->count;
        r->count_with_empty = i + 1;
        if (*r->at != r->delimiter)
            break;
        r->at++;
    }
    r->at += *r->at == '\n';
    r->next_line++;
    return true;
}

/* ---- The header ------------------------------------------------------------------------------------ */

/* Case and punctuation do not count, so "Stride H" and "strideH" are stride_h. */
static bool same_header(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, " _-.:#*\n");
        b += strspn(b, "_");
        if (tolower((unsigned char)*a) != *b)
            return false;
        if (!*a)
            return true;
    }
}

static int role_of(const reader *r, const char *header)
{
    for (int column = 0; column < r->column_count; column++)
        if (same_header(header, r->columns[column].name))
            return column;
    if (same_header(header, "layer"))
        return ROLE_LAYER;
    return same_header(header, "name") ? ROLE_NAME : ROLE_NONE;
}

static bool looks_like_header(const reader *r)
{
    int known = 0;
    for (int i = 0; i < r->count; i++)
        known += role_of(r, r->fields[i]) != ROLE_NONE;
    return known >= 2;
}

/* The header is the first line that some delimiter splits into known names. What is above it is a title. */
static bool find_header(reader *r, const char *text)
{
    for (int line = 1; *text && line <= MAX_TITLE_LINES; line++) {
        for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
            r->at = text;
            r->next_line = line;
            r->delimiter = *delimiter;
            if (read_record(r) && looks_like_header(r))
                return true;
        }
        text += strcspn(text, "\n");
        text += *text == '\n';
    }
    return file_fail(r->error, "has no header: a line must name the columns, such as name,%s,%s,...",
                     r->columns[0].name, r->columns[1].name);
}

static bool read_header(reader *r, table *result)
{
    r->header_line = r->line;
    r->width = r->count;
    result->ignored[0] = '\0';
    for (int role = 0; role < ROLE_COUNT; role++)
        r->position[role] = -1;
    for (int i = 0; i < r->count; i++) {
        const int role = role_of(r, r->fields[i]);
        const size_t used = strlen(result->ignored);
        if (role != ROLE_NONE && r->position[role] >= 0)
            return fail_at(r, "there are two columns called %.40s", r->fields[i]);
        if (role != ROLE_NONE)
            r->position[role] = i;
        else if (*r->fields[i] && used + 48 < sizeof result->ignored)
            snprintf(result->ignored + used, 48, "%s%.40s", used ? ", " : "", r->fields[i]);
    }
    if (r->position[ROLE_LAYER] >= 0) /* beside a layer, a name is the tag of an earlier run */
        r->position[ROLE_NAME] = r->position[ROLE_LAYER];
    return true;
}

/* ---- Rows ------------------------------------------------------------------------------------------ */

/* As spreadsheets, Python and people write it, or BLAS with N and T. */
static bool read_switch(reader *r, const table_column *column, const char *field, int64_t *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "f", "t", "n", "y"};
    int64_t readings[2] = {0};
    *value = text_read_whole_number(field, readings) > 0 ? readings[0] : -1;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strcasecmp(field, words[i]) == 0)
            *value = (int64_t)i % 2;
    return *value == 0 || *value == 1 ||
           fail_at(r, "column %s is '%.40s'; it must be 0 or 1, or false or true", column->name, field);
}

static bool read_value(reader *r, const table_column *column, int position, int64_t *value)
{
    *value = TABLE_ABSENT;
    if (position < 0)
        return !column->required || file_fail(r->error, "line %" PRId64 ": the header has no column %s",
                                              r->header_line, column->name);
    if (position >= r->count_with_empty)
        return fail_at(r, "the row ends before column %s, after %d of the header's %d fields", column->name,
                       r->count_with_empty, r->width);
    const char *field = r->fields[position];
    if (!*field)
        return !column->required || fail_at(r, "column %s is empty", column->name);
    if (column->is_switch && !r->cut[position])
        return read_switch(r, column, field, value);

    int64_t readings[2] = {0};
    const int count = r->cut[position] ? 0 : text_read_whole_number(field, readings);
    if (count > 1)
        return fail_at(
            r, "column %s is '%.40s', which may mean %" PRId64 " or %" PRId64 "; write it as one of those",
            column->name, field, readings[0], readings[1]);
    *value = readings[0];
    if (count == 0 || *value < column->minimum)
        return fail_at(r,
                       "column %s is '%.40s'; it must be a whole number from %" PRId64
                       " to 2^63 - 1, in plain digits",
                       column->name, field, column->minimum);
    return true;
}

static bool read_row(reader *r, table_row *row)
{
    *row = (table_row){.line = r->line};
    if (r->count > r->width)
        return fail_at(r, "the row has %d fields and the header %d; a field that holds '%c' needs quotes",
                       r->count, r->width, r->delimiter);
    const int name = r->position[ROLE_NAME];
    if (name >= 0 && name < r->count) {
        if (r->cut[name])
            return fail_at(r, "the name is longer than %d bytes", TABLE_NAME_BYTES - 1);
        memcpy(row->name, r->fields[name], strlen(r->fields[name]));
    }
    if (same_header(row->name, "total") || same_header(row->name, "grand_total"))
        return fail_at(r, "%s looks like a sum of the rows and not a problem; remove or rename it",
                       row->name);
    for (int column = 0; column < r->column_count; column++)
        if (!read_value(r, &r->columns[column], r->position[column], &row->values[column]))
            return false;
    return true;
}

/* A line that starts with # is a comment, unless it is as wide as a row: #1 is a fine name for a layer.
 * Backquotes come with a table that was copied from Markdown. */
static bool is_comment(const reader *r)
{
    const bool narrow = r->count == 1 || r->count_with_empty < r->width;
    return narrow && (r->fields[0][0] == '#' || strncmp(r->fields[0], "```", 3) == 0);
}

static table_row *add_row(table *result)
{
    const bool full = (result->count & (result->count - 1)) == 0; /* the capacity is a power of two */
    if (full) {
        table_row *rows = realloc(result->rows, (result->count ? 2 * result->count : 1) * sizeof *rows);
        if (!rows)
            return NULL;
        result->rows = rows;
    }
    return &result->rows[result->count++];
}

static bool read_rows(reader *r, table *result)
{
    while (*r->at) {
        if (!read_record(r))
            return false;
        if (r->count == 0 || is_comment(r))
            continue;
        if (looks_like_header(r)) { /* tables were joined, or the title named some columns */
            if (!read_header(r, result))
                return false;
            continue;
        }
        table_row *row = add_row(result);
        if (!row)
            return fail_at(r, "%s", "the table is too large for the memory that is left");
        if (!read_row(r, row))
            return false;
    }
    return result->count > 0 || file_fail(r->error, "has a header but no rows");
}

bool table_parse(const uint8_t *bytes, size_t size, const table_column *columns, int column_count,
                 table *result, file_error *error)
{
    *result = (table){0};
    char *text = NULL;
    if (!text_decode(bytes, size, &text, error))
        return false;
    reader r = {.columns = columns, .column_count = column_count, .error = error};
    const bool parsed = find_header(&r, text) && read_header(&r, result) && read_rows(&r, result);
    free(text);
    if (!parsed)
        table_release(result);
    return parsed;
}

void table_release(table *result)
{
    free(result->rows);
    *result = (table){0};
}
