#include "operations.h"

#include "rig.h"

#include <string.h>

enum { OUT = FIRST_OUTPUT };

#define PERFORM(name, r, how, desc, args)                                           \
    ((how) == PLAN  ? wk_##name##_plan((r)->device, desc, (r)->options, &(r)->plan) \
     : (how) == RUN ? wk_##name##_run((r)->plan, args, (r)->workspace, NULL)        \
                    : wk_##name((r)->device, desc, args, (r)->options, NULL))

static const wk_tensor *describe(request *r, int slot, wk_dtype dtype, int rank, const int64_t *shape,
                                 bool is_image)
{
    wk_tensor *tensor = &r->tensors[slot];
    *tensor = is_image && !r->channels_first ? wk_tensor_channels_last(dtype, rank, shape)
                                             : wk_tensor_contiguous(dtype, rank, shape);
    for (int axis = 0; axis < rank; axis++)
        if (r->repeating >> slot & 1)
            tensor->strides[axis] = 0;
        else if (r->has_gaps)
            tensor->strides[axis] *= 2;
    if (r->has_gaps)
        tensor->alignment = wk_dtype_bits(dtype) / 8;
    return tensor;
}

#define SHAPE(...)                                                             \
    (int)(sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t)), (const int64_t[]) \
    {                                                                          \
        __VA_ARGS__                                                            \
    }
#define TYPED(slot, dtype, ...) describe(r, slot, dtype, SHAPE(__VA_ARGS__), false)
#define TENSOR(slot, ...) TYPED(slot, r->dtype, __VA_ARGS__)
#define IMAGE(slot, ...) describe(r, slot, r->dtype, SHAPE(__VA_ARGS__), true)

/* ---- Sums of products ------------------------------------------------------------------------------ */

/* `slots` are those of x, w and y. */
static wk_status describe_layer(request *r, const int slots[3], wk_conv_desc *desc)
{
    const sizes *s = &r->sizes;
    int64_t shape[4];
    desc->x = IMAGE(slots[0], s->n, s->c, s->height, s->width);
    desc->w = desc->transposed ? IMAGE(slots[1], s->c, s->k / s->groups, 1, s->filter)
                               : IMAGE(slots[1], s->k, s->c / s->groups, 1, s->filter);
    desc->stride[1] = s->stride;
    desc->dilation[1] = s->dilation;
    desc->pad_before[1] = desc->pad_after[0] = s->pad;
    desc->groups = s->groups;
    const wk_status status = wk_conv_output_shape(desc, shape);
    if (status == WK_OK)
        desc->y = describe(r, slots[2], r->dtype, 4, shape, true);
    return status;
}

static wk_status convolve(request *r, form how, bool transposed, bool packed)
{
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    wk_epilogue epilogue = WK_EPILOGUE_INIT;
    desc.transposed = transposed;
    desc.filter_is_packed = packed;
    desc.epilogue = &epilogue;
    const wk_status status = describe_layer(r, (int[]){0, 1, OUT}, &desc);
    if (status != WK_OK)
        return status;
    epilogue.bias = TYPED(2, WK_F32, r->sizes.k);
    epilogue.expression = r->expression;
    const wk_conv_args args = {sizeof args, r->data[0], r->data[1], r->data[OUT], .bias = r->data[2]};
    return PERFORM(conv, r, how, &desc, &args);
}

static wk_status conv(request *r, form how)
{
    return convolve(r, how, false, false);
}

static wk_status packed_conv(request *r, form how)
{
    return convolve(r, how, false, true);
}

static wk_status transposed_conv(request *r, form how)
{
    return convolve(r, how, true, false);
}

static wk_status gradient(request *r, form how, wk_gradient which)
{
    wk_conv_desc layer = WK_CONV_DESC_INIT;
    const int slots[] = {which == WK_DATA_GRADIENT ? OUT : 0, which == WK_WEIGHT_GRADIENT ? OUT : 1, 2};
    const wk_status status = describe_layer(r, slots, &layer);
    if (status != WK_OK)
        return status;
    const wk_conv_gradient_desc desc = {
        sizeof desc, &layer, which, which == WK_BIAS_GRADIENT ? TENSOR(OUT, r->sizes.k) : &r->tensors[OUT],
        NULL};
    const wk_conv_gradient_args args = {sizeof args, r->data[0], r->data[1], r->data[2], r->data[OUT], NULL};
    const wk_status performed = PERFORM(conv_gradient, r, how, &desc, &args);
    if (which == WK_BIAS_GRADIENT) /* they only gave their shapes */
        r->tensors[0] = r->tensors[1] = (wk_tensor){0};
    return performed;
}

static wk_status data_gradient(request *r, form how)
{
    return gradient(r, how, WK_DATA_GRADIENT);
}

static wk_status weight_gradient(request *r, form how)
{
    return gradient(r, how, WK_WEIGHT_GRADIENT);
}

static wk_status bias_gradient(request *r, form how)
{
    return gradient(r, how, WK_BIAS_GRADIENT);
}

static wk_status gemm(request *r, form how)
{
    const sizes *s = &r->sizes;
    const wk_epilogue epilogue = {sizeof epilogue, 1, 1, .addend = TENSOR(2, s->n, s->width, s->k)};
    const wk_gemm_desc desc = {sizeof desc, TENSOR(0, s->n, s->width, s->c), TENSOR(1, s->n, s->c, s->k),
                               TENSOR(OUT, s->n, s->width, s->k), .epilogue = &epilogue};
    const wk_gemm_args args = {sizeof args, r->data[0], r->data[1], r->data[OUT], .addend = r->data[2]};
    return PERFORM(gemm, r, how, &desc, &args);
}

/* ---- The others ------------------------------------------------------------------------------------ */

static wk_status map(request *r, form how)
{
    const sizes *s = &r->sizes;
    const wk_map_desc desc = {sizeof desc,
                              WK_MAP_ADD,
                              {TENSOR(0, s->n, s->c, s->width), IMAGE(1, s->n, s->c, s->width)},
                              TENSOR(OUT, s->n, s->c, s->width),
                              .alpha = 1};
    const wk_map_args args = {sizeof args, {r->data[0], r->data[1]}, r->data[OUT], NULL};
    return PERFORM(map, r, how, &desc, &args);
}

static wk_status reduce(request *r, form how)
{
    const sizes *s = &r->sizes;
    const wk_reduce_desc desc = {sizeof desc,
                                 WK_REDUCE_MEAN,
                                 IMAGE(0, s->n, s->c, s->width),
                                 TENSOR(OUT, s->n, s->width),
                                 1,
                                 {1},
                                 .variance = TENSOR(OUT + 1, s->n, s->width)};
    const wk_reduce_args args = {sizeof args, r->data[0], r->data[OUT], r->data[OUT + 1]};
    return PERFORM(reduce, r, how, &desc, &args);
}

static wk_status histogram(request *r, form how)
{
    const sizes *s = &r->sizes;
    const wk_histogram_desc desc = {sizeof desc, TENSOR(0, s->n, s->c, s->width), TYPED(OUT, WK_S64, s->k), 0,
                                    4};
    const wk_histogram_args args = {sizeof args, r->data[0], r->data[OUT]};
    return PERFORM(histogram, r, how, &desc, &args);
}

static wk_status pool(request *r, form how)
{
    const sizes *s = &r->sizes;
    wk_pool_desc desc = WK_POOL_DESC_INIT;
    int64_t shape[4];
    desc.x = IMAGE(0, s->n, s->c, s->height, s->width);
    desc.window[0] = desc.window[1] = s->filter;
    desc.stride[1] = s->stride;
    desc.dilation[1] = s->dilation;
    desc.pad_before[0] = desc.pad_after[1] = s->pad;
    const wk_status status = wk_pool_output_shape(&desc, shape);
    if (status != WK_OK)
        return status;
    desc.y = describe(r, OUT, r->dtype, 4, shape, true);
    desc.indices = describe(r, OUT + 1, WK_S64, 4, shape, true);
    const wk_pool_args args = {sizeof args, r->data[0], r->data[OUT], r->data[OUT + 1]};
    return PERFORM(pool, r, how, &desc, &args);
}

#define ROWS(slot) IMAGE(slot, r->sizes.n, r->sizes.width, r->sizes.c)
#define COLUMNS(slot) TENSOR(slot, r->sizes.c)
#define STATISTIC(slot) TYPED(slot, WK_F32, r->sizes.n, r->sizes.width)

static wk_status softmax(request *r, form how)
{
    const wk_softmax_desc desc = {sizeof desc, ROWS(0), ROWS(OUT), -1, false};
    const wk_softmax_args args = {sizeof args, r->data[0], r->data[OUT]};
    return PERFORM(softmax, r, how, &desc, &args);
}

static wk_status softmax_gradient(request *r, form how)
{
    const wk_softmax_desc forward = {sizeof forward, NULL, ROWS(0), -1, false};
    const wk_softmax_gradient_desc desc = {sizeof desc, &forward, ROWS(1), ROWS(OUT)};
    const wk_softmax_gradient_args args = {sizeof args, r->data[0], r->data[1], r->data[OUT]};
    return PERFORM(softmax_gradient, r, how, &desc, &args);
}

static wk_status norm(request *r, form how)
{
    void **d = r->data;
    const wk_norm_desc desc = {
        sizeof desc, WK_NORM_LAYER, ROWS(0),    ROWS(OUT),          -1,
        1e-5F,       COLUMNS(1),    COLUMNS(2), STATISTIC(OUT + 1), STATISTIC(OUT + 2)};
    const wk_norm_args args = {sizeof args, d[0], d[1], d[2], d[OUT], d[OUT + 1], d[OUT + 2]};
    return PERFORM(norm, r, how, &desc, &args);
}

static wk_status norm_gradient(request *r, form how)
{
    void **d = r->data;
    const wk_norm_desc forward = {sizeof forward, WK_NORM_LAYER, ROWS(0), NULL,         -1,
                                  1e-5F,          COLUMNS(1),    NULL,    STATISTIC(2), STATISTIC(3)};
    const wk_norm_gradient_desc desc = {sizeof desc, &forward,         ROWS(4),
                                        ROWS(OUT),   COLUMNS(OUT + 1), COLUMNS(OUT + 2)};
    const wk_norm_gradient_args args = {sizeof args, d[0],   d[1],       d[2],      d[3],
                                        d[4],        d[OUT], d[OUT + 1], d[OUT + 2]};
    return PERFORM(norm_gradient, r, how, &desc, &args);
}

#define QUERIES(slot) TENSOR(slot, r->sizes.n, r->sizes.groups, r->sizes.width, r->sizes.k)
#define KEYS(slot) TENSOR(slot, r->sizes.n, 1, r->sizes.height, r->sizes.k)

static wk_attention_desc describe_attention(request *r, int y, int log_sum_exp)
{
    const sizes *s = &r->sizes;
    return (wk_attention_desc){sizeof(wk_attention_desc),
                               QUERIES(0),
                               KEYS(1),
                               KEYS(2),
                               QUERIES(y),
                               TENSOR(3, s->width, s->height),
                               .log_sum_exp = TYPED(log_sum_exp, WK_F32, s->n, s->groups, s->width)};
}

static wk_status attention(request *r, form how)
{
    void **d = r->data;
    const wk_attention_desc desc = describe_attention(r, OUT, OUT + 1);
    const wk_attention_args args = {sizeof args, d[0], d[1], d[2], d[3], d[OUT], d[OUT + 1]};
    return PERFORM(attention, r, how, &desc, &args);
}

static wk_status attention_gradient(request *r, form how)
{
    void **d = r->data;
    const wk_attention_desc forward = describe_attention(r, 4, 5);
    const wk_attention_gradient_desc desc = {sizeof desc,  &forward,      QUERIES(6),
                                             QUERIES(OUT), KEYS(OUT + 1), KEYS(OUT + 2)};
    const wk_attention_gradient_args args = {sizeof args, d[0], d[1],   d[2],       d[3],      d[4],
                                             d[5],        d[6], d[OUT], d[OUT + 1], d[OUT + 2]};
    return PERFORM(attention_gradient, r, how, &desc, &args);
}

const operation operations[] = {
    {"conv", conv, WK_F16, 0},
    {"packed_conv", packed_conv, WK_F16, 0},
    {"transposed_conv", transposed_conv, WK_F16, 0},
    {"data_gradient", data_gradient, WK_F16, 0},
    {"weight_gradient", weight_gradient, WK_F16, 0},
    {"bias_gradient", bias_gradient, WK_F32, 0},
    {"gemm", gemm, WK_F32, 1U << 2},
    {"map", map, WK_F32, 1U << 0},
    {"reduce", reduce, WK_F32, 0},
    {"histogram", histogram, WK_F32, 0},
    {"pool", pool, WK_F32, 0},
    {"softmax", softmax, WK_F32, 1U << 0},
    {"softmax_gradient", softmax_gradient, WK_F32, 1U << 1},
    {"norm", norm, WK_F32, 1U << 0},
    {"norm_gradient", norm_gradient, WK_F32, 1U << 4},
    {"attention", attention, WK_F16, 0},
    {"attention_gradient", attention_gradient, WK_F16, 0},
    {0},
};

const operation *operation_named(const char *name)
{
    const operation *found = operations;
    while (found->name && strcmp(found->name, name) != 0)
        found++;
    REQUIRE(found->name, "there is no operation %s", name);
    return found;
}
