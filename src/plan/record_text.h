/* The text of a tuning file, which docs/tuning.md describes. Any bytes may be given. */
#pragma once

#include "core/config.h"
#include "core/text.h"

#define WK_RECORDS_TITLE "# warpknit tuning records, format "
#define WK_RECORD_SEPARATOR " | "

/* The number in its title, or 0 if it has none. */
long wk_record_text_format(const wk_text *text);

/* Adds `old` without its records for `key`, and then `line`. A key is a record's first two fields, each with
 * its separator. */
void wk_record_text_rewrite(const wk_text *old, const char *key, const char *line, wk_text *updated);

/* A text and a hash table of its records. It starts zeroed. */
typedef struct {
    wk_text text;
    struct wk_record *slots;
    size_t slot_count;
} wk_record_table;

/* Takes over `text`. Without memory the table ends up empty. */
void wk_record_table_fill(wk_record_table *records, wk_text text);
void wk_record_table_free(wk_record_table *records);
bool wk_record_table_find(const wk_record_table *records, const char *key, char choice[WK_CONFIG_TEXT_BYTES]);
