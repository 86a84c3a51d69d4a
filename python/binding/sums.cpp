/* Convolutions, their gradients and matrix products. */
#include "call.h"

#include <algorithm>
#include <memory>

namespace
{

struct Geometry {
    wk_conv_desc desc = WK_CONV_DESC_INIT; /* without tensors */

    Geometry(const Lengths &stride, const Lengths &pad_before, const Lengths &pad_after,
             const Lengths &dilation, bool transposed, const Lengths &output_padding, int64_t groups,
             bool mirrored)
    {
        copy_axes("stride", stride, desc.stride);
        copy_axes("padding", pad_before, desc.pad_before);
        copy_axes("padding", pad_after, desc.pad_after);
        copy_axes("dilation", dilation, desc.dilation);
        copy_axes("output_padding", output_padding, desc.output_padding);
        desc.transposed = transposed;
        desc.groups = groups;
        desc.mode = mirrored ? WK_CONVOLUTION : WK_CORRELATION;
    }
};

/* As warpknit._settings.read_epilogue gives them. */
constexpr int BIAS = 0, ADDEND = 1, SCALE = 2, OUT_SCALE = 3, ALPHA = 4, BETA = 5, OUT_ZERO_POINT = 6,
              ACTIVATION = 7, FIRST = 8, SECOND = 9, EXPRESSION = 10;

/* `given` must outlive the result, which points into its expression. */
template <class Args> wk_epilogue read_epilogue(Call &call, const nb::tuple &given, Args &args)
{
    const Operand bias = call.input("bias", given[BIAS]), addend = call.input("addend", given[ADDEND]);
    const Operand scale = call.input("scale", given[SCALE]),
                  out_scale = call.input("out_scale", given[OUT_SCALE]);
    args.bias = bias.data;
    args.addend = addend.data;
    args.scale = scale.data;
    args.out_scale = out_scale.data;
    return {sizeof(wk_epilogue),
            nb::cast<float>(given[ALPHA]),
            nb::cast<float>(given[BETA]),
            bias.tensor,
            addend.tensor,
            scale.tensor,
            out_scale.tensor,
            nb::cast<int32_t>(given[OUT_ZERO_POINT]),
            (wk_activation)nb::cast<int>(given[ACTIVATION]),
            {nb::cast<float>(given[FIRST]), nb::cast<float>(given[SECOND])},
            given[EXPRESSION].is_none() ? nullptr : nb::cast<const char *>(given[EXPRESSION])};
}

Lengths conv_output_shape(const Lengths &x_shape, const Lengths &w_shape, const Geometry &geometry)
{
    const wk_tensor x = shaped(x_shape), w = shaped(w_shape);
    wk_conv_desc desc = geometry.desc;
    desc.x = &x;
    desc.w = &w;
    int64_t found[WK_MAX_RANK];
    check(wk_conv_output_shape(&desc, found));
    return {found, found + x.rank};
}

/* The smallest layer that has this filter. */
std::unique_ptr<wk_plan, void (*)(wk_plan *)> plan_for_packing(Call &call, const Operand &w, int64_t groups)
{
    wk_tensor filter = *w.tensor;
    const auto address = reinterpret_cast<uintptr_t>(w.data) | (uintptr_t)filter.alignment;
    filter.alignment = (int64_t)(address & -address);
    Lengths x_shape(filter.shape, filter.shape + std::max(filter.rank, 2)), y_shape(x_shape.size(), 1);
    if (groups < 1 || groups > std::max<int64_t>(filter.shape[0], 1))
        check(WK_ERR_INVALID,
              "pack_filter: groups is " + std::to_string(groups) + "; it must divide the filters");
    x_shape[0] = 1;
    x_shape[1] *= groups;
    y_shape[1] = filter.shape[0];
    const wk_tensor x = wk_tensor_channels_last(filter.dtype, filter.rank, x_shape.data()),
                    y = shaped(y_shape);

    wk_conv_desc desc = WK_CONV_DESC_INIT;
    desc.x = &x;
    desc.w = &filter;
    desc.y = &y;
    desc.groups = groups;
    wk_plan_options options = WK_PLAN_OPTIONS_INIT;
    options.effort = WK_EFFORT_REUSE;
    options.tensor_cores = WK_TENSOR_CORES_AUTO;
    wk_plan *plan = nullptr;
    wk_device *device = call.device();
    call.without_gil([&] { return wk_conv_plan(device, &desc, &options, &plan); });
    return {plan, wk_plan_destroy};
}

Array pack_filter(nb::handle framework, const Array &filter, int64_t groups)
{
    Call call("pack_filter", framework, nullptr);
    const Operand w = call.input("w", filter);
    const auto plan = plan_for_packing(call, w, groups);
    wk_plan_info info = WK_PLAN_INFO_INIT;
    check(wk_plan_get_info(plan.get(), &info));
    const Array like = nb::isinstance<nb::tuple>(filter) ? Array(filter[0]) : filter;
    Array packed = framework.attr("workspace")(like, info.packed_filter_bytes);
    void *to = call.output("the packed filter", packed).data;
    wk_stream stream = call.stream();
    call.without_gil([&] { return wk_pack_filter(plan.get(), w.data, to, stream); });
    return packed;
}

void conv(nb::handle framework, const Options *options, const Array &x, const Array &w, const Array &y,
          const Geometry &geometry, const nb::tuple &ending, int math, const Array &packed,
          int32_t x_zero_point, const Array &w_zero_point)
{
    Call call("conv", framework, options);
    const Operand input = call.input("x", x), filter = call.input("w", w), output = call.output("out", y);
    const Operand zero_point = call.input("w_zero_point", w_zero_point);
    wk_conv_args args = WK_CONV_ARGS_INIT;
    args.x = input.data;
    args.w = packed.is_none() ? filter.data : call.input("the packed filter", packed).data;
    args.y = output.data;
    args.w_zero_point = zero_point.data;
    const wk_epilogue epilogue = read_epilogue(call, ending, args);

    wk_conv_desc desc = geometry.desc;
    desc.x = input.tensor;
    desc.w = filter.tensor;
    desc.y = output.tensor;
    desc.filter_is_packed = !packed.is_none();
    desc.epilogue = &epilogue;
    desc.math = (wk_math)math;
    desc.x_zero_point = x_zero_point;
    desc.w_zero_point = zero_point.tensor;
    call.run(wk_conv, desc, args);
}

/* `other` is w for the data gradient, x for the weight gradient and None for the bias gradient. */
void conv_gradient(nb::handle framework, const Options *options, int gradient, const Array &dy,
                   const Array &other, const Array &result, const Geometry &geometry, int math, float alpha,
                   float beta)
{
    Call call("conv_gradient", framework, options);
    const bool is_of_data = gradient == WK_DATA_GRADIENT;
    const Operand upstream = call.input("dy", dy), factor = call.input(is_of_data ? "w" : "x", other);
    const Operand output = call.output("out", result);

    wk_conv_desc layer = geometry.desc;
    layer.x = is_of_data ? output.tensor : factor.tensor;
    layer.w = is_of_data ? factor.tensor : output.tensor;
    layer.y = upstream.tensor;
    layer.math = (wk_math)math;
    wk_tensor pointwise = *upstream.tensor; /* any layer with this output has the same bias gradient */
    if (gradient == WK_BIAS_GRADIENT) {
        std::fill(std::begin(pointwise.shape), std::end(pointwise.shape), 1);
        pointwise.shape[0] = pointwise.shape[1] = upstream.tensor->shape[1];
        layer.x = upstream.tensor;
        layer.w = &pointwise;
    }
    wk_epilogue epilogue = WK_EPILOGUE_INIT;
    epilogue.alpha = alpha;
    epilogue.beta = beta;
    call.run(wk_conv_gradient,
             wk_conv_gradient_desc{sizeof(wk_conv_gradient_desc), &layer, (wk_gradient)gradient,
                                   output.tensor, &epilogue},
             wk_conv_gradient_args{sizeof(wk_conv_gradient_args), factor.data, factor.data, upstream.data,
                                   output.data, nullptr});
}

Lengths gemm_output_shape(const Lengths &a_shape, const Lengths &b_shape)
{
    const wk_tensor a = shaped(a_shape), b = shaped(b_shape);
    wk_gemm_desc desc = WK_GEMM_DESC_INIT;
    desc.a = &a;
    desc.b = &b;
    int64_t found[WK_MAX_RANK];
    check(wk_gemm_output_shape(&desc, found));
    return {found, found + std::max(a.rank, b.rank)};
}

void gemm(nb::handle framework, const Options *options, const Array &a, const Array &b, const Array &y,
          const nb::tuple &ending, int math, int32_t a_zero_point, const Array &b_zero_point)
{
    Call call("gemm", framework, options);
    const Operand left = call.input("a", a), right = call.input("b", b), output = call.output("out", y);
    const Operand zero_point = call.input("b_zero_point", b_zero_point);
    wk_gemm_args args = WK_GEMM_ARGS_INIT;
    args.a = left.data;
    args.b = right.data;
    args.y = output.data;
    args.b_zero_point = zero_point.data;
    const wk_epilogue epilogue = read_epilogue(call, ending, args);
    call.run(wk_gemm,
             wk_gemm_desc{sizeof(wk_gemm_desc), left.tensor, right.tensor, output.tensor, &epilogue,
                          (wk_math)math, a_zero_point, zero_point.tensor},
             args);
}

} // namespace

void bind_sums(nb::module_ &module)
{
    nb::class_<Geometry>(module, "Geometry")
        .def(nb::init<const Lengths &, const Lengths &, const Lengths &, const Lengths &, bool,
                      const Lengths &, int64_t, bool>());
    module.def("conv_output_shape", conv_output_shape);
    module.def("gemm_output_shape", gemm_output_shape);
    bind_call(module, "pack_filter", pack_filter);
    bind_call(module, "conv", conv);
    bind_call(module, "conv_gradient", conv_gradient);
    bind_call(module, "gemm", gemm);
}
