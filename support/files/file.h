/* Reading a whole file, and writing one so that it appears complete or not at all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Why a call in this folder returned false. It does not name the file: the caller knows it better. */
typedef struct {
    char text[512];
} file_error;

void file_set_error(file_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A macro, so that compilers and analysers see that a failing path returns false. */
#define file_fail(error, ...) (file_set_error(error, __VA_ARGS__), false)

typedef struct {
    uint8_t *bytes; /* read-only */
    size_t size;
    bool mapped;
} file_contents;

/* Maps the file if it can, so that a header can be judged before gigabytes are read. Pipes work too. */
bool file_read(const char *path, file_contents *contents, file_error *error);
void file_release(file_contents *contents);

/* A file being written under a temporary name. All zeros is no draft. */
typedef struct {
    FILE *stream;
    char *path;      /* symbolic links resolved */
    char *temporary; /* NULL for a pipe or a device, which is written directly */
} file_draft;

/* Tells before a long computation whether its result could be kept. Leaves nothing behind. */
bool file_check_writable(const char *path, file_error *error);

/* Whether writing one would replace the other, however they are spelled. Never so for pipes and devices. */
bool file_same_place(const char *a, const char *b);

/* Open, write to the stream, close, then commit. Closing and committing are apart so that several files can
 * all be on disk before any of them replaces an older one. Whatever happened, end with file_draft_discard. */
bool file_draft_open(file_draft *draft, const char *path, file_error *error);
bool file_draft_close(file_draft *draft, file_error *error);
bool file_draft_commit(file_draft *draft, file_error *error);
void file_draft_discard(file_draft *draft);
