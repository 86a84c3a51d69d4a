#include "activation.h"
#include "interrupts.h"
#include "sum.h"

#include <inttypes.h>

static exit_status check_combination(const sum_request *r, const char *table_flag)
{
    const sum_flags *flags = r->flags;
    if (sum_uses_files(flags) && flags->beta.number != 0 && !flags->addend.given)
        return fail(EXIT_BAD_INPUT, "--beta is %s; with files, a beta other than 0 needs --addend",
                    flags->beta.text);
    if (table_flag &&
        (sum_uses_files(flags) || flags->bias.given || flags->addend.given || flags->output.given))
        return fail(EXIT_BAD_INPUT,
                    "--%s runs on random data, so it cannot go with --%s, --%s, --bias, --addend or --output",
                    table_flag, flags->grad_output.given ? "grad-output" : r->words->input, r->words->filter);
    if (flags->common.bundle.given && (sum_uses_files(flags) || flags->addend.given))
        return fail(EXIT_BAD_INPUT,
                    "--export takes its layers from --shapes or the size flags, not from files");
    if (flags->common.compare_tensor_cores.on && (flags->output.given || flags->save_workspace.on))
        return fail(EXIT_BAD_INPUT, "--compare-tensor-cores has two results, so it cannot go with --%s",
                    flags->output.given ? "output" : "save-workspace");
    const char *bundle = flags->common.bundle.text,
               *other = table_flag ? flags->shapes.text : flags->output.text;
    if (bundle && other && file_same_place(bundle, other))
        return fail(EXIT_BAD_INPUT, "--export=%s would replace the file of --%s", bundle,
                    table_flag ? "shapes" : "output");

    file_error error;
    if (flags->output.given && !check_writable(flags->output.text, &error))
        return fail(EXIT_BAD_INPUT, "--output=%s %s", flags->output.text, error.text);
    return EXIT_OK;
}

/* Once, rather than for each row of a table. */
static exit_status check_activation(const sum_flags *flags)
{
    if (flags->expression.given && flags->activation.given)
        return fail(EXIT_BAD_INPUT, "--epilogue takes the place of --activation; give only one");
    if (flags->expression.given && flags->common.ref_check.on)
        return fail(EXIT_BAD_INPUT, "--ref-check cannot go with --epilogue, which only a GPU can evaluate");
    wk_epilogue unused = WK_EPILOGUE_INIT;
    return activation_parse(flags->activation.text, &unused);
}

exit_status sum_request_open(sum_request *r, const char *table_flag)
{
    const sum_flags *flags = r->flags;
    sum_files *files = &r->files;
    TRY(check_combination(r, table_flag));
    TRY(check_activation(flags));
    TRY(tensor_file_open(&files->input, r->words->input, flags->input.text, r->layout));
    TRY(tensor_file_open(&files->filter, r->words->filter, flags->filter.text, r->layout));
    TRY(tensor_file_open(&files->grad_output, "grad-output", flags->grad_output.text, r->layout));
    TRY(tensor_file_open(&files->bias, "bias", flags->bias.text, r->layout));
    TRY(tensor_file_open(&files->addend, "addend", flags->addend.text, r->layout));
    TRY(tensor_file_open_values(&files->scale, "scale", flags->scale.text));
    TRY(tensor_file_open_values(&files->output_scale, "output-scale", flags->output_scale.text));
    TRY(tensor_file_open_values(&files->input_zero_point, r->words->input_zero_point,
                                flags->input_zero_point.text));
    TRY(tensor_file_open_values(&files->filter_zero_point, r->words->filter_zero_point,
                                flags->filter_zero_point.text));
    return tensor_file_open_values(&files->output_zero_point, "output-zero-point",
                                   flags->output_zero_point.text);
}

void sum_request_close(sum_request *r)
{
    sum_files *files = &r->files;
    tensor_file *const all[] = {&files->input,
                                &files->filter,
                                &files->grad_output,
                                &files->bias,
                                &files->addend,
                                &files->scale,
                                &files->output_scale,
                                &files->input_zero_point,
                                &files->filter_zero_point,
                                &files->output_zero_point,
                                NULL};
    for (int i = 0; all[i]; i++)
        tensor_file_close(all[i]);
    table_release(&r->rows);
}

exit_status sum_request_read_table(sum_request *r, const table_column *columns, int count)
{
    const char *path = r->flags->shapes.text;
    file_error error;
    file_contents contents;
    const bool parsed = file_read(path, &contents, &error) &&
                        table_parse(contents.bytes, contents.size, columns, count, &r->rows, &error);
    file_release(&contents);
    if (!parsed)
        return fail(EXIT_BAD_INPUT, "--shapes=%s %s", path, error.text);
    if (*r->rows.ignored)
        note("--shapes=%s has columns that are not known, and are ignored: %s", path, r->rows.ignored);
    return EXIT_OK;
}

exit_status sum_choose_dtypes(const sum_flags *flags, const tensor_file *first, const tensor_file *second,
                              wk_dtype usual, wk_dtype dtypes[2])
{
    dtypes[0] = flag_dtype(&flags->common.dtype, usual);
    if (first->path && !flags->common.dtype.given)
        TRY(tensor_file_common_dtype(first, second ? second : first, &dtypes[0]));
    dtypes[1] = flag_dtype(&flags->filter_dtype,
                           second && second->path ? tensor_file_dtype_beside(second, dtypes[0]) : dtypes[0]);
    if (flags->common.fast_accumulate.on && dtypes[0] != WK_F8E4M3 && dtypes[0] != WK_F8E5M2)
        return fail(EXIT_BAD_INPUT, "--fast-accumulate needs --dtype=f8e4m3 or f8e5m2, and the type is %s",
                    wk_dtype_name(dtypes[0]));
    return EXIT_OK;
}

void sum_problem_start(sum_problem *p, const char *command, const sum_request *r, const table_row *row,
                       int64_t number)
{
    *p = (sum_problem){.command = command, .number = number};
    if (row && *row->name)
        append(p->name, sizeof p->name, "%s", row->name);
    else
        append(p->name, sizeof p->name, "%s_%" PRId64, command, number);
    append(p->subject, sizeof p->subject, "%s", p->name);
    if (row && r->flags->shapes.given)
        append(p->subject, sizeof p->subject, " (line %" PRId64 ")", row->line);
    set_subject(row ? p->subject : NULL);
}

exit_status sum_check_result(const wk_tensor *y)
{
    if (wk_tensor_bytes(y) >= 0)
        return EXIT_OK;
    char sizes[256] = "";
    append_list(sizes, sizeof sizes, y->shape, y->rank, " x ");
    return fail(EXIT_BAD_INPUT, "the output would be %s, which overflows a 64-bit size", sizes);
}
