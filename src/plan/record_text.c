#include "plan/record_text.h"

#include "core/hash.h"

#include <stdlib.h>

enum { SEPARATOR_BYTES = sizeof WK_RECORD_SEPARATOR - 1 };

typedef struct {
    const char *start;
    size_t length;
} span;

/* Steps `line`, which starts zeroed, to the next line of `text`. A line includes its end. */
static bool next_line(const wk_text *text, span *line)
{
    const size_t offset = line->start ? (size_t)(line->start - text->bytes) + line->length : 0;
    if (offset >= text->length)
        return false;
    line->start = text->bytes + offset;
    const char *end = memchr(line->start, '\n', text->length - offset);
    line->length = end ? (size_t)(end - line->start) + 1 : text->length - offset;
    return true;
}

typedef struct wk_record {
    span key, choice;
} record;

static bool parse_record(span line, record *parsed)
{
    const char *field = line.start, *end = line.start + line.length, *choice = NULL;
    for (int i = 0; i < 3; i++) {
        const char *separator = memmem(field, (size_t)(end - field), WK_RECORD_SEPARATOR, SEPARATOR_BYTES);
        if (!separator)
            return false;
        choice = field;
        field = separator + SEPARATOR_BYTES;
    }
    parsed->key = (span){line.start, (size_t)(choice - line.start)};
    parsed->choice = (span){choice, (size_t)(field - choice) - SEPARATOR_BYTES};
    return line.start[0] != '#' && parsed->choice.length > 0 && parsed->choice.length < WK_CONFIG_TEXT_BYTES;
}

static bool same_span(span a, span b)
{
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

static span span_of(const char *text)
{
    return (span){text, strlen(text)};
}

void wk_record_text_rewrite(const wk_text *old, const char *key, const char *line, wk_text *updated)
{
    for (span kept = {0}; next_line(old, &kept);) {
        record parsed;
        if (parse_record(kept, &parsed) && same_span(parsed.key, span_of(key)))
            continue;
        wk_text_add(updated, kept.start, kept.length);
        if (kept.start[kept.length - 1] != '\n')
            wk_text_add(updated, "\n", 1);
    }
    wk_text_add(updated, line, strlen(line));
}

/* Some editors start a file with a byte-order mark. */
long wk_record_text_format(const wk_text *text)
{
    static const char mark[] = "\xEF\xBB\xBF", title[] = WK_RECORDS_TITLE;
    const char *start = text->length > 0 ? text->bytes : "";
    start += strncmp(start, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    return strncmp(start, title, strlen(title)) == 0 ? strtol(start + strlen(title), NULL, 10) : 0;
}

/* By linear probing. */
static record *slot_for(const wk_record_table *records, span key)
{
    size_t i = wk_hash(0, key.start, key.length) % records->slot_count;
    while (records->slots[i].key.start && !same_span(records->slots[i].key, key))
        i = (i + 1) % records->slot_count;
    return &records->slots[i];
}

void wk_record_table_free(wk_record_table *records)
{
    wk_text_free(&records->text);
    free(records->slots);
    *records = (wk_record_table){0};
}

void wk_record_table_fill(wk_record_table *records, wk_text text)
{
    wk_record_table_free(records);
    *records = (wk_record_table){.text = text, .slot_count = 1};
    record parsed;
    for (span line = {0}; next_line(&text, &line);)
        records->slot_count += parse_record(line, &parsed) ? 2 : 0;
    records->slots = calloc(records->slot_count, sizeof(record));
    for (span line = {0}; records->slots && next_line(&text, &line);)
        if (parse_record(line, &parsed))
            *slot_for(records, parsed.key) = parsed;
}

bool wk_record_table_find(const wk_record_table *records, const char *key, char choice[WK_CONFIG_TEXT_BYTES])
{
    const record *found = records->slots ? slot_for(records, span_of(key)) : NULL;
    if (!found || !found->key.start)
        return false;
    memcpy(choice, found->choice.start, found->choice.length);
    choice[found->choice.length] = '\0';
    return true;
}
