/* Forward convolution as a product. A row is an output pixel, a column is an output channel, and the terms
 * run through the filter's taps, channels fastest. */
#include "cpu/loaders.h"
#include "cpu/packed_filter.h"

/* ---- The outputs ----------------------------------------------------------------------------------- */

/* Whether another part of the plan writes this position. */
static bool is_reached(const wk_conv_axis *axis, int64_t position_in_y)
{
    for (int64_t tap = 0; tap < axis->filter && position_in_y < axis->in; tap++)
        if ((position_in_y + axis->pad_before - tap * axis->dilation) % axis->stride == 0)
            return true;
    return false;
}

static void leave_only_blanks(wk_tile *t)
{
    const wk_conv_geometry *conv = &t->problem->conv;
    for (int64_t i = 0; i < t->rows.count; i++) {
        const wk_place at = wk_place_of_pixel(conv, t->rows.first + i);
        if (is_reached(&conv->depth, at.depth) && is_reached(&conv->height, at.height) &&
            is_reached(&conv->width, at.width))
            t->y_offsets[i] = WK_NOT_WRITTEN;
    }
}

static wk_row channels_of(const wk_tile *t, wk_operand operand)
{
    const wk_tensor *tensor = &t->problem->operand[operand];
    const int64_t stride = tensor->strides[WK_AXIS_CHANNEL];
    return (wk_row){tensor->dtype, t->buffers->operand[operand],
                    t->columns.first * stride + t->group * t->problem->group_skew[operand], stride};
}

static void start_tile(wk_tile *t)
{
    const wk_problem *problem = t->problem;
    wk_list_offsets(&problem->conv, &problem->operand[WK_Y], t->rows, t->y_offsets);
    if (wk_problem_has(problem, WK_ADDEND))
        wk_list_offsets(&problem->conv, &problem->operand[WK_ADDEND], t->rows, t->addend_offsets);
    t->pieces[0] = (wk_piece){t->columns.count, channels_of(t, WK_Y), channels_of(t, WK_ADDEND)};
    t->piece_count = 1;
    if (problem->op == WK_OP_BLANKS)
        leave_only_blanks(t);
    else
        wk_list_fields(problem, t->rows, t->fields);
}

/* ---- The filter ------------------------------------------------------------------------------------ */

static void subtract_zero_points(const wk_tile *t)
{
    wk_load_columns(t, WK_W_ZERO_POINT, t->block_columns, 0, t->zero_points);
    float *weights = t->panels;
    for (int64_t first = 0; first < t->block_columns.count; first += WK_MICRO_COLUMNS) {
        const int64_t width = wk_min(WK_MICRO_COLUMNS, t->block_columns.count - first);
        for (int64_t term = 0; term < t->block_terms.count; term++, weights += WK_MICRO_COLUMNS)
            for (int64_t j = 0; j < width; j++)
                weights[j] -= t->zero_points[first + j];
    }
}

static void load_panels(wk_tile *t)
{
    const wk_problem *problem = t->problem;
    void *filter = t->buffers->operand[WK_W];
    t->tap_count = wk_list_taps(problem, t->block_terms, t->taps);
    if (t->gemm->has_panels) {
        t->strip.panels = (const float *)filter + t->block_columns.first * t->gemm->terms +
                          t->block_terms.first * WK_MICRO_COLUMNS;
        t->strip.panel_stride = t->gemm->terms * WK_MICRO_COLUMNS;
        return;
    }
    const int64_t first =
        t->block_columns.first * problem->operand[WK_W].strides[0] + t->group * problem->group_skew[WK_W];
    wk_pack_weights(t->gemm->microkernels, problem, filter, first, t->block_terms, t->block_columns.count,
                    wk_panels_from(t, 0, 0));
    if (wk_problem_has(problem, WK_W_ZERO_POINT))
        subtract_zero_points(t);
}

/* ---- The inputs ------------------------------------------------------------------------------------ */

/* Away from the padding, taps whose inputs adjoin make one run. */
static void point_inside(wk_tile *t, const float *x, const wk_field *fields)
{
    const float *corners[WK_MICRO_ROWS];
    for (int64_t i = 0; i < WK_MICRO_ROWS; i++)
        corners[i] = x + fields[i].offset;
    const bool joins = !t->gemm->depthwise;
    wk_run *run = t->runs;
    for (const wk_tap *tap = t->taps, *end = tap + t->tap_count; tap < end; run++) {
        const uint64_t offset = tap->offset;
        int64_t count = tap++->channels.count;
        while (joins && tap < end && tap->offset == offset + (uint64_t)count)
            count += tap++->channels.count;
        run->count = count;
        for (int64_t i = 0; i < WK_MICRO_ROWS; i++)
            run->row[i] = corners[i] + offset;
    }
    t->strip.run_count = run - t->runs;
}

static void point_at_inputs(wk_tile *t, int64_t row)
{
    const wk_conv_geometry *conv = &t->problem->conv;
    const float *x = (const float *)t->buffers->operand[WK_X] + wk_block_start_in_x(t);
    const wk_field *fields = t->fields + row;
    bool is_inside = t->strip.rows == WK_MICRO_ROWS;
    for (int64_t i = 0; i < WK_MICRO_ROWS && is_inside; i++)
        is_inside = fields[i].is_inside;
    if (is_inside) {
        point_inside(t, x, fields);
        return;
    }
    const int64_t rows = t->strip.rows;
    t->strip.run_count = t->tap_count;
    for (int64_t index = 0; index < t->tap_count; index++) {
        const wk_tap tap = t->taps[index];
        wk_run *run = &t->runs[index];
        run->count = tap.channels.count;
        for (int64_t i = 0; i < WK_MICRO_ROWS; i++)
            run->row[i] = i < rows && wk_tap_is_inside(conv, &fields[i], &tap)
                              ? x + (fields[i].offset + tap.offset)
                              : wk_zeros;
    }
}

static void pack_slab(const wk_tile *t, int64_t row)
{
    const int64_t rows = wk_min(WK_SLAB_ROWS, t->rows.count - row);
    for (int64_t tap = 0, term = 0; tap < t->tap_count; term += t->taps[tap++].channels.count)
        wk_pack_inputs(t, t->fields + row, rows, &t->taps[tap],
                       t->gemm->depthwise ? wk_slab_of_tap(t, tap, WK_SLAB_ROWS) : wk_slab_from(t, term));
}

static void point_at_depthwise_slab(wk_tile *t, int64_t row)
{
    t->strip.run_count = t->tap_count;
    for (int64_t tap = 0; tap < t->tap_count; tap++)
        for (int64_t i = 0; i < WK_MICRO_ROWS; i++)
            t->runs[tap].row[i] = i < t->strip.rows ? wk_slab_of_tap(t, tap, WK_SLAB_ROWS).values +
                                                          (row % WK_SLAB_ROWS + i) * WK_SLAB_COLUMNS
                                                    : wk_zeros;
}

static void load_strip(wk_tile *t, int64_t row)
{
    if (wk_block_reads_in_place(t)) {
        point_at_inputs(t, row);
        return;
    }
    if (row % WK_SLAB_ROWS == 0)
        pack_slab(t, row);
    if (t->gemm->depthwise)
        point_at_depthwise_slab(t, row);
    else
        wk_run_from_slab(t, row);
}

wk_implicit_gemm wk_forward_gemm(const wk_problem *problem)
{
    static const wk_loaders loaders = {start_tile, load_panels, load_strip};
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    const bool depthwise = wk_is_depthwise(conv);
    const bool channels_adjoin = x->strides[WK_AXIS_CHANNEL] == 1 || (conv->c == conv->groups && !depthwise);
    wk_implicit_gemm gemm = {.problem = *problem,
                             .loaders = &loaders,
                             .rows = wk_output_pixels(conv),
                             .columns = conv->k,
                             .terms = problem->op == WK_OP_BLANKS ? 0 : wk_problem_terms(problem),
                             .group_columns = depthwise ? conv->k : conv->k / conv->groups,
                             .stretch =
                                 wk_epilogue_has_group_skews(problem) ? conv->k / conv->groups : conv->k,
                             .depthwise = depthwise,
                             .reads_in_place = x->dtype == WK_F32 && channels_adjoin,
                             .has_panels = problem->filter_is_packed && wk_filter_packs_to_panels(problem)};
    gemm.problem.operand[WK_W] = wk_filter_as_given(problem);
    return gemm;
}
