/* The memory-bound operations and attention. */
#include "call.h"

#include <algorithm>

namespace
{

void check_input_count(size_t count)
{
    if (count > WK_MAX_MAP_INPUTS)
        check(WK_ERR_INVALID, "map: there are " + std::to_string(count) + " inputs; at most 6 are possible");
}

Lengths map_output_shape(const std::vector<Lengths> &shapes)
{
    check_input_count(shapes.size());
    wk_tensor inputs[WK_MAX_MAP_INPUTS];
    wk_map_desc desc = WK_MAP_DESC_INIT;
    for (size_t index = 0; index < shapes.size(); index++)
        desc.inputs[index] = &(inputs[index] = shaped(shapes[index]));
    int32_t rank = 0;
    int64_t found[WK_MAX_RANK];
    check(wk_map_output_shape(&desc, &rank, found));
    return {found, found + rank};
}

void map(nb::handle framework, const Options *options, int op, const nb::tuple &inputs, const Array &y,
         float alpha, int activation, float first, float second, int32_t in_zero_point,
         const Array &out_scale, int32_t out_zero_point, const std::optional<std::string> &expression)
{
    static const char *const names[WK_MAX_MAP_INPUTS] = {"a", "b", "c", "d", "e", "f"};
    check_input_count(inputs.size());
    Call call("map", framework, options);
    wk_map_desc desc = WK_MAP_DESC_INIT;
    wk_map_args args = WK_MAP_ARGS_INIT;
    for (size_t index = 0; index < inputs.size(); index++) {
        const Operand input = call.input(names[index], inputs[index]);
        desc.inputs[index] = input.tensor;
        args.inputs[index] = input.data;
    }
    const Operand output = call.output("out", y), scale = call.input("out_scale", out_scale);
    desc.op = (wk_map_op)op;
    desc.y = output.tensor;
    desc.alpha = alpha;
    desc.activation = (wk_activation)activation;
    desc.parameter[0] = first;
    desc.parameter[1] = second;
    desc.in_zero_point = in_zero_point;
    desc.out_zero_point = out_zero_point;
    desc.out_scale = scale.tensor;
    desc.expression = expression ? expression->c_str() : nullptr;
    args.y = output.data;
    args.out_scale = scale.data;
    call.run(wk_map, desc, args);
}

void reduce(nb::handle framework, const Options *options, int op, const Array &x, const Array &y,
            const Array &variance, const std::vector<int32_t> &axes, int32_t correction, bool last_of_ties)
{
    Call call("reduce", framework, options);
    const Operand input = call.input("x", x), output = call.output("out", y),
                  spread = call.output("variance", variance);
    wk_reduce_desc desc = {sizeof desc, (wk_reduce_op)op, input.tensor, output.tensor, (int32_t)axes.size(),
                           {},          spread.tensor,    correction,   last_of_ties};
    std::copy_n(axes.begin(), std::min<size_t>(axes.size(), WK_MAX_RANK), desc.axes);
    call.run(wk_reduce, desc, wk_reduce_args{sizeof(wk_reduce_args), input.data, output.data, spread.data});
}

void histogram(nb::handle framework, const Options *options, const Array &x, const Array &y, float lowest,
               float highest)
{
    Call call("histogram", framework, options);
    const Operand input = call.input("x", x), output = call.output("out", y);
    call.run(wk_histogram,
             wk_histogram_desc{sizeof(wk_histogram_desc), input.tensor, output.tensor, lowest, highest},
             wk_histogram_args{sizeof(wk_histogram_args), input.data, output.data});
}

struct Window {
    wk_pool_desc desc = WK_POOL_DESC_INIT; /* without tensors */

    /* With no lengths it is the whole image. */
    Window(int kind, const Lengths &window, const Lengths &stride, const Lengths &pad_before,
           const Lengths &pad_after, const Lengths &dilation, bool ceil_mode, bool count_padding)
    {
        desc.kind = (wk_pool_kind)kind;
        desc.is_global = window.empty();
        copy_axes("window", window, desc.window);
        copy_axes("stride", stride, desc.stride);
        copy_axes("padding", pad_before, desc.pad_before);
        copy_axes("padding", pad_after, desc.pad_after);
        copy_axes("dilation", dilation, desc.dilation);
        desc.ceil_mode = ceil_mode;
        desc.count_padding = count_padding;
    }
};

Lengths pool_output_shape(const Lengths &x_shape, const Window &window)
{
    const wk_tensor x = shaped(x_shape);
    wk_pool_desc desc = window.desc;
    desc.x = &x;
    int64_t found[WK_MAX_RANK];
    check(wk_pool_output_shape(&desc, found));
    return {found, found + x.rank};
}

void pool(nb::handle framework, const Options *options, const Array &x, const Array &y, const Array &indices,
          const Window &window)
{
    Call call("pool", framework, options);
    const Operand input = call.input("x", x), output = call.output("out", y),
                  places = call.output("indices", indices);
    wk_pool_desc desc = window.desc;
    desc.x = input.tensor;
    desc.y = output.tensor;
    desc.indices = places.tensor;
    call.run(wk_pool, desc, wk_pool_args{sizeof(wk_pool_args), input.data, output.data, places.data});
}

void softmax(nb::handle framework, const Options *options, const Array &x, const Array &y, int32_t axis,
             bool logarithm)
{
    Call call("softmax", framework, options);
    const Operand input = call.input("x", x), output = call.output("out", y);
    call.run(wk_softmax,
             wk_softmax_desc{sizeof(wk_softmax_desc), input.tensor, output.tensor, axis, logarithm},
             wk_softmax_args{sizeof(wk_softmax_args), input.data, output.data});
}

void softmax_gradient(nb::handle framework, const Options *options, const Array &y, const Array &dy,
                      const Array &dx, int32_t axis, bool logarithm)
{
    Call call("softmax_gradient", framework, options);
    const Operand result = call.input("y", y), upstream = call.input("dy", dy),
                  output = call.output("out", dx);
    const wk_softmax_desc forward = {sizeof forward, result.tensor, result.tensor, axis, logarithm};
    call.run(
        wk_softmax_gradient,
        wk_softmax_gradient_desc{sizeof(wk_softmax_gradient_desc), &forward, upstream.tensor, output.tensor},
        wk_softmax_gradient_args{sizeof(wk_softmax_gradient_args), result.data, upstream.data, output.data});
}

void norm(nb::handle framework, const Options *options, int kind, int32_t axis, float epsilon, const Array &x,
          const Array &scale, const Array &bias, const Array &y, const Array &mean,
          const Array &inverse_deviation)
{
    Call call("norm", framework, options);
    const Operand input = call.input("x", x), gain = call.input("scale", scale),
                  shift = call.input("bias", bias);
    const Operand output = call.output("out", y), centre = call.output("mean", mean);
    const Operand inverse = call.output("inverse_deviation", inverse_deviation);
    call.run(wk_norm,
             wk_norm_desc{sizeof(wk_norm_desc), (wk_norm_kind)kind, input.tensor, output.tensor, axis,
                          epsilon, gain.tensor, shift.tensor, centre.tensor, inverse.tensor},
             wk_norm_args{sizeof(wk_norm_args), input.data, gain.data, shift.data, output.data, centre.data,
                          inverse.data});
}

void norm_gradient(nb::handle framework, const Options *options, int kind, int32_t axis, const Array &x,
                   const Array &scale, const Array &mean, const Array &inverse_deviation, const Array &dy,
                   const Array &dx, const Array &dscale, const Array &dbias)
{
    Call call("norm_gradient", framework, options);
    const Operand input = call.input("x", x), gain = call.input("scale", scale),
                  centre = call.input("mean", mean);
    const Operand inverse = call.input("inverse_deviation", inverse_deviation),
                  upstream = call.input("dy", dy);
    const Operand of_x = call.output("dx", dx), of_gain = call.output("dscale", dscale),
                  of_shift = call.output("dbias", dbias);
    const wk_norm_desc forward = {
        sizeof forward, (wk_norm_kind)kind, input.tensor,  nullptr, axis, 0, gain.tensor,
        nullptr,        centre.tensor,      inverse.tensor};
    call.run(wk_norm_gradient,
             wk_norm_gradient_desc{sizeof(wk_norm_gradient_desc), &forward, upstream.tensor, of_x.tensor,
                                   of_gain.tensor, of_shift.tensor},
             wk_norm_gradient_args{sizeof(wk_norm_gradient_args), input.data, gain.data, centre.data,
                                   inverse.data, upstream.data, of_x.data, of_gain.data, of_shift.data});
}

/* The forward pass, or with `gradients` (dy, dquery, dkey, dvalue) the backward pass. */
void attention(nb::handle framework, const Options *options, const Array &query, const Array &key,
               const Array &value, const Array &mask, bool causal, std::optional<float> scale, const Array &y,
               const Array &log_sum_exp, const std::optional<nb::tuple> &gradients)
{
    Call call(gradients ? "attention_gradient" : "attention", framework, options);
    const Operand q = call.input("query", query), k = call.input("key", key), v = call.input("value", value);
    const Operand m = call.input("mask", mask),
                  result = gradients ? call.input("y", y) : call.output("out", y);
    const Operand statistic =
        gradients ? call.input("log_sum_exp", log_sum_exp) : call.output("log_sum_exp", log_sum_exp);
    const wk_attention_desc forward = {sizeof forward,  q.tensor, k.tensor, v.tensor,
                                       result.tensor,   m.tensor, causal,   scale ? &*scale : nullptr,
                                       statistic.tensor};
    if (!gradients) {
        call.run(wk_attention, forward,
                 wk_attention_args{sizeof(wk_attention_args), q.data, k.data, v.data, m.data, result.data,
                                   statistic.data});
        return;
    }
    const Operand dy = call.input("dy", (*gradients)[0]), dq = call.output("dquery", (*gradients)[1]);
    const Operand dk = call.output("dkey", (*gradients)[2]), dv = call.output("dvalue", (*gradients)[3]);
    call.run(wk_attention_gradient,
             wk_attention_gradient_desc{sizeof(wk_attention_gradient_desc), &forward, dy.tensor, dq.tensor,
                                        dk.tensor, dv.tensor},
             wk_attention_gradient_args{sizeof(wk_attention_gradient_args), q.data, k.data, v.data, m.data,
                                        result.data, statistic.data, dy.data, dq.data, dk.data, dv.data});
}

} // namespace

void bind_others(nb::module_ &module)
{
    nb::class_<Window>(module, "Window")
        .def(nb::init<int, const Lengths &, const Lengths &, const Lengths &, const Lengths &,
                      const Lengths &, bool, bool>());
    module.def("map_output_shape", map_output_shape);
    module.def("pool_output_shape", pool_output_shape);
    bind_call(module, "map", map);
    bind_call(module, "reduce", reduce);
    bind_call(module, "histogram", histogram);
    bind_call(module, "pool", pool);
    bind_call(module, "softmax", softmax);
    bind_call(module, "softmax_gradient", softmax_gradient);
    bind_call(module, "norm", norm);
    bind_call(module, "norm_gradient", norm_gradient);
    bind_call(module, "attention", attention);
}
