#include "files/text.h"

#include <stdlib.h>
#include <string.h>

enum { BYTE_ORDER_MARK = 0xfeff, REPLACEMENT = 0xfffd };

static bool is_surrogate(uint32_t code)
{
    return code >= 0xd800 && code <= 0xdfff;
}

/* A decoder reads the character at the start of `size` bytes, at least one, and returns how many it took. */
typedef size_t decoder(const uint8_t *at, size_t size, uint32_t *code);

/* Returns 0 where the bytes are not UTF-8. */
static size_t decode_utf8(const uint8_t *at, size_t size, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = at[0];
    if (at[0] < 0x80)
        return 1;
    const size_t length = 2U + (at[0] >= 0xe0) + (at[0] >= 0xf0);
    if (at[0] < 0xc0 || at[0] > 0xf4 || length > size)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3fU);
    }
    return *code < least[length] || *code > 0x10ffff || is_surrogate(*code) ? 0 : length;
}

/* UTF-8 where it is valid, which text in Windows-1252 beyond ASCII almost never is. */
static size_t decode_utf8_or_windows(const uint8_t *at, size_t size, uint32_t *code)
{
    static const uint16_t from_0x80[] = u"€�‚ƒ„…†‡ˆ‰Š‹Œ�Ž��‘’“”•–—˜™š›œ�žŸ";
    const size_t length = decode_utf8(at, size, code);
    if (length > 0)
        return length;
    *code = at[0] < 0xa0 ? from_0x80[at[0] - 0x80] : at[0];
    return 1;
}

static size_t decode_utf16(const uint8_t *at, size_t size, int high_byte, uint32_t *code)
{
    uint32_t units[2] = {REPLACEMENT, 0};
    for (size_t i = 0; i < 2 && 2 * i + 1 < size; i++)
        units[i] = (uint32_t)(at + 2 * i)[high_byte] << 8 | (at + 2 * i)[1 - high_byte];
    if (units[0] >> 10 == 0x36 && units[1] >> 10 == 0x37) {
        *code = 0x10000 + ((units[0] & 0x3ff) << 10 | (units[1] & 0x3ff));
        return 4;
    }
    *code = is_surrogate(units[0]) ? REPLACEMENT : units[0];
    return 2;
}

static size_t decode_utf16_little(const uint8_t *at, size_t size, uint32_t *code)
{
    return decode_utf16(at, size, 1, code);
}

static size_t decode_utf16_big(const uint8_t *at, size_t size, uint32_t *code)
{
    return decode_utf16(at, size, 0, code);
}

/* UTF-16 shows itself by its byte-order mark, or by the zero half of an ASCII character. */
static decoder *choose_decoder(const uint8_t *bytes, size_t size)
{
    if (size >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || bytes[1] == 0))
        return decode_utf16_little;
    if (size >= 2 && (memcmp(bytes, "\xfe\xff", 2) == 0 || bytes[0] == 0))
        return decode_utf16_big;
    return decode_utf8_or_windows;
}

static char *encode_utf8(char *to, uint32_t code)
{
    static const uint32_t lead[] = {0, 0xc0, 0xe0, 0xf0};
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(lead[more] | code >> 6 * more);
    for (int i = more - 1; i >= 0; i--)
        *to++ = (char)(0x80 | (code >> 6 * i & 0x3f));
    return to;
}

bool text_decode(const uint8_t *bytes, size_t size, char **text, file_error *error)
{
    if (size >= 4 && (memcmp(bytes, "PK\3\4", 4) == 0 || memcmp(bytes, "\xd0\xcf\x11\xe0", 4) == 0))
        return file_fail(error, "is a workbook or an archive; save the sheet as CSV");
    char *start = calloc(size + 1, 3); /* no byte becomes more than three */
    if (!start)
        return file_fail(error, "is too large for the memory that is left");

    decoder *decode = choose_decoder(bytes, size);
    char *to = start;
    uint32_t code = 0;
    for (size_t at = 0; at < size;) {
        const uint32_t previous = code;
        at += decode(bytes + at, size - at, &code);
        if (code == 0) {
            free(start);
            return file_fail(error, "is not text: it holds a zero byte");
        }
        if (code != BYTE_ORDER_MARK && !(code == '\n' && previous == '\r'))
            to = encode_utf8(to, code == '\r' ? '\n' : code);
    }
    *text = start;
    return true;
}

void text_write_csv(FILE *stream, const char *text)
{
    const char first = text[strspn(text, " ")];
    const bool formula = first && strchr("=+-@\t\r\n", first);
    const char *quote = strpbrk(text, ",;\"\t\r\n") ? "\"" : "";
    fprintf(stream, "%s%s", quote, formula ? "'" : "");
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', stream);
        fputc(*text, stream);
    }
    fputs(quote, stream);
}

static void write_json_string(FILE *stream, const char *text)
{
    fputc('"', stream);
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t code = 0;
        const size_t length = decode_utf8((const uint8_t *)text, (size_t)(end - text), &code);
        if (length == 0 || code < ' ')
            fprintf(stream, "\\u%04x", length ? code : REPLACEMENT);
        else
            fprintf(stream, "%s%.*s", code == '"' || code == '\\' ? "\\" : "", (int)length, text);
        text += length ? length : 1;
    }
    fputc('"', stream);
}

void text_write_member(FILE *stream, const char *key, const char *text)
{
    fprintf(stream, "\"%s\": ", key);
    if (text)
        write_json_string(stream, text);
    fputs(text ? ", " : "null, ", stream);
}
