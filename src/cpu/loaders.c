#include "cpu/loaders.h"

const float wk_zeros[WK_MICRO_MAX_DEPTH];

void wk_run_from_slab(wk_tile *t, int64_t row)
{
    const int64_t stride = wk_slab_from(t, 0).row_stride;
    for (int64_t i = 0; i < WK_MICRO_ROWS; i++)
        t->runs->row[i] = i < t->strip.rows ? t->slab + (row % WK_SLAB_ROWS + i) * stride : wk_zeros;
    t->runs->count = t->block_terms.count;
    t->strip.run_count = 1;
}

int64_t wk_block_start_in_x(const wk_tile *t)
{
    const wk_conv_geometry *conv = &t->problem->conv;
    const int64_t channel = t->gemm->depthwise ? t->block_columns.first : t->group * (conv->c / conv->groups);
    return channel * t->problem->operand[WK_X].strides[WK_AXIS_CHANNEL] +
           t->group * t->problem->group_skew[WK_X];
}

/* How many fields from the first on are all in the padding, or else all inside and evenly spaced. */
static int64_t count_alike(const wk_conv_geometry *conv, const wk_field *fields, int64_t count,
                           const wk_tap *tap)
{
    const bool inside = wk_tap_is_inside(conv, fields, tap);
    int64_t alike = 1;
    while (
        alike < count && wk_tap_is_inside(conv, &fields[alike], tap) == inside &&
        (!inside || fields[alike].offset - fields[alike - 1].offset == fields[1].offset - fields[0].offset))
        alike++;
    return alike;
}

void wk_pack_inputs(const wk_tile *t, const wk_field *fields, int64_t count, const wk_tap *tap, wk_packing to)
{
    const wk_problem *problem = t->problem;
    const wk_tensor *x = &problem->operand[WK_X];
    const int64_t channels = t->gemm->depthwise ? t->block_columns.count : tap->channels.count;
    const uint64_t start = (uint64_t)wk_block_start_in_x(t) + tap->offset;
    for (int64_t rows = 0; count > 0; count -= rows, fields += rows, to.values += rows * to.row_stride) {
        rows = count_alike(&problem->conv, fields, count, tap);
        wk_matrix from = {WK_F32, (void *)wk_zeros, .column_stride = 1};
        if (wk_tap_is_inside(&problem->conv, fields, tap))
            from = (wk_matrix){x->dtype,
                               t->buffers->operand[WK_X],
                               (int64_t)(start + fields->offset),
                               rows > 1 ? (int64_t)(fields[1].offset - fields[0].offset) : 0,
                               x->strides[WK_AXIS_CHANNEL],
                               (float)problem->x_zero_point};
        t->gemm->microkernels->pack(&from, rows, channels, &to);
    }
}

void wk_load_columns(const wk_tile *t, wk_operand operand, wk_span columns, float otherwise, float *values)
{
    const wk_tensor *tensor = &t->problem->operand[operand];
    const wk_row row = {tensor->dtype, t->buffers->operand[operand],
                        columns.first * tensor->strides[0] + t->group * t->problem->group_skew[operand],
                        tensor->strides[0]};
    if (wk_problem_has(t->problem, operand))
        t->gemm->microkernels->widen(&row, columns.count, values);
    else
        for (int64_t j = 0; j < columns.count; j++)
            values[j] = otherwise;
}
