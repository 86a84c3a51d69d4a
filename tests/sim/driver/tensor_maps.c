/* Encodes tensor maps, within the limits that cuda.h documents. */
#include "driver/standin.h"

#include "engine/map.h"

#include <string.h>

static CUresult check_within(const char *name, int axis, int64_t value, int64_t lowest, int64_t highest)
{
    if (value >= lowest && value <= highest)
        return CUDA_SUCCESS;
    if (axis < 0)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s is %lld; it must be from %lld to %lld", name,
                          (long long)value, (long long)lowest, (long long)highest);
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s[%d] is %lld; it must be from %lld to %lld", name, axis,
                      (long long)value, (long long)lowest, (long long)highest);
}

static CUresult check_multiple(const char *name, uint64_t value, unsigned factor)
{
    if (value % factor == 0)
        return CUDA_SUCCESS;
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s is %llu; it must be a multiple of %u", name, (u64)value,
                      factor);
}

static CUresult set_axes(sim_map *map, const uint64_t *shape, const uint64_t *strides, const uint32_t *steps)
{
    for (int axis = 0; axis < map->rank; axis++) {
        TRY(check_within("globalDim", axis, (int64_t)shape[axis], 1, 1LL << 32));
        TRY(check_within("elementStrides", axis, steps[axis], 1, 8));
        map->last[axis] = (u32)(shape[axis] - 1);
        map->step[axis] = (u8)steps[axis];
    }
    for (int axis = 0; axis < map->rank - 1; axis++) {
        TRY(check_within("globalStrides", axis, (int64_t)strides[axis], 0, (1LL << 40) - 1));
        TRY(check_multiple("an entry of globalStrides", strides[axis], 16));
        map->strides[axis] = strides[axis];
    }
    return CUDA_SUCCESS;
}

static CUresult set_tensor(sim_map *map, CUtensorMapDataType type, void *address, const uint64_t *shape,
                           const uint64_t *strides, const uint32_t *steps)
{
    if (sim_current_chip()->capability < 90)
        return sim_refuse(ERROR_NOT_SUPPORTED, "tensor maps need sm_90");
    if (type > CU_TENSOR_MAP_DATA_TYPE_UINT32)
        return sim_refuse(ERROR_NOT_SUPPORTED, "the simulator does not model tensorDataType %d", type);
    TRY(check_multiple("globalAddress", (uintptr_t)address, 16));
    map->address = address;
    map->mark = SIM_MAP_MARK;
    map->element_bytes = (u8)(1 << type);
    return set_axes(map, shape, strides, steps);
}

static CUresult finish(CUtensorMap *opaque, sim_map *map, CUtensorMapInterleave interleave,
                       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                       CUtensorMapFloatOOBfill fill)
{
    TRY(check_multiple("the address of tensorMap", (uintptr_t)opaque, 64));
    TRY(check_within("l2Promotion", -1, promotion, 0, 3));
    if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE ||
        swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
        return sim_refuse(ERROR_NOT_SUPPORTED,
                          "the simulator models no interleave, NaN fill or swizzle atoms");

    const int row_bytes = map->box[0] * map->element_bytes;
    map->swizzle_span = (u8)(16 << swizzle);
    TRY(check_multiple("a box's row, in bytes,", (uint64_t)row_bytes, 16));
    if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) {
        TRY(check_within("a swizzled box's row, in bytes,", -1, row_bytes, 16, map->swizzle_span));
        if (row_bytes < map->swizzle_span)
            return sim_refuse(ERROR_NOT_SUPPORTED,
                              "the simulator does not model rows shorter than their swizzle");
    }
    memset((void *)opaque, 0, sizeof *opaque);
    memcpy((void *)opaque, map, sizeof *map);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *opaque, CUtensorMapDataType type, uint32_t rank, void *address,
                                const uint64_t *shape, const uint64_t *strides, const uint32_t *box,
                                const uint32_t *steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill)
{
    ENTER(CONTEXT);
    TRY(check_within("tensorRank", -1, rank, 1, SIM_MAX_RANK));
    sim_map map = {.rank = (u8)rank};
    TRY(set_tensor(&map, type, address, shape, strides, steps));
    for (int axis = 0; axis < map.rank; axis++) {
        TRY(check_within("boxDim", axis, box[axis], 1, 256));
        map.box[axis] = (u16)box[axis];
    }
    return finish(opaque, &map, interleave, swizzle, promotion, fill);
}

static CUresult set_corners(sim_map *map, const int *lower, const int *upper)
{
    const int spatial = map->rank - 2, reach = spatial == 1 ? 32768 : spatial == 2 ? 128 : 16;
    for (int i = 0; i < spatial; i++) {
        TRY(check_within("pixelBoxLowerCorner", i, lower[i], -reach, reach - 1));
        TRY(check_within("pixelBoxUpperCorner", i, upper[i], -reach, reach - 1));
        if (lower[i] > (int64_t)map->last[i + 1] + upper[i])
            return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the corners enclose nothing along spatial axis %d",
                              i);
        map->lower[i + 1] = (int16_t)lower[i];
        map->upper[i + 1] = (int16_t)upper[i];
    }
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *opaque, CUtensorMapDataType type, uint32_t rank, void *address,
                                 const uint64_t *shape, const uint64_t *strides, const int *lower,
                                 const int *upper, uint32_t channels, uint32_t pixels, const uint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
{
    ENTER(CONTEXT);
    TRY(check_within("tensorRank", -1, rank, 3, SIM_MAX_RANK));
    TRY(check_within("channelsPerPixel", -1, channels, 1, 256));
    TRY(check_within("pixelsPerColumn", -1, pixels, 1, 1024));
    sim_map map = {.rank = (u8)rank, .box = {(u16)channels}, .pixels = (u16)pixels};
    TRY(set_tensor(&map, type, address, shape, strides, steps));
    TRY(set_corners(&map, lower, upper));
    return finish(opaque, &map, interleave, swizzle, promotion, fill);
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *opaque, void *address)
{
    ENTER(CONTEXT);
    sim_map *map = (sim_map *)opaque;
    TRY(check_multiple("the address of tensorMap", (uintptr_t)map, 64));
    TRY(check_multiple("globalAddress", (uintptr_t)address, 16));
    if (map->mark != SIM_MAP_MARK)
        return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the tensor map was never encoded");
    map->address = address;
    return CUDA_SUCCESS;
}
