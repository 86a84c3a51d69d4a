#include "files/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { BYTE_ORDER_MARK = 0xfeff, REPLACEMENT = 0xfffd };

/* ---- Encodings ------------------------------------------------------------------------------------- */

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

/* ---- Numbers --------------------------------------------------------------------------------------- */

size_t text_blank_length(const char *at)
{
    static const char *const blanks[] = {" ", "\t", "\u00a0", "\u2009", "\u200b", "\u202f"};
    for (size_t i = 0; i < sizeof blanks / sizeof *blanks; i++)
        if (strncmp(at, blanks[i], strlen(blanks[i])) == 0)
            return strlen(blanks[i]);
    return 0;
}

static size_t count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

/* Puts `count` digits at the end of `number`. False if it overflows. */
static bool add_digits(const char *digits, size_t count, int64_t *number)
{
    for (size_t i = 0; i < count; i++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, digits[i] - '0', number))
            return false;
    return true;
}

/* Reads what follows the first digits as a fraction and an exponent. */
static bool read_as_decimal(const char *rest, int64_t *number)
{
    const bool has_point = *rest == '.' || *rest == ',';
    const char *fraction = rest + has_point;
    const size_t places = count_digits(fraction);
    const char *end = fraction + places;
    int64_t shift = 0;
    if (*end == 'e' || *end == 'E') {
        end += end[1] == '+' ? 2 : 1;
        const size_t digits = count_digits(end);
        if (digits == 0 || !add_digits(end, digits, &shift) || (size_t)shift > places)
            return false;
        end += digits;
    }
    return !*end && strspn(fraction + shift, "0") == places - (size_t)shift &&
           add_digits(fraction, (size_t)shift, number);
}

/* Reads what follows the first digits as groups of three, each after the same separator. */
static bool read_as_thousands(const char *rest, int64_t *number)
{
    const size_t gap = *rest && strchr(",.'", *rest) ? 1 : text_blank_length(rest);
    for (const char *at = rest; *at; at += gap + 3)
        if (strncmp(at, rest, gap) != 0 || count_digits(at + gap) != 3 || !add_digits(at + gap, 3, number))
            return false;
    return true;
}

int text_read_whole_number(const char *text, int64_t readings[2])
{
    text += *text == '+';
    const size_t digits = count_digits(text);
    int64_t decimal = 0;
    if (digits == 0 || !add_digits(text, digits, &decimal))
        return 0;
    int64_t grouped = decimal;
    const bool is_grouped = digits <= 3 && *text != '0' && read_as_thousands(text + digits, &grouped);
    const bool is_decimal = read_as_decimal(text + digits, &decimal);
    readings[0] = is_decimal ? decimal : grouped;
    readings[1] = grouped;
    return is_decimal && is_grouped && decimal != grouped ? 2 : is_decimal || is_grouped;
}

/* ---- Quoting --------------------------------------------------------------------------------------- */

void text_write_csv(FILE *stream, const char *text)
{
    const char first = text[strspn(text, " ")];
    const bool formula = first && strchr("=+-@\t\r\n", first);
    const char *quote = strpbrk(text, ",;\"\t\r\n") ? "\"" : "";
    fprintf(stream, "%s%s", quote, formula ? "'" : "");
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', stream);
        fputc(iscntrl((unsigned char)*text) && !strchr("\t\n", *text) ? '?' : *text, stream);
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
