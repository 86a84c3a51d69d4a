#include "inspect/lines.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A row from ncu has an entry for each instruction of a kernel, and PTX may hold a table on one line. */
enum { LONGEST_LINE = 64 << 20, LONGEST_ECHOED_LINE = 4096 };

typedef struct {
    line_handler *handle;
    void *context;
    bool echoes;
    char *text;
    size_t length, capacity;
} line_reader;

static bool extend(line_reader *r, const uint8_t *bytes, size_t size, trouble *t)
{
    if (r->echoes && size > LONGEST_ECHOED_LINE - r->length)
        size = LONGEST_ECHOED_LINE - r->length;
    if (size > LONGEST_LINE - r->length)
        return give_up(t, TROUBLE_INPUT, "a line is longer than %d MiB", LONGEST_LINE >> 20);
    if (r->length + size >= r->capacity) {
        const size_t capacity = 2 * (r->length + size) + 1;
        char *larger = realloc(r->text, capacity);
        if (!larger)
            return give_up_for_memory(t);
        r->text = larger;
        r->capacity = capacity;
    }
    memcpy(r->text + r->length, bytes, size);
    r->length += size;
    return true;
}

static bool hand_over(line_reader *r, trouble *t)
{
    const bool has_return = r->length > 0 && r->text[r->length - 1] == '\r';
    r->text[r->length - has_return] = '\0';
    r->length = 0;
    return r->handle(r->context, r->text, t);
}

static bool feed(line_reader *r, const uint8_t *bytes, size_t size, trouble *t)
{
    if (r->echoes)
        fwrite(bytes, 1, size, stderr);
    while (size > 0) {
        const uint8_t *end = memchr(bytes, '\n', size);
        if (!end)
            return extend(r, bytes, size, t);
        const size_t length = (size_t)(end - bytes);
        if (!extend(r, bytes, length, t) || !hand_over(r, t))
            return false;
        bytes += length + 1;
        size -= length + 1;
    }
    return true;
}

static bool finish(line_reader *r, bool went_well, trouble *t)
{
    went_well = went_well && (r->length == 0 || hand_over(r, t));
    free(r->text);
    return went_well;
}

bool lines_of_bytes(const uint8_t *bytes, size_t size, line_handler *handle, void *context, trouble *t)
{
    line_reader reader = {.handle = handle, .context = context};
    return finish(&reader, feed(&reader, bytes, size, t), t);
}

static bool read_all(int descriptor, line_reader reader, trouble *t)
{
    uint8_t piece[1 << 16];
    bool well = true;
    for (ssize_t size; well && (size = read(descriptor, piece, sizeof piece)) != 0;)
        if (size > 0)
            well = feed(&reader, piece, (size_t)size, t);
        else if (errno != EINTR)
            well = give_up(t, TROUBLE_FAILURE, "reading failed: %s", strerror(errno));
    return finish(&reader, well, t);
}

bool lines_of_file(int descriptor, line_handler *handle, void *context, trouble *t)
{
    return read_all(descriptor, (line_reader){handle, context, .echoes = false}, t);
}

bool lines_of_echoed_file(int descriptor, line_handler *handle, void *context, trouble *t)
{
    return read_all(descriptor, (line_reader){handle, context, .echoes = true}, t);
}
