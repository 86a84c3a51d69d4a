/* A .npy file. What is accepted is converted to several types, written, and read again. */
#include "fuzz.h"
#include "tensor_file.h"

#include "reference/elements.h"

#include <math.h>

static void write_and_compare(const tensor_file *file, const wk_tensor *tensor, const void *elements)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    REQUIRE(stream);
    tensor_file_write(stream, tensor, elements, NO_CHANNELS);
    REQUIRE(fclose(stream) == 0);

    const npy_array *old = &file->array;
    npy_array written;
    file_error error;
    REQUIRE(npy_parse((const uint8_t *)bytes, size, &written, &error));
    REQUIRE(written.rank == old->rank && memcmp(written.shape, old->shape, sizeof old->shape) == 0);
    for (int64_t i = 0; i < tensor_file_count(file); i++) {
        int64_t offset = 0;
        for (int axis = 0; axis < old->rank; axis++)
            offset += i / written.strides[axis] % old->shape[axis] * old->strides[axis];
        const double expected = ref_round(tensor->dtype, npy_load(old, offset)), got = npy_load(&written, i);
        REQUIRE(got == expected || (isnan(got) && isnan(expected)) || old->type.kind == NPY_BOOL);
    }
    free(bytes);
}

static void convert(const tensor_file *file, wk_dtype dtype)
{
    const wk_tensor tensor = wk_tensor_contiguous(dtype, file->array.rank, file->array.shape);
    const int64_t bytes = wk_tensor_bytes(&tensor);
    void *elements = bytes < 0 ? NULL : calloc((size_t)bytes + !bytes, 1);
    int64_t rounded = 0;
    if (elements && tensor_file_load(file, &tensor, elements, &rounded) == EXIT_OK)
        write_and_compare(file, &tensor, elements);
    free(elements);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const wk_dtype dtypes[] = {WK_F32, WK_F16, WK_BF16, WK_F8E4M3, WK_S64, WK_U8, WK_S4, WK_BOOL};
    tensor_file file = {"input", "x.npy", .layout = NO_CHANNELS};
    file_error error = {""};
    const bool parsed = npy_parse(data, size, &file.array, &error);
    REQUIRE(parsed == !*error.text);
    for (int i = 0; parsed && i < COUNT_OF(dtypes); i++)
        convert(&file, dtypes[i]);
    return 0;
}
