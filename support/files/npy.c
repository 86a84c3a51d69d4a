/* A .npy file is a magic string, a version, the length of a header, the header and the elements. The header
 * is a Python dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. */
#include "files/npy.h"

#include "reference/elements.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = 6, VERSION_END = 8, HEADER_ALIGNMENT = 64 };

const char *npy_type_name(npy_type type)
{
    static const struct {
        npy_type type;
        const char *name;
    } known[] = {
        {{NPY_FLOAT, 2}, "float16"},   {{NPY_FLOAT, 4}, "float32"},   {{NPY_FLOAT, 8}, "float64"},
        {{NPY_SIGNED, 1}, "int8"},     {{NPY_SIGNED, 2}, "int16"},    {{NPY_SIGNED, 4}, "int32"},
        {{NPY_SIGNED, 8}, "int64"},    {{NPY_UNSIGNED, 1}, "uint8"},  {{NPY_UNSIGNED, 2}, "uint16"},
        {{NPY_UNSIGNED, 4}, "uint32"}, {{NPY_UNSIGNED, 8}, "uint64"}, {{NPY_BOOL, 1}, "bool"},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i].type.kind == type.kind && known[i].type.bytes == type.bytes)
            return known[i].name;
    return NULL;
}

/* ---- The header's tokens --------------------------------------------------------------------------- */

typedef struct {
    const uint8_t *at, *end;
} cursor;

static void skip_spaces(cursor *c)
{
    while (c->at < c->end && isspace(*c->at))
        c->at++;
}

/* Steps over `token` if it comes next. */
static bool take(cursor *c, const char *token)
{
    skip_spaces(c);
    const size_t length = strlen(token);
    if ((size_t)(c->end - c->at) < length || memcmp(c->at, token, length) != 0)
        return false;
    c->at += length;
    return true;
}

enum { WORD_BYTES = 32 };

static bool take_string(cursor *c, char word[WORD_BYTES])
{
    take(c, "u"); /* Python 2's prefix */
    if (!take(c, "'") && !take(c, "\""))
        return false;
    const uint8_t quote = c->at[-1];
    for (int length = 0; length < WORD_BYTES && c->at < c->end && isprint(*c->at); length++) {
        const uint8_t next = *c->at++;
        word[length] = (char)(next == quote ? 0 : next);
        if (next == quote)
            return true;
    }
    return false;
}

static bool take_size(cursor *c, int64_t *size)
{
    skip_spaces(c);
    const uint8_t *start = c->at;
    for (*size = 0; c->at < c->end && isdigit(*c->at); c->at++)
        if (__builtin_mul_overflow(*size, 10, size) || __builtin_add_overflow(*size, *c->at - '0', size))
            return false;
    if (c->at == start)
        return false;
    take(c, "L"); /* Python 2's suffix */
    return true;
}

/* ---- The header's entries -------------------------------------------------------------------------- */

static bool damaged(file_error *error, const char *expected)
{
    return file_fail(error, "has a damaged .npy header: expected %s", expected);
}

static const char *describe_kind(char letter)
{
    switch (letter) {
    case 'O':
        return "an object array (pickled Python objects)";
    case 'c':
        return "complex numbers";
    case 'f':
        return "long doubles";
    case 'S':
    case 'U':
        return "strings";
    case 'M':
    case 'm':
        return "dates or durations";
    default:
        return "an unknown type";
    }
}

static bool parse_type(cursor *c, npy_array *array, file_error *error)
{
    if (take(c, "["))
        return file_fail(error, "holds a structured array; save the field that you need by itself");
    char descr[WORD_BYTES] = {0};
    if (!take_string(c, descr))
        return damaged(error, "a type such as '<f4'");

    array->big_endian = descr[0] == '>';
    const char *code = descr[0] && strchr("<>|=", descr[0]) ? descr + 1 : descr;
    array->type = (npy_type){(npy_kind)code[0], code[2] ? 0 : code[1] - '0'};
    if (!npy_type_name(array->type))
        return file_fail(error, "holds %s, '%s'; save integers or floats, as in array.astype('float32')",
                         describe_kind(code[0]), descr);
    return true;
}

static bool parse_shape(cursor *c, npy_array *array, file_error *error)
{
    if (!take(c, "("))
        return damaged(error, "a shape such as (2, 3)");
    array->rank = 0;
    for (bool more = true; !take(c, ")"); more = take(c, ",")) {
        int64_t size = 0;
        if (!more || !take_size(c, &size))
            return damaged(error, "a shape of sizes from 0 to 2^63 - 1");
        if (array->rank == NPY_MAX_RANK)
            return file_fail(error, "has more than %d axes", NPY_MAX_RANK);
        array->shape[array->rank++] = size;
    }
    return true;
}

static bool parse_order(cursor *c, bool *fortran_order, file_error *error)
{
    *fortran_order = take(c, "True");
    return *fortran_order || take(c, "False") || damaged(error, "True or False for 'fortran_order'");
}

static bool parse_header(cursor *c, npy_array *array, bool *fortran_order, file_error *error)
{
    static const char keys[] = "a dictionary of 'descr', 'fortran_order' and 'shape', once each";
    bool has_type = false;
    bool has_order = false;
    bool has_shape = false;
    if (!take(c, "{"))
        return damaged(error, keys);
    for (bool more = true; !take(c, "}"); more = take(c, ",")) {
        char key[WORD_BYTES];
        if (!more || !take_string(c, key) || !take(c, ":"))
            return damaged(error, keys);
        bool parsed = false;
        if (!has_type && strcmp(key, "descr") == 0)
            parsed = has_type = parse_type(c, array, error);
        else if (!has_order && strcmp(key, "fortran_order") == 0)
            parsed = has_order = parse_order(c, fortran_order, error);
        else if (!has_shape && strcmp(key, "shape") == 0)
            parsed = has_shape = parse_shape(c, array, error);
        else
            damaged(error, keys);
        if (!parsed)
            return false;
    }
    return (has_type && has_order && has_shape) || damaged(error, keys);
}

/* ---- Reading --------------------------------------------------------------------------------------- */

static uint64_t load_bits(const uint8_t *at, int bytes, bool big_endian)
{
    uint64_t bits = 0;
    for (int i = 0; i < bytes; i++)
        bits = bits << 8 | at[big_endian ? i : bytes - 1 - i];
    return bits;
}

static bool find_header(const uint8_t *bytes, size_t size, cursor *header, file_error *error)
{
    if (size == 0)
        return file_fail(error, "is empty");
    if (size >= 2 && memcmp(bytes, "PK", 2) == 0)
        return file_fail(error, "is a zip archive such as .npz; save one array by itself with numpy.save");
    if (size < VERSION_END || memcmp(bytes, magic, MAGIC_BYTES) != 0)
        return file_fail(error, "is not a .npy file; write one with numpy.save");

    const int version = bytes[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return file_fail(error, "has .npy version %d.%d; 1 to 3 can be read", version,
                         bytes[MAGIC_BYTES + 1]);
    const int length_bytes = version == 1 ? 2 : 4;
    const size_t start = VERSION_END + (size_t)length_bytes;
    const uint64_t length = size < start ? 0 : load_bits(bytes + VERSION_END, length_bytes, false);
    if (size < start + length)
        return file_fail(error, "is cut short: it ends inside its header");
    *header = (cursor){bytes + start, bytes + start + length};
    return true;
}

/* Sets the strides, and returns the bytes that the elements take, or -1 if that overflows. */
static int64_t lay_out(npy_array *array, bool fortran_order)
{
    int64_t elements = 1;
    for (int i = 0; i < array->rank; i++) {
        const int axis = fortran_order ? i : array->rank - 1 - i;
        array->strides[axis] = elements;
        if (__builtin_mul_overflow(elements, array->shape[axis], &elements))
            return -1;
    }
    int64_t bytes = 0;
    return __builtin_mul_overflow(elements, array->type.bytes, &bytes) ? -1 : bytes;
}

bool npy_parse(const uint8_t *bytes, size_t size, npy_array *array, file_error *error)
{
    *array = (npy_array){0};
    cursor header;
    bool fortran_order = false;
    if (!find_header(bytes, size, &header, error) || !parse_header(&header, array, &fortran_order, error))
        return false;

    array->data = header.end;
    const int64_t needed = lay_out(array, fortran_order);
    const int64_t present = bytes + size - array->data;
    if (needed < 0)
        return file_fail(error, "has a shape of more than 2^63 bytes");
    if (present < needed)
        return file_fail(error,
                         "is cut short: its shape needs %" PRId64 " bytes of data, and it has %" PRId64,
                         needed, present);
    if (present > needed)
        return file_fail(error, "has %" PRId64 " bytes after its array; a file must hold one array alone",
                         present - needed);
    return true;
}

double npy_load(const npy_array *array, int64_t offset)
{
    const int bytes = array->type.bytes;
    const uint64_t bits = load_bits(array->data + offset * bytes, bytes, array->big_endian);
    if (array->type.kind == NPY_SIGNED) {
        const int spare = 64 - 8 * bytes;
        return (double)((int64_t)(bits << spare) >> spare);
    }
    if (array->type.kind != NPY_FLOAT)
        return (double)bits;

    /* Every host that we run on is little-endian, so the members all start at the low bits. */
    const union {
        uint64_t bits;
        double f64;
        float f32;
        uint16_t f16;
    } value = {bits};
    if (bytes == 2)
        return ref_load(WK_F16, (const uint16_t[]){value.f16}, 0);
    return bytes == 4 ? value.f32 : value.f64;
}

long double npy_load_exactly(const npy_array *array, int64_t offset)
{
    if (array->type.kind == NPY_FLOAT || array->type.bytes < 8)
        return npy_load(array, offset);
    const uint64_t bits = load_bits(array->data + offset * 8, 8, array->big_endian);
    return array->type.kind == NPY_SIGNED ? (long double)(int64_t)bits : (long double)bits;
}

void npy_copy(const npy_array *array, int64_t offset, int64_t stride, int64_t count, uint8_t *to,
              int64_t to_stride)
{
    const int bytes = array->type.bytes;
    if (stride == 1 && to_stride == 1 && !array->big_endian) {
        memcpy(to, array->data + offset * bytes, (size_t)(count * bytes));
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits =
            load_bits(array->data + (offset + i * stride) * bytes, bytes, array->big_endian);
        memcpy(to + i * to_stride * bytes, &bits, (size_t)bytes);
    }
}

/* ---- Writing --------------------------------------------------------------------------------------- */

void npy_write_header(FILE *stream, npy_type type, int rank, const int64_t *shape)
{
    char text[64 + NPY_MAX_RANK * 24];
    int length = snprintf(text, sizeof text, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                          type.bytes == 1 ? '|' : '<', (char)type.kind, type.bytes);
    for (int axis = 0; axis < rank; axis++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%" PRId64 ", ", shape[axis]);
    length += snprintf(text + length, sizeof text - (size_t)length, "), }");

    const int start = VERSION_END + 2;
    const int padded = ((start + length) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - start;
    fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded & 0xff, padded >> 8, padded - 1, text);
}
