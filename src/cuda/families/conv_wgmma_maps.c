/* All the maps count channels in bytes, so that one description serves every type. */
#include "cuda/families/conv_wgmma_maps.h"

#include "core/arithmetic.h"
#include "core/status.h"
#include "core/tensor.h"

/* The copy engine's limits. An im2col map has so many bits for each corner and each tap offset. */
enum { MAP_ALIGNMENT = 16, MAX_TRAVERSAL_STRIDE = 8, MAX_BOX = 256, IM2COL_BITS_2D = 8, IM2COL_BITS_3D = 5 };

/* From the fastest to the slowest. */
static const int pixel_axes[] = {WK_AXIS_WIDTH, WK_AXIS_HEIGHT, WK_AXIS_DEPTH, WK_AXIS_BATCH};
enum { FROM_WIDTH, FROM_HEIGHT, FROM_DEPTH };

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
            (bits == 0 || bits % 128 != 0 || bits / 8 >= WK_MAP_STRIDE_LIMIT))
            return false;
    }
    return tensor->strides[WK_AXIS_CHANNEL] == 1 && tensor->alignment >= MAP_ALIGNMENT &&
           tensor->shape[WK_AXIS_CHANNEL] * wk_dtype_bits(tensor->dtype) % 128 == 0;
}

int wk_reach_of(const wk_tensor *tensor)
{
    if (!wk_fits_copy_engine(tensor) || merged_stride(tensor, FROM_DEPTH) <= 0)
        return WK_REACH_NONE;
    return merged_stride(tensor, FROM_WIDTH) > 0 ? WK_REACH_MATRIX : WK_REACH_PLANES;
}

bool wk_view_filter(const wk_tensor *w, int64_t groups, int64_t group_stride, wk_filter_view *view)
{
    const int64_t *shape = w->shape, *strides = w->strides, bytes = wk_dtype_bits(w->dtype) / 8,
                  filters = shape[0] / groups;
    const bool transposed = strides[WK_AXIS_CHANNEL] != 1;
    const int line_axis = shape[WK_AXIS_HEIGHT] > 1 ? WK_AXIS_HEIGHT : WK_AXIS_DEPTH;
    if (bytes == 0 || w->alignment < MAP_ALIGNMENT || (transposed && (bytes != 2 || strides[0] != 1)) ||
        (shape[WK_AXIS_DEPTH] > 1 && line_axis == WK_AXIS_HEIGHT &&
         strides[WK_AXIS_DEPTH] != strides[WK_AXIS_HEIGHT] * shape[WK_AXIS_HEIGHT]))
        return false;
    view->axes = (wk_map_tensor){1,
                                 WK_MAP_MAX_RANK,
                                 {(transposed ? filters : shape[WK_AXIS_CHANNEL]) * bytes,
                                  shape[WK_AXIS_WIDTH], shape[WK_AXIS_DEPTH] * shape[WK_AXIS_HEIGHT],
                                  transposed ? shape[WK_AXIS_CHANNEL] : filters, groups},
                                 {1, strides[WK_AXIS_WIDTH] * bytes, strides[line_axis] * bytes,
                                  strides[transposed ? WK_AXIS_CHANNEL : 0] * bytes, group_stride * bytes}};
    bool is_plain = !transposed && view->axes.shape[WK_FILTER_INNER] % MAP_ALIGNMENT == 0;
    int64_t gapless = view->axes.shape[WK_FILTER_INNER];
    for (int axis = WK_FILTER_ACROSS; axis <= WK_FILTER_GROUPS; gapless *= view->axes.shape[axis++]) {
        int64_t *stride = &view->axes.stride_bytes[axis];
        if (view->axes.shape[axis] == 1)
            *stride = wk_round_up(view->axes.shape[WK_FILTER_INNER], MAP_ALIGNMENT);
        else if (*stride <= 0 || *stride % MAP_ALIGNMENT != 0 || *stride >= WK_MAP_STRIDE_LIMIT)
            return false;
        else
            is_plain &= *stride == gapless;
    }
    view->form = is_plain ? FILTER_PLAIN : transposed ? FILTER_TRANSPOSED : FILTER_VIEW;
    return true;
}

/* How far the filter's last position lies from the input's last pixel. */
static int64_t upper_corner(const wk_conv_axis *axis)
{
    return (axis->out - 1) * axis->stride - axis->pad_before - (axis->in - 1);
}

bool wk_conv_has_depth(const wk_conv_geometry *conv)
{
    return conv->depth.in > 1 || !wk_axis_is_pointwise(&conv->depth);
}

int64_t wk_patch_side(const wk_conv_axis *axis)
{
    return (PATCH_SIDE - 1) * axis->stride + wk_axis_reach(axis);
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
           upper_corner(axis) >= -half && wk_axis_reach(axis) <= 2 * half;
}

bool wk_conv_is_pointwise(const wk_conv_geometry *conv)
{
    return wk_axis_is_pointwise(&conv->depth) && wk_axis_is_pointwise(&conv->height) &&
           wk_axis_is_pointwise(&conv->width);
}

bool wk_has_strips(const wk_tensor *x)
{
    const int64_t channel = stride_bytes(x, WK_AXIS_CHANNEL), image = stride_bytes(x, WK_AXIS_BATCH);
    return x->strides[WK_AXIS_WIDTH] == 1 && x->alignment >= MAP_ALIGNMENT && channel > 0 &&
           (image > 0 || x->shape[WK_AXIS_BATCH] == 1) && (channel | image) % MAP_ALIGNMENT == 0 &&
           wk_max(channel, image) < WK_MAP_STRIDE_LIMIT;
}

bool wk_fits_im2col(const wk_conv_geometry *conv)
{
    const int bits = wk_conv_has_depth(conv) ? IM2COL_BITS_3D : IM2COL_BITS_2D;
    return fits_im2col(&conv->depth, bits) && fits_im2col(&conv->height, bits) &&
           fits_im2col(&conv->width, bits);
}

unsigned wk_conv_loaders(const wk_problem *problem)
{
    const wk_conv_axis *height = &problem->conv.height, *width = &problem->conv.width;
    const wk_tensor *x = &problem->operand[WK_X];
    const bool im2col = wk_fits_im2col(&problem->conv);
    const bool matrix = wk_conv_is_pointwise(&problem->conv) && merged_stride(x, FROM_WIDTH) > 0;
    const bool patch = im2col && height->filter * width->filter > 1 && fits_patch(height, width) &&
                       merged_stride(x, FROM_DEPTH) > 0;
    return (unsigned)matrix << LOADER_MATRIX | (unsigned)im2col << LOADER_IM2COL |
           (unsigned)patch << LOADER_PATCH;
}

wk_status wk_map_windows(wk_device *device, const wk_conv_geometry *conv, const wk_tensor *x, int row_bytes,
                         int rows, tensor_map *map)
{
    const wk_conv_axis *depth = &conv->depth, *height = &conv->height, *width = &conv->width;
    const int spatial = wk_conv_has_depth(conv) ? 3 : 2;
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

wk_status wk_map_input(wk_device *device, const wk_problem *problem, const int32_t *knob, bool by_images,
                       int rows, tensor_map *map)
{
    const wk_tensor *x = &problem->operand[WK_X];
    const wk_conv_axis *height = &problem->conv.height, *width = &problem->conv.width;
    const int row_bytes = knob[WK_TILE_K] * wk_dtype_bits(x->dtype) / 8;
    if (knob[WK_LOADER] == LOADER_MATRIX) {
        const wk_map_tensor matrix =
            by_images ? merged_from(x, FROM_HEIGHT, 3) : merged_from(x, FROM_WIDTH, 2);
        return wk_tensor_map_tiled(device, &matrix, (int[]){row_bytes, rows, 1}, map);
    }
    if (knob[WK_LOADER] == LOADER_STRIP) {
        const int64_t channel = stride_bytes(x, WK_AXIS_CHANNEL), images = x->shape[WK_AXIS_BATCH];
        const int element_bytes = wk_dtype_bits(x->dtype) / 8;
        const wk_map_tensor lines = {element_bytes,
                                     3,
                                     {width->in, x->shape[WK_AXIS_CHANNEL], images},
                                     {0, channel, images > 1 ? stride_bytes(x, WK_AXIS_BATCH) : channel}};
        const int box[] = {WK_STRIP_BYTES / element_bytes,
                           knob[WK_TILE_K] / (knob[WK_SHARE] == SHARE_X ? 2 : 1), 1};
        return wk_tensor_map_tiled(device, &lines, box, map);
    }
    if (knob[WK_LOADER] == LOADER_PATCH) {
        const wk_map_tensor planes = merged_from(x, FROM_DEPTH, 4);
        return wk_tensor_map_tiled(
            device, &planes, (int[]){row_bytes, (int)wk_patch_side(width), (int)wk_patch_side(height), 1},
            map);
    }
    return wk_map_windows(device, &problem->conv, x, row_bytes, rows, map);
}

/* Taps have an axis of their own, so that a step beyond C reads zeros and not the next tap. */
wk_status wk_map_filter(wk_device *device, const wk_filter_view *view, int element_bytes, const int32_t *knob,
                        tensor_map *map)
{
    const int sharers = knob[WK_SHARE] == SHARE_W ? 2 : 1, n = knob[WK_TILE_N],
              row_bytes = knob[WK_TILE_K] * element_bytes;
    if (view->form == FILTER_TRANSPOSED)
        return wk_tensor_map_tiled(device, &view->axes,
                                   (int[]){n % 64 == 0 ? 128 : 64, 1, 1, knob[WK_TILE_K] / sharers, 1}, map);
    if (view->form == FILTER_VIEW)
        return wk_tensor_map_tiled(device, &view->axes, (int[]){row_bytes, 1, 1, n / sharers, 1}, map);
    const int64_t *shape = view->axes.shape, tap_bytes = shape[WK_FILTER_INNER];
    const int64_t taps = shape[WK_FILTER_ACROSS] * shape[WK_FILTER_LINES];
    const wk_map_tensor filter = {1,
                                  3,
                                  {tap_bytes, taps, shape[WK_FILTER_OUTER] * shape[WK_FILTER_GROUPS]},
                                  {0, tap_bytes, tap_bytes * taps}};
    return wk_tensor_map_tiled(device, &filter, (int[]){row_bytes, 1, n / sharers}, map);
}

/* A box is a warp's 16 rows: a run of pixels, or two lines of a square. */
wk_status wk_map_output(wk_device *device, const wk_tensor *y, const int32_t *knob, bool by_images,
                        int box_bytes, tensor_map *map)
{
    const bool squares = knob[WK_LOADER] == LOADER_PATCH;
    const wk_map_tensor tensor = merged_from(y, by_images ? FROM_DEPTH : FROM_WIDTH, 4);
    const int box[] = {box_bytes, squares ? PATCH_SIDE : 16, squares ? 16 / PATCH_SIDE : 1, 1};
    return wk_tensor_map_tiled(device, &tensor, box, map);
}
