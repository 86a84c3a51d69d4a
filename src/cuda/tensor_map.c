#include "cuda/tensor_map.h"

#include "cuda/context.h"

#include <inttypes.h>

/* The driver checks only its alignment, and every run replaces it. */
#define NO_ADDRESS ((void *)4096)

/* What the two encoders share, in the driver's types. */
typedef struct {
    CUtensorMapDataType type;
    uint32_t rank;
    uint64_t shape[WK_MAP_MAX_RANK], strides[WK_MAP_MAX_RANK]; /* strides start at axis 1 */
    uint32_t steps[WK_MAP_MAX_RANK];
    CUtensorMapSwizzle swizzle;
} map_layout;

static map_layout layout_of(const wk_map_tensor *tensor, int row_elements)
{
    const int row_bytes = row_elements * tensor->element_bytes;
    map_layout layout = {
        .type = tensor->element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                : tensor->element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                             : CU_TENSOR_MAP_DATA_TYPE_UINT32,
        .rank = (uint32_t)tensor->rank,
        .swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                   : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                   : row_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                     : CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    for (int i = 0; i < tensor->rank; i++) {
        layout.shape[i] = (uint64_t)tensor->shape[i];
        layout.steps[i] = 1;
        if (i > 0)
            layout.strides[i - 1] = (uint64_t)tensor->stride_bytes[i];
    }
    return layout;
}

/* Drivers up to CUDA 13.1 may leave bit 85 of a map set, tiled or im2col, when the tensor spans less than
 * 128 KiB. It then has to be clear, or the copy engine of some GPUs faults. */
static void correct_small_map(const wk_map_tensor *tensor, tensor_map *map)
{
    double span = (double)tensor->shape[0] * tensor->element_bytes;
    for (int i = 1; i < tensor->rank; i++)
        span += (double)(tensor->shape[i] - 1) * (double)tensor->stride_bytes[i];
    if (wk_driver.version <= 13010 && span < 128 * 1024)
        map->opaque[1] &= ~(1ULL << 21);
}

/* The driver does not say which number it dislikes, so the message lists them. */
static wk_status finish(const wk_map_tensor *tensor, tensor_map *map, wk_status status)
{
    if (status == WK_OK)
        correct_small_map(tensor, map);
    for (int i = 0; status != WK_OK && i < tensor->rank; i++)
        wk_set_error("%s%s %" PRId64 " (stride %" PRId64 " bytes)", wk_last_error(),
                     i ? " x" : "; the tensor is", tensor->shape[i],
                     i ? tensor->stride_bytes[i] : tensor->element_bytes);
    return status;
}

wk_status wk_tensor_map_tiled(wk_device *device, const wk_map_tensor *tensor, const int *box, tensor_map *map)
{
    const map_layout layout = layout_of(tensor, box[0]);
    uint32_t extent[WK_MAP_MAX_RANK] = {0};
    for (int i = 0; i < tensor->rank; i++)
        extent[i] = (uint32_t)box[i];

    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    const wk_status status =
        WK_CU(cuTensorMapEncodeTiled, map, layout.type, layout.rank, NO_ADDRESS, layout.shape, layout.strides,
              extent, layout.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return wk_gpu_leave(&scope, finish(tensor, map, status));
}

wk_status wk_tensor_map_im2col(wk_device *device, const wk_map_tensor *tensor, const wk_im2col_walk *walk,
                               tensor_map *map)
{
    map_layout layout = layout_of(tensor, walk->channels);
    for (int i = 0; i < tensor->rank - 2; i++)
        layout.steps[i + 1] = (uint32_t)walk->step[i];

    /* The corners go fastest axis first, like all else, although cuda.h speaks of {D, H, W}. */
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    const wk_status status =
        WK_CU(cuTensorMapEncodeIm2col, map, layout.type, layout.rank, NO_ADDRESS, layout.shape,
              layout.strides, walk->lower, walk->upper, (uint32_t)walk->channels, (uint32_t)walk->pixels,
              layout.steps, CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return wk_gpu_leave(&scope, finish(tensor, map, status));
}

wk_status wk_tensor_map_point(wk_device *device, tensor_map *map, const void *address)
{
    wk_gpu_scope scope;
    WK_TRY(wk_gpu_enter(device, &scope));
    return wk_gpu_leave(&scope, WK_CU(cuTensorMapReplaceAddress, map, (void *)address));
}
