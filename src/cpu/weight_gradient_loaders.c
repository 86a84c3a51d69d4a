/* A weight gradient as a product. A row is an output channel of a group, the columns run through the groups
 * and their filter's taps, channels fastest, and a term is a pixel of dy. So a channels-last x and dw are
 * read and written along their channels.
 *
 * In a depthwise layer a row is a tap, and a column is a channel. */
#include "cpu/loaders.h"

/* ---- The outputs ----------------------------------------------------------------------------------- */

static wk_row row_of(const wk_tile *t, wk_operand operand, int64_t first, int64_t stride)
{
    return (wk_row){t->problem->operand[operand].dtype, t->buffers->operand[operand], first, stride};
}

static wk_row row_under(const wk_tile *t, wk_operand operand, const wk_tap *tap, bool through_all_taps)
{
    const wk_tensor *tensor = &t->problem->operand[operand];
    return row_of(t, operand, wk_offset_in_filter(tensor, tap),
                  through_all_taps ? wk_term_stride(tensor) : tensor->strides[WK_AXIS_CHANNEL]);
}

static void start_tile(wk_tile *t)
{
    const wk_tensor *dw = &t->problem->operand[WK_Y], *addend = &t->problem->operand[WK_ADDEND];
    for (int64_t i = 0; i < t->rows.count; i++) {
        const int64_t channel = t->group * t->gemm->rows + t->rows.first + i;
        t->y_offsets[i] = channel * dw->strides[0];
        t->addend_offsets[i] = channel * addend->strides[0];
    }
    const wk_span terms = {t->columns.first % t->gemm->group_columns, t->columns.count};
    const bool even = wk_term_stride(dw) >= 0 && wk_term_stride(addend) >= 0;
    t->tap_count = wk_list_taps(t->problem, terms, t->taps);
    t->piece_count = even ? 1 : t->tap_count;
    for (int64_t tap = 0; tap < t->piece_count; tap++)
        t->pieces[tap] =
            (wk_piece){even ? terms.count : t->taps[tap].channels.count,
                       row_under(t, WK_Y, &t->taps[tap], even), row_under(t, WK_ADDEND, &t->taps[tap], even)};
}

static void start_depthwise_tile(wk_tile *t)
{
    const wk_tensor *dw = &t->problem->operand[WK_Y], *addend = &t->problem->operand[WK_ADDEND];
    t->tap_count = wk_list_taps(t->problem, t->rows, t->taps);
    for (int64_t i = 0; i < t->rows.count; i++) {
        t->y_offsets[i] = wk_offset_in_filter(dw, &t->taps[i]);
        t->addend_offsets[i] = wk_offset_in_filter(addend, &t->taps[i]);
    }
    t->pieces[0] =
        (wk_piece){t->columns.count, row_of(t, WK_Y, t->columns.first * dw->strides[0], dw->strides[0]),
                   row_of(t, WK_ADDEND, t->columns.first * addend->strides[0], addend->strides[0])};
    t->piece_count = 1;
}

/* ---- The factors ----------------------------------------------------------------------------------- */

static void list_pixels(const wk_tile *t)
{
    wk_list_fields(t->problem, t->block_terms, t->fields);
    wk_list_offsets(&t->problem->conv, &t->problem->operand[WK_W], t->block_terms, t->offsets);
}

/* The block's pixels of dy become the panels' rows if the layer is depthwise, and else the slab's columns. */
static void pack_dy(const wk_tile *t, wk_span channels)
{
    const wk_tensor *dy = &t->problem->operand[WK_W];
    const int64_t pixels = t->block_terms.count, channel_stride = dy->strides[WK_AXIS_CHANNEL];
    for (int64_t first = 0, count = 0; first < pixels; first += count) {
        const int64_t *offsets = t->offsets + first;
        const int64_t step = first + 1 < pixels ? offsets[1] - offsets[0] : 0;
        for (count = 1; first + count < pixels && offsets[count] - offsets[count - 1] == step;)
            count++;
        const bool down = t->gemm->depthwise;
        const wk_matrix from = {.dtype = dy->dtype,
                                .data = t->buffers->operand[WK_W],
                                .first = offsets[0] + channels.first * channel_stride,
                                .row_stride = down ? step : channel_stride,
                                .column_stride = down ? channel_stride : step};
        const wk_packing to = down ? wk_panels_from(t, first, 0) : wk_slab_from(t, first);
        t->gemm->microkernels->pack(&from, down ? count : channels.count, down ? channels.count : count, &to);
    }
}

static void load_panels(wk_tile *t)
{
    list_pixels(t);
    for (int64_t tap = 0, column = 0; tap < t->tap_count; column += t->taps[tap++].channels.count)
        wk_pack_inputs(t, t->fields, t->block_terms.count, &t->taps[tap], wk_panels_from(t, 0, column));
}

static void load_strip(wk_tile *t, int64_t row)
{
    if (row % WK_SLAB_ROWS == 0)
        pack_dy(t, (wk_span){t->group * t->gemm->rows + t->rows.first + row,
                             wk_min(WK_SLAB_ROWS, t->rows.count - row)});
    wk_run_from_slab(t, row);
}

static void load_depthwise_panels(wk_tile *t)
{
    list_pixels(t);
    pack_dy(t, t->block_columns);
}

static void load_depthwise_strip(wk_tile *t, int64_t row)
{
    const wk_conv_geometry *conv = &t->problem->conv;
    const int64_t pixels = t->strip.run_count = t->block_terms.count;
    const wk_field *fields = t->fields;
    wk_run *runs = t->runs;
    for (int64_t i = t->strip.rows; i < WK_MICRO_ROWS; i++)
        for (int64_t at = 0; at < pixels; at++)
            runs[at].row[i] = wk_zeros;
    for (int64_t i = 0; i < t->strip.rows; i++) {
        const wk_tap tap = t->taps[row + i];
        if (wk_block_reads_in_place(t)) {
            const float *x = (const float *)t->buffers->operand[WK_X] + wk_block_start_in_x(t);
            for (int64_t at = 0; at < pixels; at++)
                runs[at].row[i] = wk_tap_is_inside(conv, &fields[at], &tap)
                                      ? x + (fields[at].offset + tap.offset)
                                      : wk_zeros;
            continue;
        }
        const wk_packing slab = wk_slab_of_tap(t, i, pixels);
        wk_pack_inputs(t, fields, pixels, &tap, slab);
        for (int64_t at = 0; at < pixels; at++)
            runs[at].row[i] = slab.values + at * slab.row_stride;
    }
}

wk_implicit_gemm wk_weight_gradient_gemm(const wk_problem *problem)
{
    static const wk_loaders dense_loaders = {start_tile, load_panels, load_strip};
    static const wk_loaders depthwise_loaders = {start_depthwise_tile, load_depthwise_panels,
                                                 load_depthwise_strip};
    const wk_conv_geometry *conv = &problem->conv;
    const wk_tensor *x = &problem->operand[WK_X];
    const int64_t weights = wk_problem_terms(problem); /* of one output channel */
    const bool depthwise = wk_is_depthwise(conv);
    return (wk_implicit_gemm){.problem = *problem,
                              .loaders = depthwise ? &depthwise_loaders : &dense_loaders,
                              .rows = depthwise ? weights : conv->k / conv->groups,
                              .columns = depthwise ? conv->k : conv->groups * weights,
                              .terms = wk_output_pixels(conv),
                              .group_columns = depthwise ? conv->k : weights,
                              .stretch = depthwise ? conv->k : weights,
                              .depthwise = depthwise,
                              .reads_in_place =
                                  depthwise && x->dtype == WK_F32 && x->strides[WK_AXIS_CHANNEL] == 1};
}
