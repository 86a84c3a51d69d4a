#include "launch_argument.h"

#include "interrupts.h"

#include "reference/elements.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A file's own type is the first that it fits. */
static const launch_type types[] = {
    {"f64", {NPY_FLOAT, 8}, 8, 0},
    {"f32", {NPY_FLOAT, 4}, 4, WK_F32},
    {"f16", {NPY_FLOAT, 2}, 2, WK_F16},
    {"bf16", {NPY_FLOAT, 4}, 2, WK_BF16},
    {"f8e4m3", {NPY_FLOAT, 4}, 1, WK_F8E4M3},
    {"f8e5m2", {NPY_FLOAT, 4}, 1, WK_F8E5M2},
    {"i8", {NPY_SIGNED, 1}, 1, 0},
    {"i16", {NPY_SIGNED, 2}, 2, 0},
    {"i32", {NPY_SIGNED, 4}, 4, 0},
    {"i64", {NPY_SIGNED, 8}, 8, 0},
    {"u8", {NPY_UNSIGNED, 1}, 1, 0},
    {"u16", {NPY_UNSIGNED, 2}, 2, 0},
    {"u32", {NPY_UNSIGNED, 4}, 4, 0},
    {"u64", {NPY_UNSIGNED, 8}, 8, 0},
    {"bool", {NPY_BOOL, 1}, 1, 0},
};

/* The other commands say s32 for i32. */
static const launch_type *type_named(const char *name)
{
    for (const launch_type *type = types; type < types + COUNT_OF(types); type++)
        if (strcmp(name, type->name) == 0 ||
            (name[0] == 's' && type->name[0] == 'i' && strcmp(name + 1, type->name + 1) == 0))
            return type;
    return NULL;
}

static const launch_type *type_of_file(npy_type held)
{
    const launch_type *type = types;
    while (type->in_files.kind != held.kind || type->in_files.bytes != held.bytes)
        type++;
    return type;
}

/* ---- Values ---------------------------------------------------------------------------------------- */

/* These give false for a value that the type cannot hold. Floating-point values may be rounded. */
static bool store_float(const launch_type *type, double value, uint8_t *to)
{
    if (!type->rounded) {
        memcpy(to, &value, sizeof value);
        return true;
    }
    ref_store(type->rounded, to, 0, value);
    return ref_is_fp8(type->rounded) ? !(fabs(value) > ref_highest(type->rounded))
                                     : !isfinite(value) || isfinite(ref_round(type->rounded, value));
}

static bool store_integer(const launch_type *type, bool is_negative, uint64_t magnitude, uint8_t *to)
{
    const bool is_signed = type->in_files.kind == NPY_SIGNED;
    const uint64_t highest =
        type->in_files.kind == NPY_BOOL ? 1 : UINT64_MAX >> (64 - 8 * type->bytes + is_signed);
    const uint64_t bits = is_negative ? 0 - magnitude : magnitude;
    memcpy(to, &bits, (size_t)type->bytes);
    return is_negative && magnitude > 0 ? is_signed && magnitude - 1 <= highest : magnitude <= highest;
}

static bool store_number(const launch_type *type, double value, uint8_t *to)
{
    if (type->in_files.kind == NPY_FLOAT)
        return store_float(type, value, to);
    /* From here on a double may have been rounded on its way from a file. */
    return fabs(value) < 0x1p53 && value == floor(value) &&
           store_integer(type, value < 0, (uint64_t)fabs(value), to);
}

static bool store_text(const launch_type *type, const char *text, uint8_t *to)
{
    char *end = NULL;
    const char *digits = text + (*text == '-');
    errno = 0;
    if (type->in_files.kind == NPY_FLOAT)
        return store_float(type, strtod(text, &end), to) && end != text && !*end && errno == 0;
    const int base = strncmp(digits, "0x", 2) == 0 ? 16 : 10;
    return *digits >= '0' && *digits <= '9' &&
           store_integer(type, *text == '-', strtoull(digits, &end, base), to) && !*end && errno == 0;
}

/* ---- Arrays ---------------------------------------------------------------------------------------- */

static exit_status allocate(launch_argument *a, const char *path)
{
    int64_t bytes = a->type->bytes;
    bool fits = true, is_empty = false;
    for (int axis = 0; axis < a->rank; axis++) {
        fits &= !__builtin_mul_overflow(bytes, a->shape[axis], &bytes);
        is_empty |= a->shape[axis] == 0;
    }
    a->count = is_empty ? 0 : bytes / a->type->bytes;
    a->host = fits || is_empty ? calloc((size_t)a->count + 1, (size_t)a->type->bytes) : NULL;
    return a->host ? EXIT_OK : fail(EXIT_BAD_INPUT, "%s is too large for the host's memory", path);
}

/* Of the element that is number `index` in C order. */
static int64_t offset_in(const npy_array *array, int64_t index)
{
    int64_t offset = 0;
    for (int axis = array->rank - 1; axis >= 0; index /= array->shape[axis--])
        offset += index % array->shape[axis] * array->strides[axis];
    return offset;
}

static exit_status load(launch_argument *a, const npy_array *array)
{
    const launch_type *own = a->file_type = type_of_file(array->type);
    a->names_type = a->type != NULL;
    a->type = a->type ? a->type : own;
    a->rank = array->rank;
    memcpy(a->shape, array->shape, sizeof a->shape);
    TRY(allocate(a, a->input));
    const int bytes = a->type->bytes;
    for (int64_t i = 0; i < a->count; i++) {
        const int64_t offset = offset_in(array, i);
        uint8_t *to = a->host + i * bytes;
        for (int byte = 0; a->type == own && byte < bytes; byte++)
            to[byte] = array->data[offset * bytes + (array->big_endian ? bytes - 1 - byte : byte)];
        if (a->type != own && !store_number(a->type, npy_load(array, offset), to))
            return fail(EXIT_BAD_INPUT, "%s holds %.10g, which cannot be converted to %s", a->input,
                        npy_load(array, offset), a->type->name);
    }
    return EXIT_OK;
}

static exit_status read_input(launch_argument *a)
{
    file_contents contents = {0};
    npy_array array;
    file_error error;
    const bool parsed =
        file_read(a->input, &contents, &error) && npy_parse(contents.bytes, contents.size, &array, &error);
    const exit_status status =
        parsed ? load(a, &array) : (exit_status)fail(EXIT_BAD_INPUT, "%s %s", a->input, error.text);
    file_release(&contents);
    return status;
}

/* ---- The text -------------------------------------------------------------------------------------- */

/* Takes the last word off, or gives NULL. */
static const char *cut_last(char *words)
{
    char *colon = strrchr(words, ':');
    if (colon)
        *colon++ = '\0';
    return colon;
}

static const launch_type *cut_type(char *words)
{
    const char *colon = strrchr(words, ':');
    return colon && type_named(colon + 1) ? type_named(cut_last(words)) : NULL;
}

static bool parse_shape(launch_argument *a, const char *text)
{
    for (char *end = NULL; text && *text >= '0' && *text <= '9' && a->rank < NPY_MAX_RANK; text = end + 1) {
        errno = 0;
        a->shape[a->rank++] = strtoll(text, &end, 10);
        if (*end != 'x' || errno)
            return !*end && !errno;
    }
    return false;
}

static bool parse_array(launch_argument *a, const char *role, char *rest)
{
    if (strcmp(role, "out") == 0) {
        a->output = rest;
        return parse_shape(a, cut_last(rest)) && (a->type = cut_type(rest));
    }
    a->input = rest;
    a->type = cut_type(rest);
    return strcmp(role, "in") == 0 || (strcmp(role, "inout") == 0 && (a->output = cut_last(rest)));
}

exit_status launch_argument_parse(launch_argument *a, const char *text)
{
    *a = (launch_argument){.words = strdup(text), .value_bytes = sizeof(void *)};
    if (!a->words)
        return fail_for_memory();
    if (strcmp(text, "null") == 0)
        return EXIT_OK;
    char *rest = a->words;
    const char *first = strsep(&rest, ":");
    if (rest && type_named(first)) {
        a->type = type_named(first);
        a->value_bytes = (size_t)a->type->bytes;
        return store_text(a->type, rest, a->value.scalar)
                   ? EXIT_OK
                   : fail(EXIT_BAD_INPUT, "the argument '%.100s' must give a number that %s can hold", text,
                          first);
    }
    if (!rest || !parse_array(a, first, rest) || !*rest || (a->output && !*a->output))
        return fail(
            EXIT_BAD_INPUT,
            "the argument '%.100s' must be in:FILE[:TYPE], out:FILE:TYPE:64x64, inout:FILE:FILE[:TYPE], "
            "TYPE:NUMBER or null, where a TYPE is " LAUNCH_TYPE_NAMES,
            text);
    return EXIT_OK;
}

exit_status launch_argument_read(launch_argument *a, const char *text)
{
    TRY(launch_argument_parse(a, text));
    if (!a->input && !a->output)
        return EXIT_OK;
    file_error error;
    if (a->output && !check_writable(a->output, &error))
        return fail(EXIT_BAD_INPUT, "%s %s", a->output, error.text);
    return a->input ? read_input(a) : allocate(a, a->output);
}

/* ---- To the GPU and back --------------------------------------------------------------------------- */

exit_status launch_argument_upload(launch_argument *a, wk_device *device)
{
    if (!a->host)
        return EXIT_OK;
    char shape[NPY_MAX_RANK * 22] = "";
    append_list(shape, sizeof shape, a->shape, a->rank, ", ");
    say(a->input ? "input" : "output", "%s, as %s (%s)", a->input ? a->input : a->output, a->type->name,
        shape);
    if (a->input && a->type != a->file_type)
        note("%s was converted from %s to %s", a->input, npy_type_name(a->file_type->in_files),
             a->type->name);
    else if (a->input && !a->names_type && a->type->bytes == 8)
        note("the kernel gets %s as %s, NumPy's default; :%c32 after the argument would convert it", a->input,
             npy_type_name(a->type->in_files), a->type->name[0]);
    TRY(from_library(wk_allocate(device, a->count * a->type->bytes, &a->value.device)));
    return from_library(wk_upload(device, a->value.device, a->host, a->count * a->type->bytes, NULL));
}

exit_status launch_argument_draft(launch_argument *a, wk_device *device)
{
    if (!a->output)
        return EXIT_OK;
    const launch_type *type = a->type;
    file_error error;
    TRY(from_library(wk_download(device, a->host, a->value.device, a->count * type->bytes, NULL)));
    if (!file_draft_open(&a->draft, a->output, &error))
        return fail(EXIT_RUN_FAILED, "%s %s", a->output, error.text);
    npy_write_header(a->draft.stream, type->in_files, a->rank, a->shape);
    const bool widens = type->bytes < type->in_files.bytes;
    for (int64_t i = 0; widens && i < a->count; i++)
        fwrite(&(float){(float)ref_load(type->rounded, a->host, i)}, sizeof(float), 1, a->draft.stream);
    if (!widens)
        fwrite(a->host, (size_t)type->bytes, (size_t)a->count, a->draft.stream);
    return file_draft_close(&a->draft, &error) ? EXIT_OK
                                               : fail(EXIT_RUN_FAILED, "%s %s", a->output, error.text);
}

void launch_argument_free(launch_argument *a, wk_device *device)
{
    if (a->host)
        wk_free(device, a->value.device);
    free(a->host);
    free(a->words);
}
