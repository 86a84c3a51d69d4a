/* Text in and out: the encodings that editors and spreadsheets save, and quoting for CSV and JSON. */
#pragma once

#include "files/file.h"

/* Makes a UTF-8 string, which the caller frees, of UTF-8, UTF-16 or Windows-1252. A byte-order mark is
 * dropped, and every kind of line end becomes \n. */
bool text_decode(const uint8_t *bytes, size_t size, char **text, file_error *error);

/* Writes one field. Text that a spreadsheet would run as a formula gets an apostrophe in front. */
void text_write_csv(FILE *stream, const char *text);

/* Writes `"key": "text", ` in JSON, with null for NULL. Bytes that are not UTF-8 become U+FFFD. */
void text_write_member(FILE *stream, const char *key, const char *text);
