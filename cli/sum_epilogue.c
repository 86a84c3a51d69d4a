/* What a problem has besides its three tensors: the zero points and the epilogue. */
#include "activation.h"
#include "sum.h"

#include "reference/elements.h"

enum { LARGEST_OUTPUT_ZERO_POINT = 1 << 24 };

/* Points `described` at `tensor` if the flag was given. */
static exit_status describe_values(const tensor_file *file, wk_dtype dtype, const sum_problem *p,
                                   wk_tensor *tensor, const wk_tensor **described)
{
    if (!file->path)
        return EXIT_OK;
    const int64_t count = tensor_file_count(file) == 1 ? 1 : p->channels;
    *tensor = wk_tensor_contiguous(dtype, 1, &count);
    *described = tensor;
    return tensor_file_expect_shape(file, tensor, "a value for each output channel, or hold one for all");
}

static exit_status set_input_zero_points(sum_problem *p, const sum_files *files)
{
    const wk_dtype x = p->x.tensor.dtype, w = p->w.tensor.dtype;
    const tensor_file *of_x = &files->input_zero_point, *of_w = &files->filter_zero_point;
    if ((of_x->path || of_w->path) && x != WK_S8 && x != WK_U8)
        return fail_for_file(of_x->path ? of_x : of_w, "needs --dtype=s8 or u8, and the type is %s",
                             wk_dtype_name(x));
    TRY(tensor_file_zero_point(of_x, ref_lowest(x), ref_highest(x), &p->x_zero_point));
    TRY(describe_values(of_w, w, p, &p->w_zero_point_tensor, &p->w_zero_point));
    return of_w->path ? tensor_file_expect_whole(of_w, ref_lowest(w), ref_highest(w)) : EXIT_OK;
}

static exit_status set_bias(sum_problem *p, const tensor_file *file, const flag_value *dtype)
{
    if (!file->path && !dtype->given)
        return EXIT_OK;
    const bool integer = ref_is_integer(p->x.tensor.dtype) && file->array.type.kind != NPY_FLOAT;
    p->bias = wk_tensor_contiguous(flag_dtype(dtype, integer ? WK_S32 : WK_F32), 1, &p->channels);
    p->epilogue.bias = &p->bias;
    return file->path ? tensor_file_expect_shape(file, &p->bias, "a value for each output channel") : EXIT_OK;
}

exit_status sum_add_epilogue(sum_problem *p, const sum_request *r)
{
    const sum_flags *flags = r->flags;
    const sum_files *files = &r->files;
    wk_epilogue *epilogue = &p->epilogue;
    *epilogue = (wk_epilogue)WK_EPILOGUE_INIT;
    epilogue->alpha = flags->alpha.number;
    epilogue->beta = flags->addend.given && !flags->beta.given ? 1 : flags->beta.number;
    epilogue->expression = flags->expression.text;
    TRY(activation_parse(flags->activation.text, epilogue));

    TRY(set_input_zero_points(p, files));
    TRY(set_bias(p, &files->bias, &flags->bias_dtype));
    TRY(describe_values(&files->scale, WK_F32, p, &p->scale, &epilogue->scale));
    TRY(describe_values(&files->output_scale, WK_F32, p, &p->out_scale, &epilogue->out_scale));
    return tensor_file_zero_point(&files->output_zero_point, -LARGEST_OUTPUT_ZERO_POINT,
                                  LARGEST_OUTPUT_ZERO_POINT, &epilogue->out_zero_point);
}
