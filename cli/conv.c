/* Which layers warpknit conv runs: one, the rows of a table, or the benchmark. */
#include "conv.h"

#include <string.h>

const table_column conv_columns[SIZE_COUNT] = {
    [SIZE_N] = {"n", 1, .required = false},
    {"c", 1, .required = true},
    {"k", 1, .required = true},
    {"groups", 1, .required = false},
    [SIZE_IMAGE] = {"d", 1, .required = false},
    {"h", 1, .required = true},
    {"w", 1, .required = true},
    [SIZE_FILTER] = {"t", 1, .required = false},
    {"r", 1, .required = true},
    {"s", 1, .required = true},
    [SIZE_STRIDE] = {"stride_d", 1, .required = false},
    {"stride_h", 1, .required = false},
    {"stride_w", 1, .required = false},
    {"stride", 1, .required = false},
    [SIZE_PAD] = {"pad_d", 0, .required = false},
    {"pad_h", 0, .required = false},
    {"pad_w", 0, .required = false},
    {"pad", 0, .required = false},
    [SIZE_DILATION] = {"dil_d", 1, .required = false},
    {"dil_h", 1, .required = false},
    {"dil_w", 1, .required = false},
    {"dilation", 1, .required = false},
    [SIZE_OCCURRENCES] = {"count", 0, .required = false},
};

static const uint8_t benchmark_layers[] = {
#include "benchmark_layers.inc"
};
static const int64_t benchmark_batches[] = {1, 32, 64, 128, 256, 512};

static const sum_words words = {"input", "filter", "filter-dtype", "input-zero-point", "filter-zero-point"};

/* A pass takes all its factors from files, or none. */
static exit_status check_factors(const conv_flags *flags)
{
    const sum_flags *sum = &flags->sum;
    const wk_gradient gradient = conv_gradient(flags);
    if (flags->output_padding.given && !flags->transposed.on)
        return fail(EXIT_BAD_INPUT, "--output-padding needs --transposed");
    if (!gradient && sum->grad_output.given)
        return fail(EXIT_BAD_INPUT,
                    "--grad-output needs a gradient for --pass, such as --pass=data-gradient");
    if (!gradient && sum->input.given != sum->filter.given)
        return fail(EXIT_BAD_INPUT, "--%s needs --%s too", sum->input.given ? "input" : "filter",
                    sum->input.given ? "filter" : "input");
    if (!gradient || !sum_uses_files(sum))
        return EXIT_OK;
    const char *missing = sum->grad_output.given ? NULL : "grad-output";
    if (gradient == WK_DATA_GRADIENT && !sum->filter.given)
        missing = "filter";
    if (gradient == WK_WEIGHT_GRADIENT && !sum->input.given)
        missing = "input";
    return missing ? fail(EXIT_BAD_INPUT, "with files, --pass=%s needs --%s too", flags->pass.text, missing)
                   : EXIT_OK;
}

static exit_status check_spread(const conv_flags *flags)
{
    const wk_gradient gradient = conv_gradient(flags);
    if (!flags->devices.given)
        return flags->chunk.given ? fail(EXIT_BAD_INPUT, "--chunk needs --devices") : EXIT_OK;
    if (gradient == WK_WEIGHT_GRADIENT || gradient == WK_BIAS_GRADIENT)
        return fail(EXIT_BAD_INPUT, "--pass=%s sums over the batch, so --devices cannot cut it; use --device",
                    flags->pass.text);
    return flags->pack_filter.on ? fail(EXIT_BAD_INPUT, "--pack-filter cannot go with --devices") : EXIT_OK;
}

static exit_status read_layers(const conv_flags *flags, sum_request *r)
{
    table_column columns[SIZE_COUNT];
    memcpy(columns, conv_columns, sizeof columns);
    for (int size = 0; size < SIZES_WITH_FLAGS; size++)
        columns[size].required &= !flags->size[size].given;
    if (flags->sum.shapes.given)
        return sum_request_read_table(r, columns, SIZE_COUNT);

    file_error error;
    if (!table_parse(benchmark_layers, sizeof benchmark_layers, columns, SIZE_COUNT, &r->rows, &error))
        return fail(EXIT_RUN_FAILED, "the benchmark's table: %s", error.text);
    return EXIT_OK;
}

static exit_status run_layer(const conv_flags *flags, const sum_request *r, session *s, const table_row *row,
                             int64_t number)
{
    conv_layer layer;
    sum_problem_start(&layer.sum, "conv", r, row, number);
    exit_status status = conv_layer_describe(&layer, flags, r, row);
    if (status == EXIT_OK)
        status = conv_layer_run(&layer, flags, r, s);
    set_subject(NULL);
    return status;
}

/* A row that is refused leaves the others to run. After a failure while running, the device is in doubt. */
static exit_status run_table(const conv_flags *flags, const sum_request *r, session *s)
{
    const bool sweeps = flags->benchmark.on && !flags->size[SIZE_N].given;
    const int batches = sweeps && s->has_gpu ? COUNT_OF(benchmark_batches) : 1;
    exit_status overall = EXIT_OK;
    for (size_t i = 0; i < r->rows.count; i++) {
        table_row row = r->rows.rows[i];
        for (int batch = 0; batch < batches; batch++) {
            if (sweeps)
                row.values[SIZE_N] = benchmark_batches[batch];
            const exit_status status = run_layer(flags, r, s, &row, (int64_t)i + 1);
            overall = combine_statuses(overall, status);
            if (status == EXIT_RUN_FAILED)
                return overall;
        }
    }
    return overall;
}

static exit_status serve(const conv_flags *flags, sum_request *r)
{
    const char *table_flag = flags->benchmark.on ? "benchmark" : NULL;
    table_flag = flags->sum.shapes.given ? "shapes" : table_flag;
    TRY(check_factors(flags));
    TRY(check_spread(flags));
    TRY(sum_request_open(r, table_flag));
    if (table_flag)
        TRY(read_layers(flags, r));

    session s;
    TRY(session_open_spread(&s, &flags->sum.common, "N,H,W,C,K,R,S", flags->devices.text));
    return session_close(&s, r->rows.count ? run_table(flags, r, &s) : run_layer(flags, r, &s, NULL, 1));
}

exit_status conv_run(const void *given)
{
    const conv_flags *flags = given;
    sum_request r = {.flags = &flags->sum, .words = &words, .layout = (file_layout)flags->layout.integer};
    const exit_status status = serve(flags, &r);
    sum_request_close(&r);
    return status;
}
