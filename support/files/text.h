/* Text in and out: encodings and numbers as spreadsheets save them, and quoting for CSV and JSON. */
#pragma once

#include "files/file.h"

/* Makes a UTF-8 string, which the caller frees, of UTF-8, UTF-16 or Windows-1252. A byte-order mark is
 * dropped, and every kind of line end becomes \n. */
bool text_decode(const uint8_t *bytes, size_t size, char **text, file_error *error);

/* The bytes of the space or tab at `at`, or 0. Web pages and spreadsheets leave no-break spaces too. */
size_t text_blank_length(const char *at);

/* Reads 1024 also as 1024.0, 1024,00, 1.024e+03, 1,024 or 1 024, but not as 1.02e+03, which may have been
 * rounded. Returns how many readings there are: 1.000 has two, one and a thousand. */
int text_read_whole_number(const char *text, int64_t readings[2]);

/* Writes one field. Text that a spreadsheet would run as a formula gets an apostrophe in front, and a control
 * character that could drive a terminal becomes a question mark. */
void text_write_csv(FILE *stream, const char *text);

/* Writes `"key": "text", ` in JSON, with null for NULL. Bytes that are not UTF-8 become U+FFFD. */
void text_write_member(FILE *stream, const char *key, const char *text);
