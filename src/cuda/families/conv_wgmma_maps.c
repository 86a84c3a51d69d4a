/* All the maps count channels in bytes, so that one description serves every type. */
#include "cuda/families/conv_wgmma_maps.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"
#include "cuda/tensor_map.h"

/* The copy engine's limits. An im2col map has so many bits for each corner and each tap offset. */
enum { MAP_ALIGNMENT = 16, MAX_TRAVERSAL_STRIDE = 8, MAX_BOX = 256, IM2COL_BITS_2D = 8, IM2COL_BITS_3D = 5 };
static const int64_t max_map_stride = INT64_C(1) << 40;

/* From the fastest to the slowest. */
static const int pixel_axes[] = {WK_AXIS_WIDTH, WK_AXIS_HEIGHT, WK_AXIS_DEPTH, WK_AXIS_BATCH};
enum { FROM_WIDTH = 0, FROM_DEPTH = 2 };

static int64_t stride_bytes(const wk_tensor *tensor, int axis)
{
    return tensor->strides[axis] * wk_dtype_bits(tensor->dtype) / 8;
}

static int64_t channel_bytes(const wk_tensor *tensor)
{
    return wk_divide_up(tensor->shape[WK_AXIS_CHANNEL] * wk_dtype_bits(tensor->dtype), 8);
}

/* The stride of pixel_axes[first] and all slower ones taken as one axis, or -1 if they are not evenly spaced.
 */
static int64_t merged_stride(const wk_tensor *tensor, int first)
{
    int64_t spacing = wk_round_up(channel_bytes(tensor), MAP_ALIGNMENT), length = 1;
    for (int index = first; index < WK_COUNT(pixel_axes); index++) {
        const int axis = pixel_axes[index];
        if (length == 1 && tensor->shape[axis] > 1)
            spacing = stride_bytes(tensor, axis);
        if (tensor->shape[axis] > 1 && stride_bytes(tensor, axis) != spacing * length)
            return -1;
        length *= tensor->shape[axis];
    }
    return spacing;
}

/* Keeps the pixel axes before `first` and merges the rest; then adds axes of length 1 up to `rank`. */
static wk_map_tensor merged_from(const wk_tensor *tensor, int first, int rank)
{
    wk_map_tensor merged = {1, rank, {channel_bytes(tensor), 1, 1, 1, 1}, {1}};
    for (int index = 1; index < rank; index++)
        merged.stride_bytes[index] = wk_round_up(merged.shape[0], MAP_ALIGNMENT);
    for (int index = 0; index < WK_COUNT(pixel_axes); index++) {
        merged.shape[1 + wk_min(index, first)] *= tensor->shape[pixel_axes[index]];
        if (index < first && tensor->shape[pixel_axes[index]] > 1)
            merged.stride_bytes[1 + index] = stride_bytes(tensor, pixel_axes[index]);
    }
    merged.stride_bytes[1 + first] = merged_stride(tensor, first);
    return merged;
}

bool wk_fits_copy_engine(const wk_tensor *tensor)
{
    for (int index = 0; index < WK_COUNT(pixel_axes); index++) {
        const int64_t bits = tensor->strides[pixel_axes[index]] * wk_dtype_bits(tensor->dtype);
        if (tensor->shape[pixel_axes[index]] > 1 &&
            (bits == 0 || bits % 128 != 0 || bits / 8 >= max_map_stride))
            return false;
    }
    return tensor->strides[WK_AXIS_CHANNEL] == 1 && tensor->alignment >= MAP_ALIGNMENT &&
           tensor->shape[WK_AXIS_CHANNEL] * wk_dtype_bits(tensor->dtype) % 128 == 0;
}

bool wk_is_matrix(const wk_tensor *tensor)
{
    return wk_fits_copy_engine(tensor) && merged_stride(tensor, FROM_WIDTH) > 0;
}

/* From the filter's first tap to its last, in input pixels. */
static int64_t reach(const wk_conv_axis *axis)
{
    return (axis->filter - 1) * axis->dilation;
}

/* How far the filter's last position lies from the input's last pixel. */
static int64_t upper_corner(const wk_conv_axis *axis)
{
    return (axis->out - 1) * axis->stride - axis->pad_before - (axis->in - 1);
}

static bool is_pointwise(const wk_conv_axis *axis)
{
    return axis->filter == 1 && axis->stride == 1 && axis->pad_before == 0 && axis->out == axis->in;
}

bool wk_conv_has_depth(const wk_conv_geometry *conv)
{
    return conv->depth.in > 1 || !is_pointwise(&conv->depth);
}

int64_t wk_patch_side(const wk_conv_axis *axis)
{
    return (PATCH_SIDE - 1) * axis->stride + reach(axis) + 1;
}

/* The eight rows of a descriptor are adjacent, but its groups of eight need not be. */
static bool fits_patch(const wk_conv_axis *height, const wk_conv_axis *width)
{
    return width->stride == 1 && height->stride <= height->filter &&
           wk_max(wk_patch_side(height), wk_patch_side(width)) <= MAX_BOX;
}

static bool fits_im2col(const wk_conv_axis *axis, int bits)
{
    const int64_t half = 1 << (bits - 1);
    return axis->stride <= MAX_TRAVERSAL_STRIDE && axis->pad_before <= half && upper_corner(axis) < half &&
           upper_corner(axis) >= -half && reach(axis) < 2 * half;
}

bool wk_conv_is_pointwise(const wk_conv_geometry *conv)
{
    return is_pointwise(&conv->depth) && is_pointwise(&conv->height) && is_pointwise(&conv->width);
}

/* wgmma transposes only 16-bit types. */
bool wk_has_strips(const wk_tensor *x)
{
    const int64_t channel = stride_bytes(x, WK_AXIS_CHANNEL), image = stride_bytes(x, WK_AXIS_BATCH);
    return wk_dtype_bits(x->dtype) == 16 && x->strides[WK_AXIS_WIDTH] == 1 && x->alignment >= MAP_ALIGNMENT &&
           channel > 0 && (image > 0 || x->shape[WK_AXIS_BATCH] == 1) &&
           (channel | image) % MAP_ALIGNMENT == 0 && wk_max(channel, image) < max_map_stride;
}

unsigned wk_conv_loaders(const wk_problem *problem)
{

    const wk_conv_axis *depth = &problem->conv.depth, *height = &problem->conv.height,
                       *width = &problem->conv.width;
    const wk_tensor *x = &problem->operand[WK_X];
    const int bits = wk_conv_has_depth(&problem->conv) ? IM2COL_BITS_3D : IM2COL_BITS_2D;
    const bool im2col = fits_im2col(depth, bits) && fits_im2col(height, bits) && fits_im2col(width, bits);
    const bool matrix = wk_conv_is_pointwise(&problem->conv) && merged_stride(x, FROM_WIDTH) > 0;
    const bool patch = im2col && height->filter * width->filter > 1 && fits_patch(height, width) &&
                       merged_stride(x, FROM_DEPTH) > 0;
    return (unsigned)matrix << LOADER_MATRIX | (unsigned)im2col << LOADER_IM2COL |
           (unsigned)patch << LOADER_PATCH;
}

static wk_status map_input(wk_device *device, const wk_problem *problem, const int32_t *knob, tensor_map *map)
{
    const wk_tensor *x = &problem->operand[WK_X];
    const wk_conv_axis *depth = &problem->conv.depth, *height = &problem->conv.height,
                       *width = &problem->conv.width;
    const int row_bytes = knob[WK_TILE_K] * wk_dtype_bits(x->dtype) / 8;
    const int rows = knob[WK_TILE_M] / (knob[WK_SHARE] == SHARE_X ? 2 : 1);
    if (knob[WK_LOADER] == LOADER_MATRIX) {
        const wk_map_tensor matrix = merged_from(x, FROM_WIDTH, 2);
        return wk_tensor_map_tiled(device, &matrix, (int[]){row_bytes, rows}, map);
    }
    if (knob[WK_LOADER] == LOADER_STRIP) {
        const int64_t channel = stride_bytes(x, WK_AXIS_CHANNEL), images = x->shape[WK_AXIS_BATCH];
        const wk_map_tensor lines = {2,
                                     3,
                                     {width->in, x->shape[WK_AXIS_CHANNEL], images},
                                     {0, channel, images > 1 ? stride_bytes(x, WK_AXIS_BATCH) : channel}};
        const int box[] = {SLAB_ROWS, knob[WK_TILE_K] / (knob[WK_SHARE] == SHARE_X ? 2 : 1), 1};
        return wk_tensor_map_tiled(device, &lines, box, map);
    }
    if (knob[WK_LOADER] == LOADER_PATCH) {
        const wk_map_tensor planes = merged_from(x, FROM_DEPTH, 4);
        return wk_tensor_map_tiled(
            device, &planes, (int[]){row_bytes, (int)wk_patch_side(width), (int)wk_patch_side(height), 1},
            map);
    }
    const int spatial = wk_conv_has_depth(&problem->conv) ? 3 : 2;
    const wk_map_tensor images = merged_from(x, spatial, spatial + 2);
    const wk_im2col_walk walk = {
        .channels = row_bytes,
        .pixels = rows,
        .lower = {(int)-width->pad_before, (int)-height->pad_before, (int)-depth->pad_before},
        .upper = {(int)upper_corner(width), (int)upper_corner(height), (int)upper_corner(depth)},
        .step = {(int)width->stride, (int)height->stride, (int)depth->stride},
    };
    return wk_tensor_map_im2col(device, &images, &walk, map);
}

/* Taps have an axis of their own, so that a step beyond C reads zeros and not the next tap. */
static wk_status map_filter(wk_device *device, const wk_problem *problem, const int32_t *knob,
                            tensor_map *map)
{
    const wk_conv_geometry *conv = &problem->conv;
    const int element_bytes = (wk_dtype_bits(problem->operand[WK_W].dtype) + 7) / 8;
    const int64_t taps = conv->depth.filter * conv->height.filter * conv->width.filter,
                  tap_bytes = conv->c / conv->groups * element_bytes;
    const wk_map_tensor filter = {1, 3, {tap_bytes, taps, conv->k}, {0, tap_bytes, tap_bytes * taps}};
    const int box[] = {knob[WK_TILE_K] * element_bytes, 1,
                       knob[WK_TILE_N] / (knob[WK_SHARE] == SHARE_W ? 2 : 1)};
    return wk_tensor_map_tiled(device, &filter, box, map);
}

/* A box is a warp's 16 rows: a run of pixels, or two lines of a square. */
static wk_status map_output(wk_device *device, const wk_tensor *y, int loader, int box_bytes, tensor_map *map)
{
    const bool squares = loader == LOADER_PATCH;
    const wk_map_tensor tensor =
        merged_from(y, squares || loader == LOADER_STRIP ? FROM_DEPTH : FROM_WIDTH, 4);
    const int box[] = {box_bytes, squares ? PATCH_SIDE : 16, squares ? 16 / PATCH_SIDE : 1, 1};
    return wk_tensor_map_tiled(device, &tensor, box, map);
}

wk_status wk_conv_make_maps(wk_device *device, const wk_problem *problem, const int32_t *knob,
                            const wk_wgmma_layout *layout, conv_wgmma_args *args)
{
    WK_TRY(map_input(device, problem, knob, &args->x));
    WK_TRY(map_filter(device, problem, knob, &args->w));
    if (layout->store_bytes > 0)
        WK_TRY(map_output(device, &problem->operand[WK_Y], knob[WK_LOADER], layout->store_bytes, &args->y));
    if (layout->addend_by_copy)
        WK_TRY(map_output(device, &problem->operand[WK_ADDEND], knob[WK_LOADER], layout->store_bytes,
                          &args->addend));
    return WK_OK;
}
