/* Which layers warpknit conv runs: one, the rows of a table, or the benchmark. */
#include "conv.h"

#include "activation.h"

#include <inttypes.h>
#include <string.h>

const table_column conv_columns[SIZE_COUNT] = {
    [SIZE_N] = {"n", 1, false},
    {"c", 1, true},
    {"k", 1, true},
    {"groups", 1, false},
    [SIZE_IMAGE] = {"d", 1, false},
    {"h", 1, true},
    {"w", 1, true},
    [SIZE_FILTER] = {"t", 1, false},
    {"r", 1, true},
    {"s", 1, true},
    [SIZE_STRIDE] = {"stride_d", 1, false},
    {"stride_h", 1, false},
    {"stride_w", 1, false},
    {"stride", 1, false},
    [SIZE_PAD] = {"pad_d", 0, false},
    {"pad_h", 0, false},
    {"pad_w", 0, false},
    {"pad", 0, false},
    [SIZE_DILATION] = {"dil_d", 1, false},
    {"dil_h", 1, false},
    {"dil_w", 1, false},
    {"dilation", 1, false},
    [SIZE_OCCURRENCES] = {"count", 0, false},
};

static const uint8_t benchmark_layers[] = {
#include "benchmark_layers.inc"
};
static const int64_t benchmark_batches[] = {1, 32, 64, 128, 256, 512};

/* Everything that the flags point to. */
typedef struct {
    const conv_flags *flags;
    conv_files files;
    table layers; /* empty for a single problem */
} request;

static exit_status check_combination(const conv_flags *flags)
{
    if (flags->input.given != flags->filter.given)
        return fail(EXIT_BAD_INPUT, "--%s needs --%s too", flags->input.given ? "input" : "filter",
                    flags->input.given ? "filter" : "input");
    if (flags->input.given && flags->beta.number != 0 && !flags->addend.given)
        return fail(EXIT_BAD_INPUT, "--beta is %s; with files, a beta other than 0 needs --addend",
                    flags->beta.text);
    const bool has_files =
        flags->input.given || flags->bias.given || flags->addend.given || flags->output.given;
    if (has_files && (flags->shapes.given || flags->benchmark.on))
        return fail(EXIT_BAD_INPUT,
                    "--%s runs on random data, so it cannot go with --input, --filter, --bias, "
                    "--addend or --output",
                    flags->shapes.given ? "shapes" : "benchmark");
    if (flags->common.compare_tensor_cores.on && (flags->output.given || flags->save_workspace.on))
        return fail(EXIT_BAD_INPUT, "--compare-tensor-cores has two results, so it cannot go with --%s",
                    flags->output.given ? "output" : "save-workspace");

    file_error error;
    if (flags->output.given && !file_check_writable(flags->output.text, &error))
        return fail(EXIT_BAD_INPUT, "--output=%s %s", flags->output.text, error.text);
    return EXIT_OK;
}

/* Once, rather than for each row of a table. */
static exit_status check_activation(const conv_flags *flags)
{
    if (flags->expression.given && flags->activation.given)
        return fail(EXIT_BAD_INPUT, "--epilogue takes the place of --activation; give only one");
    if (flags->expression.given && flags->common.ref_check.on)
        return fail(EXIT_BAD_INPUT, "--ref-check cannot go with --epilogue, which only a GPU can evaluate");
    wk_epilogue unused = WK_EPILOGUE_INIT;
    return activation_parse(flags->activation.text, &unused);
}

static exit_status open_files(const conv_flags *flags, conv_files *files)
{
    const file_layout layout = (file_layout)flags->layout.integer;
    TRY(tensor_file_open(&files->input, "input", flags->input.text, layout));
    TRY(tensor_file_open(&files->filter, "filter", flags->filter.text, layout));
    TRY(tensor_file_open(&files->bias, "bias", flags->bias.text, layout));
    TRY(tensor_file_open(&files->addend, "addend", flags->addend.text, layout));
    TRY(tensor_file_open_values(&files->scale, "scale", flags->scale.text));
    TRY(tensor_file_open_values(&files->output_scale, "output-scale", flags->output_scale.text));
    TRY(tensor_file_open_values(&files->input_zero_point, "input-zero-point", flags->input_zero_point.text));
    TRY(tensor_file_open_values(&files->filter_zero_point, "filter-zero-point",
                                flags->filter_zero_point.text));
    return tensor_file_open_values(&files->output_zero_point, "output-zero-point",
                                   flags->output_zero_point.text);
}

static void close_files(conv_files *files)
{
    tensor_file *const all[] = {&files->input,
                                &files->filter,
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
}

static exit_status read_layers(const conv_flags *flags, table *layers)
{
    table_column columns[SIZE_COUNT];
    memcpy(columns, conv_columns, sizeof columns);
    for (int size = 0; size < SIZES_WITH_FLAGS; size++)
        columns[size].required &= !flags->size[size].given;

    file_error error;
    if (!flags->shapes.given) {
        if (!table_parse(benchmark_layers, sizeof benchmark_layers, columns, SIZE_COUNT, layers, &error))
            return fail(EXIT_RUN_FAILED, "the benchmark's table: %s", error.text);
        return EXIT_OK;
    }
    const char *path = flags->shapes.text;
    file_contents contents;
    const bool parsed = file_read(path, &contents, &error) &&
                        table_parse(contents.bytes, contents.size, columns, SIZE_COUNT, layers, &error);
    file_release(&contents);
    if (!parsed)
        return fail(EXIT_BAD_INPUT, "--shapes=%s %s", path, error.text);
    if (*layers->ignored)
        note("--shapes=%s has columns that are not known, and are ignored: %s", path, layers->ignored);
    return EXIT_OK;
}

static exit_status run_layer(const request *r, session *s, const table_row *row, int64_t number)
{
    short_text fallback;
    snprintf(fallback.text, sizeof fallback.text, "conv_%" PRId64, number);
    conv_layer layer = {.name = row && *row->name ? row->name : fallback.text, .number = number};

    char subject[TABLE_NAME_BYTES + 32] = "";
    append(subject, sizeof subject, "%s", layer.name);
    if (row && r->flags->shapes.given)
        append(subject, sizeof subject, " (line %" PRId64 ")", row->line);
    set_subject(row ? subject : NULL);
    exit_status status = conv_layer_describe(&layer, r->flags, &r->files, row);
    if (status == EXIT_OK)
        status = conv_layer_run(&layer, r->flags, &r->files, s);
    set_subject(NULL);
    return status;
}

/* A row that is refused leaves the others to run. After a failure while running, the device is in doubt. */
static exit_status run_table(const request *r, session *s)
{
    const bool sweeps = r->flags->benchmark.on && !r->flags->size[SIZE_N].given;
    const int batches = sweeps && s->info.is_gpu ? COUNT_OF(benchmark_batches) : 1;
    exit_status overall = EXIT_OK;
    for (size_t i = 0; i < r->layers.count; i++) {
        table_row row = r->layers.rows[i];
        for (int batch = 0; batch < batches; batch++) {
            if (sweeps)
                row.values[SIZE_N] = benchmark_batches[batch];
            const exit_status status = run_layer(r, s, &row, (int64_t)i + 1);
            overall = combine_statuses(overall, status);
            if (status == EXIT_RUN_FAILED)
                return overall;
        }
    }
    return overall;
}

static exit_status serve(request *r)
{
    const conv_flags *flags = r->flags;
    TRY(check_combination(flags));
    TRY(check_activation(flags));
    TRY(open_files(flags, &r->files));
    if (flags->shapes.given || flags->benchmark.on)
        TRY(read_layers(flags, &r->layers));

    session s;
    TRY(session_open(&s, &flags->common, "N,H,W,C,K,R,S"));
    return session_close(&s, r->layers.count ? run_table(r, &s) : run_layer(r, &s, NULL, 1));
}

exit_status conv_run(const void *flags)
{
    request r = {.flags = flags};
    const exit_status status = serve(&r);
    close_files(&r.files);
    table_release(&r.layers);
    return status;
}
