#include "tensor_file.h"

#include "reference/elements.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Axes ------------------------------------------------------------------------------------------ */

/* The logical axis that a file has at `position`. */
static int logical_axis(file_layout layout, int rank, int position)
{
    if (layout != CHANNELS_LAST || position == 0)
        return position;
    return position == rank - 1 ? 1 : position + 1;
}

/* The same memory, with the axes in a file's order. */
static wk_tensor in_file_order(const wk_tensor *tensor, file_layout layout)
{
    wk_tensor view = *tensor;
    view.shape[0] = 1; /* a scalar is walked as a row of one */
    for (int position = 0; position < tensor->rank; position++) {
        const int axis = logical_axis(layout, tensor->rank, position);
        view.shape[position] = tensor->shape[axis];
        view.strides[position] = tensor->strides[axis];
    }
    return view;
}

static int last_axis(const wk_tensor *view)
{
    return view->rank > 0 ? view->rank - 1 : 0;
}

/* Files are walked by rows along their last axis. This steps `index` to the next, if there is one. */
static bool next_row(const wk_tensor *view, int64_t *index)
{
    for (int axis = view->rank - 2; axis >= 0; axis--) {
        if (++index[axis] < view->shape[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}

static int64_t row_offset(int rank, const int64_t *strides, const int64_t *index)
{
    int64_t offset = 0;
    for (int axis = 0; axis < rank - 1; axis++)
        offset += index[axis] * strides[axis];
    return offset;
}

typedef struct {
    char text[NPY_MAX_RANK * 22];
} tuple_text;

static tuple_text format_tuple(const int64_t *values, int count)
{
    tuple_text result = {""};
    append_list(result.text, sizeof result.text, values, count, ", ");
    return result;
}

/* ---- Types ----------------------------------------------------------------------------------------- */

static bool is_fp8(wk_dtype dtype)
{
    return dtype == WK_F8E4M3 || dtype == WK_F8E5M2;
}

/* The type that a tensor travels as: its own if NumPy has it, or else one that holds its values. */
static wk_dtype carrier_of(wk_dtype dtype)
{
    if (dtype == WK_S4)
        return WK_S8;
    return dtype == WK_BF16 || is_fp8(dtype) ? WK_F32 : dtype;
}

static npy_type npy_type_of(wk_dtype dtype)
{
    if (dtype == WK_BOOL)
        return (npy_type){NPY_BOOL, 1};
    const npy_kind kind = dtype == WK_U8 ? NPY_UNSIGNED : ref_is_integer(dtype) ? NPY_SIGNED : NPY_FLOAT;
    return (npy_type){kind, wk_dtype_bits(carrier_of(dtype)) / 8};
}

static bool travels_as(wk_dtype dtype, npy_type type)
{
    return npy_type_of(dtype).kind == type.kind && npy_type_of(dtype).bytes == type.bytes;
}

static wk_dtype nearest_dtype(npy_type type)
{
    if (type.kind != NPY_FLOAT)
        return travels_as(WK_U8, type) ? WK_U8 : WK_S8;
    return type.bytes == 2 ? WK_F16 : WK_F32;
}

wk_dtype tensor_file_dtype(const tensor_file *file)
{
    const npy_type type = file->array.type;
    if (type.kind == NPY_BOOL)
        return WK_BOOL;
    if (type.kind == NPY_FLOAT || type.bytes == 1)
        return nearest_dtype(type);
    return type.bytes == 2 || travels_as(WK_S32, type) ? WK_S32 : WK_S64;
}

bool tensor_file_gives_way(const tensor_file *file, const tensor_file *to)
{
    const npy_type type = file->array.type, other = to->array.type;
    return type.bytes == 8 && other.kind == NPY_FLOAT && (type.kind != NPY_FLOAT || other.bytes < 8);
}

wk_dtype tensor_file_dtype_beside(const tensor_file *file, wk_dtype dtype)
{
    const bool mixes = (dtype == WK_S8 || dtype == WK_U8) && file->array.type.kind != NPY_FLOAT;
    return mixes && file->array.type.bytes == 1 ? nearest_dtype(file->array.type) : dtype;
}

exit_status tensor_file_common_dtype(const tensor_file *a, const tensor_file *b, wk_dtype *dtype)
{
    const npy_type first = a->array.type;
    const npy_type second = b->array.type;
    *dtype = nearest_dtype(tensor_file_gives_way(a, b) ? second : first);
    const bool integers = first.kind != NPY_FLOAT && second.kind != NPY_FLOAT;
    if (integers || *dtype == nearest_dtype(second) || tensor_file_gives_way(b, a))
        return EXIT_OK;
    return fail_for_file(a, "holds %s, but --%s=%s holds %s; choose a type for both with --dtype",
                         npy_type_name(first), b->flag, b->path, npy_type_name(second));
}

/* ---- Reading --------------------------------------------------------------------------------------- */

exit_status tensor_file_open(tensor_file *file, const char *flag, const char *path, file_layout layout)
{
    *file = (tensor_file){.flag = flag, .path = path, .layout = layout};
    if (!path)
        return EXIT_OK;
    file_error error;
    if (!file_read(path, &file->contents, &error) ||
        !npy_parse(file->contents.bytes, file->contents.size, &file->array, &error))
        return fail_for_file(file, "%s", error.text);
    for (int position = 0; position < file->array.rank; position++)
        file->shape[logical_axis(layout, file->array.rank, position)] = file->array.shape[position];
    return EXIT_OK;
}

static exit_status open_number(tensor_file *file, const char *flag, const char *text, double number)
{
    *file = (tensor_file){.flag = flag, .path = text, .is_number = true, .number = number};
    file->array = (npy_array){.type = {NPY_FLOAT, sizeof number}, .data = (const uint8_t *)&file->number};
    const float narrowed = (float)number;
    if (!isfinite(narrowed) || (narrowed == 0 && (number != 0 || errno == ERANGE)))
        return fail(EXIT_BAD_INPUT,
                    "--%s is '%.100s'; it must be a finite number that f32 can hold, or a file", flag, text);
    return EXIT_OK;
}

exit_status tensor_file_open_values(tensor_file *file, const char *flag, const char *text)
{
    char *end = NULL;
    errno = 0;
    const double number = text ? strtod(text, &end) : 0;
    TRY(text && !*end ? open_number(file, flag, text, number)
                      : tensor_file_open(file, flag, text, CHANNELS_FIRST));
    if (text && tensor_file_count(file) == 1) {
        file->array.rank = 1;
        file->shape[0] = file->array.shape[0] = file->array.strides[0] = 1;
    }
    return EXIT_OK;
}

int64_t tensor_file_count(const tensor_file *file)
{
    uint64_t count = 1; /* it can wrap only on the way to a size of 0 */
    for (int axis = 0; axis < file->array.rank; axis++)
        count *= (uint64_t)file->array.shape[axis];
    return (int64_t)count;
}

double tensor_file_first(const tensor_file *file, double otherwise)
{
    return file->path && tensor_file_count(file) > 0 ? npy_load(&file->array, 0) : otherwise;
}

double tensor_file_largest(const tensor_file *file)
{
    double largest = 0;
    for (int64_t i = tensor_file_count(file); i-- > 0;)
        largest = fmax(largest, fabs(npy_load(&file->array, i)));
    return largest;
}

exit_status tensor_file_expect_whole(const tensor_file *file, double lowest, double highest)
{
    for (int64_t i = 0; i < tensor_file_count(file); i++) {
        const double value = npy_load(&file->array, i);
        if (!(value >= lowest && value <= highest && value == nearbyint(value)))
            return fail_for_file(file, "gives %.10g; it must give a whole number from %.10g to %.10g", value,
                                 lowest, highest);
    }
    return EXIT_OK;
}

exit_status tensor_file_zero_point(const tensor_file *file, double lowest, double highest,
                                   int32_t *zero_point)
{
    if (!file->path)
        return EXIT_OK;
    if (tensor_file_count(file) != 1)
        return fail_for_file(file, "holds %" PRId64 " values; it must hold one", tensor_file_count(file));
    TRY(tensor_file_expect_whole(file, lowest, highest));
    *zero_point = (int32_t)tensor_file_first(file, 0);
    return EXIT_OK;
}

void tensor_file_close(tensor_file *file)
{
    file_release(&file->contents);
}

exit_status tensor_file_expect_shape(const tensor_file *file, const wk_tensor *tensor, const char *meaning)
{
    const npy_array *array = &file->array;
    const wk_tensor view = in_file_order(tensor, file->layout);
    if (array->rank == view.rank &&
        memcmp(array->shape, view.shape, (size_t)view.rank * sizeof(int64_t)) == 0)
        return EXIT_OK;
    return fail_for_file(file, "has shape (%s); it must have (%s), %s",
                         format_tuple(array->shape, array->rank).text,
                         format_tuple(view.shape, view.rank).text, meaning);
}

static bool is_in_range(wk_dtype dtype, double value)
{
    if (is_fp8(dtype)) /* rounding to it saturates */
        return !(fabs(value) > ref_highest(dtype));
    if (!ref_is_integer(dtype))
        return !isfinite(value) || isfinite(ref_round(dtype, value));
    const double whole = nearbyint(value);
    return whole >= ref_lowest(dtype) && whole <= ref_highest(dtype) && whole < 0x1p63;
}

/* Adds to `rounded` the values that changed. */
static exit_status load_row(const tensor_file *file, const wk_tensor *view, int64_t *index, void *data,
                            int64_t *rounded)
{
    const npy_array *array = &file->array;
    const wk_dtype dtype = view->dtype;
    const int last = last_axis(view);
    const int64_t from = row_offset(view->rank, array->strides, index);
    const int64_t to = row_offset(view->rank, view->strides, index);

    if (carrier_of(dtype) == dtype && travels_as(dtype, array->type)) {
        npy_copy(array, from, array->strides[last], view->shape[last],
                 (uint8_t *)data + to * array->type.bytes, view->strides[last]);
        return EXIT_OK;
    }
    for (int64_t i = 0; i < view->shape[last]; i++) {
        const double value = npy_load(array, from + i * array->strides[last]);
        const bool is_long = array->type.kind != NPY_FLOAT && fabs(value) >= 0x1p53; /* for a double */
        const long double exact = is_long ? npy_load_exactly(array, from + i * array->strides[last]) : 0;
        if (is_long && dtype == WK_S64 ? exact > INT64_MAX : !is_in_range(dtype, value)) {
            index[last] = i;
            return fail_for_file(file,
                                 "holds %.10g at [%s]; %s holds %.10g to %.10g, and --dtype chooses the type",
                                 value, format_tuple(index, view->rank).text, wk_dtype_name(dtype),
                                 ref_lowest(dtype), ref_highest(dtype));
        }
        if (is_long && dtype == WK_S64) {
            ((int64_t *)data)[to + i * view->strides[last]] = (int64_t)exact;
            continue;
        }
        *rounded += (is_long && exact != value) || (!isnan(value) && ref_round(dtype, value) != value);
        ref_store(dtype, data, to + i * view->strides[last], value);
    }
    return EXIT_OK;
}

exit_status tensor_file_load(const tensor_file *file, const wk_tensor *tensor, void *data, int64_t *rounded)
{
    *rounded = 0;
    if (wk_tensor_bytes(tensor) == 0)
        return EXIT_OK;
    const wk_tensor view = in_file_order(tensor, file->layout);
    int64_t index[WK_MAX_RANK] = {0};
    do {
        TRY(load_row(file, &view, index, data, rounded));
    } while (next_row(&view, index));
    return EXIT_OK;
}

void tensor_file_note_conversion(const tensor_file *file, wk_dtype dtype, int64_t rounded)
{
    if (!file->is_number && (rounded > 0 || !travels_as(dtype, file->array.type)))
        note("--%s=%s was converted from %s to %s, which rounded %" PRId64 " of its values", file->flag,
             file->path, npy_type_name(file->array.type), wk_dtype_name(dtype), rounded);
}

/* ---- Writing --------------------------------------------------------------------------------------- */

static void write_row(FILE *stream, const wk_tensor *view, const void *data, int64_t offset)
{
    const wk_dtype carrier = carrier_of(view->dtype);
    const int bytes = wk_dtype_bits(carrier) / 8;
    const int64_t length = view->shape[last_axis(view)];
    const int64_t stride = view->strides[last_axis(view)];
    if (carrier == view->dtype && stride == 1) {
        fwrite((const uint8_t *)data + offset * bytes, (size_t)bytes, (size_t)length, stream);
        return;
    }
    for (int64_t i = 0; i < length; i++) {
        const int64_t index = offset + i * stride;
        _Alignas(float) uint8_t widened[sizeof(float)];
        if (carrier != view->dtype)
            ref_store(carrier, widened, 0, ref_load(view->dtype, data, index));
        fwrite_unlocked(carrier == view->dtype ? (const uint8_t *)data + index * bytes : widened,
                        (size_t)bytes, 1, stream);
    }
}

void tensor_file_write(FILE *stream, const wk_tensor *tensor, const void *data, file_layout layout)
{
    const wk_tensor view = in_file_order(tensor, layout);
    npy_write_header(stream, npy_type_of(view.dtype), view.rank, view.shape);
    if (wk_tensor_bytes(tensor) == 0)
        return;
    int64_t index[WK_MAX_RANK] = {0};
    do {
        write_row(stream, &view, data, row_offset(view.rank, view.strides, index));
    } while (!ferror(stream) && next_row(&view, index));
}
