/* A task owns one tile of y. For each group that the tile's channels belong to, and each block of terms, it
 * packs inputs and weights into f32 panels and multiplies them into its sums. Then it runs the epilogue. */
#include "cpu/implicit_gemm.h"

#include "core/arithmetic.h"
#include "core/dtype.h"
#include "cpu/threads.h"

#include <string.h>

typedef struct {
    int64_t first, count;
} span;

typedef struct {
    int64_t image, depth, height, width;
} position;

typedef struct {
    const wk_implicit_gemm *gemm;
    const wk_buffers *buffers;
} job;

typedef struct {
    const wk_problem *problem;
    const wk_microkernels *microkernels;
    const wk_buffers *buffers;
    span rows, columns;
    int64_t group; /* that is being summed; the tile's only one, if the output's groups have skews */
    int64_t sums_stride;

    /* In the thread's scratch memory. */
    position *pixels; /* of each row, in y */
    float *inputs;    /* [row][term] */
    float *weights;   /* [term][WK_MICRO_COLUMNS] */
    wk_sum *sums;     /* [row][column] */
    float *line;      /* a column of weights, or the epilogue's scratch */
    void *bias;       /* these four have a value for each column */
    float *factors, *out_scales, *w_zero_points;
} tile;

static void *take(char *scratch, int64_t *used, int64_t count, size_t element_bytes)
{
    void *piece = scratch ? scratch + *used : NULL;
    *used += wk_round_up(count * (int64_t)element_bytes, 64);
    return piece;
}

/* Shares out the scratch memory, and returns its size. NULL only measures. */
static int64_t lay_out(tile *t, const wk_blocking *blocking, char *scratch)
{
    const int64_t rows = wk_round_up(blocking->rows, WK_MICRO_ROWS);
    int64_t used = 0;
    /* A group may start at any column, so a microkernel may overhang the last. */
    t->sums_stride = wk_round_up(blocking->columns, WK_MICRO_COLUMNS) + WK_MICRO_COLUMNS;
    t->pixels = take(scratch, &used, rows, sizeof(position));
    t->inputs = take(scratch, &used, rows * blocking->depth, sizeof(float));
    t->weights = take(scratch, &used, blocking->depth * WK_MICRO_COLUMNS, sizeof(float));
    t->sums = take(scratch, &used, rows * t->sums_stride, sizeof(wk_sum));
    t->line = take(scratch, &used, wk_max(blocking->depth, 2 * blocking->columns), sizeof(float));
    t->bias = take(scratch, &used, blocking->columns, sizeof(float));
    t->factors = take(scratch, &used, blocking->columns, sizeof(float));
    t->out_scales = take(scratch, &used, blocking->columns, sizeof(float));
    t->w_zero_points = take(scratch, &used, blocking->columns, sizeof(float));
    return used;
}

/* ---- Addresses ------------------------------------------------------------------------------------- */

static position unravel(int64_t index, int64_t depth, int64_t height, int64_t width)
{
    const int64_t line = index / width, plane = line / height;
    return (position){plane / depth, plane % depth, line % height, index % width};
}

static int64_t skew_of(const tile *t, wk_operand operand)
{
    return t->group * t->problem->group_skew[operand];
}

/* The channels of an operand at one position, from `channel` on. */
static wk_row row_at(const tile *t, wk_operand operand, position at, int64_t channel)
{
    const wk_tensor *tensor = &t->problem->operand[operand];
    const int64_t *strides = tensor->strides;
    const int64_t first = at.image * strides[WK_AXIS_BATCH] + channel * strides[WK_AXIS_CHANNEL] +
                          at.depth * strides[WK_AXIS_DEPTH] + at.height * strides[WK_AXIS_HEIGHT] +
                          at.width * strides[WK_AXIS_WIDTH] + skew_of(t, operand);
    return (wk_row){tensor->dtype, t->buffers->operand[operand], first, strides[WK_AXIS_CHANNEL]};
}

/* Turns an output coordinate into that of the input under a tap. Returns false in the padding. */
static bool reach(const wk_conv_axis *axis, bool mirrored, int64_t tap, int64_t *coordinate)
{
    const int64_t step = mirrored ? axis->filter - 1 - tap : tap;
    *coordinate = *coordinate * axis->stride - axis->pad_before + step * axis->dilation;
    return *coordinate >= 0 && *coordinate < axis->in;
}

/* The leading part of `terms` that lies under one tap, as channels within a group. */
static span first_tap(const wk_conv_geometry *conv, span terms, position *tap)
{
    const int64_t channels = conv->c / conv->groups, first = terms.first % channels;
    *tap = unravel(terms.first / channels, conv->depth.filter, conv->height.filter, conv->width.filter);
    return (span){first, wk_min(terms.count, channels - first)};
}

static span without_first(span whole, int64_t count)
{
    return (span){whole.first + count, whole.count - count};
}

/* ---- Packing --------------------------------------------------------------------------------------- */

/* Reads the tile's part of an operand that has a value for each channel, or `otherwise` if there is none. */
static void load_columns(const tile *t, wk_operand operand, float otherwise, float *values)
{
    const wk_tensor *tensor = &t->problem->operand[operand];
    const wk_row row = {tensor->dtype, t->buffers->operand[operand],
                        t->columns.first * tensor->strides[0] + skew_of(t, operand), tensor->strides[0]};
    if (wk_problem_has(t->problem, operand))
        t->microkernels->widen(&row, t->columns.count, values);
    else
        for (int64_t j = 0; j < t->columns.count; j++)
            values[j] = otherwise;
}

static void widen_less(const tile *t, const wk_row *row, int64_t count, float zero_point, float *values)
{
    t->microkernels->widen(row, count, values);
    if (zero_point != 0)
        for (int64_t c = 0; c < count; c++)
            values[c] -= zero_point;
}

/* Padding is packed as zeros and multiplied, as on a GPU. So are the rows that fill the last microkernel. */
static void pack_inputs(const tile *t, span terms)
{
    const wk_conv_geometry *conv = &t->problem->conv;
    const int64_t rows = wk_round_up(t->rows.count, WK_MICRO_ROWS);
    const int64_t group_start = t->group * (conv->c / conv->groups);
    for (int64_t done = 0; done < terms.count;) {
        position tap;
        const span channels = first_tap(conv, without_first(terms, done), &tap);
        for (int64_t i = 0; i < rows; i++) {
            float *values = t->inputs + i * terms.count + done;
            position at = t->pixels[i];
            if (i < t->rows.count && reach(&conv->depth, conv->mirrored, tap.depth, &at.depth) &&
                reach(&conv->height, conv->mirrored, tap.height, &at.height) &&
                reach(&conv->width, conv->mirrored, tap.width, &at.width)) {
                const wk_row row = row_at(t, WK_X, at, group_start + channels.first);
                widen_less(t, &row, channels.count, (float)t->problem->x_zero_point, values);
            } else {
                memset(values, 0, (size_t)channels.count * sizeof *values);
            }
        }
        done += channels.count;
    }
}

/* `first` has the channels of the first column. They are read along whichever way they adjoin. */
static void pack_tap(const tile *t, wk_row first, int64_t channels, span columns, float *weights)
{
    const int64_t column_stride = t->problem->operand[WK_W].strides[0];
    const float *zero_points = t->w_zero_points + (columns.first - t->columns.first);
    if (column_stride == 1 && columns.count > 1) {
        for (int64_t c = 0; c < channels; c++, weights += WK_MICRO_COLUMNS) {
            t->microkernels->widen(&(wk_row){first.dtype, first.data, first.first + c * first.stride, 1},
                                   columns.count, weights);
            for (int64_t j = 0; j < columns.count; j++)
                weights[j] -= zero_points[j];
        }
        return;
    }
    for (int64_t j = 0; j < columns.count; j++, first.first += column_stride) {
        widen_less(t, &first, channels, zero_points[j], t->line);
        for (int64_t c = 0; c < channels; c++)
            weights[c * WK_MICRO_COLUMNS + j] = t->line[c];
    }
}

/* Packs the columns of one microkernel. */
static void pack_weights(const tile *t, span columns, span terms)
{
    if (columns.count < WK_MICRO_COLUMNS)
        memset(t->weights, 0, (size_t)terms.count * WK_MICRO_COLUMNS * sizeof *t->weights);
    for (int64_t done = 0; done < terms.count;) {
        position tap;
        const span channels = first_tap(&t->problem->conv, without_first(terms, done), &tap);
        tap.image = columns.first;
        pack_tap(t, row_at(t, WK_W, tap, channels.first), channels.count, columns,
                 t->weights + done * WK_MICRO_COLUMNS);
        done += channels.count;
    }
}

/* ---- One tile -------------------------------------------------------------------------------------- */

static void multiply_block(const tile *t, span columns, span terms)
{
    wk_multiply_tile *multiply = wk_dtype_is_integer(t->problem->operand[WK_X].dtype)
                                     ? t->microkernels->multiply_integers
                                     : t->microkernels->multiply_reals;
    for (; columns.count > 0; columns = without_first(columns, WK_MICRO_COLUMNS)) {
        pack_weights(t, (span){columns.first, wk_min(columns.count, WK_MICRO_COLUMNS)}, terms);
        wk_sum *sums = t->sums + (columns.first - t->columns.first);
        for (int64_t i = 0; i < t->rows.count; i += WK_MICRO_ROWS)
            multiply(t->inputs + i * terms.count, t->weights, terms.count, sums + i * t->sums_stride,
                     t->sums_stride, terms.first > 0);
    }
}

/* Spoils the sums just beyond `columns`, so groups must come in rising order. */
static void sum_group(const tile *t, const wk_blocking *blocking, span columns)
{
    span rest = {0, wk_problem_terms(t->problem)};
    for (int64_t slices = blocking->slices; slices > 0; slices--) {
        span slice = {rest.first, rest.count / slices};
        rest = without_first(rest, slice.count);
        for (; slice.count > 0; slice = without_first(slice, blocking->depth)) {
            const span terms = {slice.first, wk_min(slice.count, blocking->depth)};
            pack_inputs(t, terms);
            multiply_block(t, columns, terms);
        }
    }
}

static void load_bias(const tile *t, wk_row_epilogue *epilogue)
{
    const wk_tensor *bias = &t->problem->operand[WK_BIAS];
    if (bias->dtype != WK_S32) {
        load_columns(t, WK_BIAS, 0, t->bias);
        epilogue->real_bias = t->bias;
        return;
    }
    int32_t *integers = t->bias;
    for (int64_t j = 0; j < t->columns.count; j++)
        integers[j] = wk_load_integer(WK_S32, t->buffers->operand[WK_BIAS],
                                      (t->columns.first + j) * bias->strides[0] + skew_of(t, WK_BIAS));
    epilogue->integer_bias = integers;
}

static void load_scales(const tile *t, wk_row_epilogue *epilogue)
{
    load_columns(t, WK_SCALE, 1, t->factors);
    for (int64_t j = 0; j < t->columns.count; j++)
        t->factors[j] *= t->problem->alpha;
    epilogue->factors = t->factors;
    if (wk_problem_has(t->problem, WK_OUT_SCALE) || t->problem->out_zero_point != 0) {
        load_columns(t, WK_OUT_SCALE, 1, t->out_scales);
        epilogue->out_scales = t->out_scales;
    }
}

/* Whether another part of the plan writes this position. */
static bool is_reached(const wk_conv_axis *axis, int64_t position_in_y)
{
    for (int64_t tap = 0; tap < axis->filter && position_in_y < axis->in; tap++)
        if ((position_in_y + axis->pad_before - tap * axis->dilation) % axis->stride == 0)
            return true;
    return false;
}

static bool is_written(const wk_problem *problem, position at)
{
    const wk_conv_geometry *conv = &problem->conv;
    return problem->op != WK_OP_BLANKS || !is_reached(&conv->depth, at.depth) ||
           !is_reached(&conv->height, at.height) || !is_reached(&conv->width, at.width);
}

static void finish_tile(const tile *t)
{
    const wk_problem *problem = t->problem;
    wk_row_epilogue epilogue = {.integer_sums = wk_dtype_is_integer(problem->operand[WK_X].dtype),
                                .stores_exact_sums = wk_problem_stores_exact_sums(problem),
                                .beta = problem->beta,
                                .out_zero_point = (float)problem->out_zero_point,
                                .activation = problem->activation,
                                .parameter = problem->parameter};
    load_scales(t, &epilogue);
    if (wk_problem_has(problem, WK_BIAS))
        load_bias(t, &epilogue);
    for (int64_t i = 0; i < t->rows.count; i++) {
        if (!is_written(problem, t->pixels[i]))
            continue;
        epilogue.addend = row_at(t, WK_ADDEND, t->pixels[i], t->columns.first);
        epilogue.output = row_at(t, WK_Y, t->pixels[i], t->columns.first);
        t->microkernels->finish(&epilogue, t->sums + i * t->sums_stride, t->columns.count, t->line);
    }
}

static span tile_span(int64_t index, int64_t size, int64_t total)
{
    return (span){index * size, wk_min(size, total - index * size)};
}

/* The channels that tiles may cross: all, or a group's where the epilogue's operands have skews. */
static int64_t stretch_of(const wk_problem *problem)
{
    return problem->conv.k / (wk_epilogue_has_group_skews(problem) ? problem->conv.groups : 1);
}

static int64_t tiles_across(const wk_problem *problem, const wk_blocking *blocking)
{
    return problem->conv.k / stretch_of(problem) * wk_divide_up(stretch_of(problem), blocking->columns);
}

static span columns_of_tile(const wk_problem *problem, const wk_blocking *blocking, int64_t index)
{
    const int64_t stretch = stretch_of(problem), tiles = wk_divide_up(stretch, blocking->columns);
    const span within = tile_span(index % tiles, blocking->columns, stretch);
    return (span){index / tiles * stretch + within.first, within.count};
}

static void sum_tile(tile *t, const wk_blocking *blocking)
{
    const int64_t group_columns = t->problem->conv.k / t->problem->conv.groups;
    t->group = t->columns.first / group_columns;
    load_columns(t, WK_W_ZERO_POINT, 0, t->w_zero_points);
    for (span rest = t->columns; rest.count > 0;) {
        const span columns = {rest.first, wk_min(rest.count, group_columns - rest.first % group_columns)};
        t->group = rest.first / group_columns;
        sum_group(t, blocking, columns);
        rest = without_first(rest, columns.count);
    }
}

static void compute_tile(const void *context, int64_t index, void *scratch)
{
    const wk_implicit_gemm *gemm = ((const job *)context)->gemm;
    const wk_blocking *blocking = &gemm->blocking;
    const wk_conv_geometry *conv = &gemm->problem.conv;
    const int64_t across = tiles_across(&gemm->problem, blocking);
    tile t = {.problem = &gemm->problem,
              .microkernels = gemm->microkernels,
              .buffers = ((const job *)context)->buffers,
              .rows = tile_span(index / across, blocking->rows, wk_output_pixels(conv)),
              .columns = columns_of_tile(&gemm->problem, blocking, index % across)};
    lay_out(&t, blocking, scratch);
    for (int64_t i = 0; i < wk_round_up(t.rows.count, WK_MICRO_ROWS); i++)
        t.pixels[i] = unravel(t.rows.first + i, conv->depth.out, conv->height.out, conv->width.out);
    if (gemm->problem.op == WK_OP_BLANKS)
        memset(t.sums, 0, (size_t)(t.rows.count * t.sums_stride) * sizeof *t.sums);
    else
        sum_tile(&t, blocking);
    finish_tile(&t);
}

int64_t wk_count_tiles(const wk_problem *problem, const wk_blocking *blocking)
{
    return wk_divide_up(wk_output_pixels(&problem->conv), blocking->rows) * tiles_across(problem, blocking);
}

wk_status wk_implicit_gemm_run(const wk_implicit_gemm *gemm, const wk_buffers *buffers)
{
    const job work = {gemm, buffers};
    tile measured;
    return wk_run_tasks(compute_tile, &work, wk_count_tiles(&gemm->problem, &gemm->blocking),
                        gemm->blocking.threads, lay_out(&measured, &gemm->blocking, NULL));
}
