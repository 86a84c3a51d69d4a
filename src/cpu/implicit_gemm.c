#include "core/dtype.h"
#include "cpu/loaders.h"
#include "cpu/threads.h"

#include <string.h>

typedef struct {
    const wk_implicit_gemm *gemm;
    const wk_buffers *buffers;
} job;

/* A tile, and what only this file needs of it. */
typedef struct {
    wk_tile tile;
    wk_row_epilogue epilogue;
    bool sums_end_in_y; /* the microkernel writes the last block's sums there */
    bool is_one_pass;   /* so every strip uses the same rows of the sums */
    int64_t stride;     /* of the next two */
    wk_sum *sums;
    float *products; /* a strip's, before they are added as integers */
    float *line;     /* the epilogue's scratch */
    void *bias;      /* these three have a value for each column */
    float *factors, *out_scales;
} task;

/* ---- Scratch memory -------------------------------------------------------------------------------- */

static void *take(char *scratch, int64_t *used, int64_t count, size_t element_bytes)
{
    void *piece = scratch ? scratch + *used : NULL;
    *used += wk_round_up(count * (int64_t)element_bytes, 64);
    return piece;
}

static bool is_one_pass(const wk_implicit_gemm *gemm)
{
    const bool one_block_across = gemm->depthwise
                                      ? gemm->reads_in_place && gemm->columns % WK_MICRO_COLUMNS == 0
                                      : gemm->stretch == gemm->group_columns;
    return one_block_across && gemm->terms <= gemm->blocking.depth && gemm->blocking.slices == 1;
}

/* Shares out the scratch memory, and returns its size. NULL only measures. */
static int64_t lay_out(task *work, const wk_implicit_gemm *gemm, char *scratch)
{
    const int64_t rows = gemm->blocking.rows, columns = gemm->blocking.columns, depth = gemm->blocking.depth;
    const int64_t slab_row = gemm->depthwise ? depth * WK_SLAB_COLUMNS : depth + WK_MICRO_COLUMNS;
    wk_tile *t = &work->tile;
    int64_t used = 0;
    work->is_one_pass = is_one_pass(gemm);
    /* A group may start at any column, so a microkernel may overhang the last. */
    work->stride = columns + WK_MICRO_COLUMNS;
    t->y_offsets = take(scratch, &used, rows, sizeof *t->y_offsets);
    t->addend_offsets = take(scratch, &used, rows, sizeof *t->addend_offsets);
    t->pieces = take(scratch, &used, columns, sizeof *t->pieces);
    t->fields = take(scratch, &used, wk_max(rows, depth), sizeof *t->fields);
    t->taps = take(scratch, &used, wk_max(wk_max(rows, columns), depth), sizeof *t->taps);
    t->offsets = take(scratch, &used, depth, sizeof *t->offsets);
    t->zero_points = take(scratch, &used, columns, sizeof *t->zero_points);
    t->runs = take(scratch, &used, depth, sizeof *t->runs);
    t->slab = take(scratch, &used, WK_SLAB_ROWS * slab_row, sizeof *t->slab);
    t->panels = take(scratch, &used, depth * columns, sizeof *t->panels);
    work->sums = take(scratch, &used, wk_round_up(work->is_one_pass ? 1 : rows, WK_MICRO_ROWS) * work->stride,
                      sizeof *work->sums);
    work->products = take(scratch, &used, WK_MICRO_ROWS * work->stride, sizeof *work->products);
    work->line = take(scratch, &used, 2 * columns, sizeof(float));
    work->bias = take(scratch, &used, columns, sizeof(float));
    work->factors = take(scratch, &used, columns, sizeof(float));
    work->out_scales = take(scratch, &used, columns, sizeof(float));
    return used;
}

static wk_sum *sums_of(const task *work, int64_t row)
{
    return work->sums + (work->is_one_pass ? 0 : row) * work->stride;
}

/* ---- The epilogue ---------------------------------------------------------------------------------- */

static void load_bias(task *work)
{
    const wk_tile *t = &work->tile;
    const wk_tensor *bias = &t->problem->operand[WK_BIAS];
    if (bias->dtype != WK_S32) {
        wk_load_columns(t, WK_BIAS, t->columns, 0, work->bias);
        work->epilogue.real_bias = work->bias;
        return;
    }
    int32_t *integers = work->bias;
    const int64_t skew = t->group * t->problem->group_skew[WK_BIAS];
    for (int64_t j = 0; j < t->columns.count; j++)
        integers[j] = wk_load_integer(WK_S32, t->buffers->operand[WK_BIAS],
                                      (t->columns.first + j) * bias->strides[0] + skew);
    work->epilogue.integer_bias = integers;
}

/* Only a forward convolution has values for each column, and it has one piece. */
static void load_epilogue(task *work)
{
    const wk_tile *t = &work->tile;
    const wk_problem *problem = t->problem;
    work->epilogue = (wk_row_epilogue){.integer_sums = wk_dtype_is_integer(problem->operand[WK_X].dtype),
                                       .stores_exact_sums = wk_problem_stores_exact_sums(problem),
                                       .factors = work->factors,
                                       .beta = problem->beta,
                                       .out_zero_point = (float)problem->out_zero_point,
                                       .activation = problem->activation,
                                       .parameter = problem->parameter};
    wk_load_columns(t, WK_SCALE, t->columns, 1, work->factors);
    for (int64_t j = 0; j < t->columns.count; j++)
        work->factors[j] *= problem->alpha;
    if (wk_problem_has(problem, WK_OUT_SCALE) || problem->out_zero_point != 0) {
        wk_load_columns(t, WK_OUT_SCALE, t->columns, 1, work->out_scales);
        work->epilogue.out_scales = work->out_scales;
    }
    if (wk_problem_has(problem, WK_BIAS))
        load_bias(work);
}

/* A microkernel writes whole vectors of f32. And the addend may be y, which must then keep its values. */
static bool can_sum_into_y(const task *work)
{
    const wk_tile *t = &work->tile;
    const int64_t lanes = t->gemm->microkernels->lanes;
    const bool crosses_groups = t->gemm->stretch > t->gemm->group_columns;
    return t->gemm->terms > 0 && !work->epilogue.integer_sums && !wk_problem_has(t->problem, WK_ADDEND) &&
           t->piece_count == 1 && t->pieces->y.dtype == WK_F32 && t->pieces->y.stride == 1 &&
           t->columns.count % lanes == 0 && (!crosses_groups || t->gemm->group_columns % lanes == 0);
}

static float *row_in_y(const wk_tile *t, int64_t row)
{
    return (float *)t->pieces->y.data + t->pieces->y.first + t->y_offsets[row];
}

static bool changes_sums(const task *work)
{
    const wk_problem *problem = work->tile.problem;
    return problem->alpha != 1 || wk_problem_has(problem, WK_SCALE) || wk_problem_has(problem, WK_BIAS) ||
           problem->activation != WK_IDENTITY || work->epilogue.out_scales;
}

static void finish_row(task *work, int64_t row, wk_sum *sums)
{
    const wk_tile *t = &work->tile;
    wk_row_epilogue *epilogue = &work->epilogue;
    for (const wk_piece *piece = t->pieces; piece < t->pieces + t->piece_count; sums += piece++->count) {
        epilogue->output = piece->y;
        epilogue->output.first += t->y_offsets[row];
        epilogue->addend = piece->addend;
        epilogue->addend.first += wk_problem_has(t->problem, WK_ADDEND) ? t->addend_offsets[row] : 0;
        t->gemm->microkernels->finish(epilogue, sums, piece->count, work->line);
    }
}

static void finish_strip(task *work, int64_t row)
{
    if (work->sums_end_in_y && !changes_sums(work))
        return;
    for (int64_t i = 0; i < work->tile.strip.rows; i++)
        finish_row(work, row + i,
                   work->sums_end_in_y ? (wk_sum *)row_in_y(&work->tile, row + i)
                                       : sums_of(work, row) + i * work->stride);
}

static void finish_without_terms(task *work)
{
    for (int64_t row = 0; row < work->tile.rows.count; row++)
        if (work->tile.y_offsets[row] != WK_NOT_WRITTEN)
            finish_row(work, row, memset(work->sums, 0, (size_t)work->stride * sizeof *work->sums));
}

/* ---- Summing --------------------------------------------------------------------------------------- */

/* Spoils the sums just beyond the block's columns, so those must come in rising order. */
static void sum_strip(task *work, int64_t row, bool is_last_block)
{
    wk_tile *t = &work->tile;
    wk_strip *strip = &t->strip;
    const wk_microkernels *microkernels = t->gemm->microkernels;
    const int64_t column = t->block_columns.first - t->columns.first;
    const bool accumulate = t->block_terms.first > 0, integers = work->epilogue.integer_sums;
    wk_sum *sums = sums_of(work, row) + column;

    strip->before = accumulate && !integers ? &sums->real : NULL;
    for (int64_t i = 0; i < WK_MICRO_ROWS; i++)
        strip->sums[i] = (integers ? work->products : &sums->real) + i * work->stride;
    if (work->sums_end_in_y && is_last_block)
        for (int64_t i = 0; i < strip->rows; i++)
            strip->sums[i] = row_in_y(t, row + i) + column;
    (t->gemm->depthwise ? microkernels->multiply_depthwise : microkernels->multiply)(strip);
    if (integers)
        for (int64_t i = 0; i < strip->rows; i++)
            microkernels->add_integers(strip->sums[i], strip->columns, accumulate, sums + i * work->stride);
}

/* The microkernel multiplies columns that nobody packs. What they held before might be slow, as subnormals
 * are. */
static void clear_spare_columns(const wk_tile *t)
{
    const int64_t whole_panels = t->block_columns.count / WK_MICRO_COLUMNS;
    if (t->block_columns.count % WK_MICRO_COLUMNS == 0)
        return;
    if (!t->gemm->has_panels)
        memset(t->panels + whole_panels * t->strip.panel_stride, 0,
               (size_t)t->strip.panel_stride * sizeof(float));
    if (t->gemm->depthwise && t->block_terms.first == 0)
        memset(t->slab, 0, (size_t)t->gemm->blocking.depth * sizeof(float[WK_SLAB_ROWS][WK_SLAB_COLUMNS]));
}

static bool end_together(wk_span a, wk_span b)
{
    return a.first + a.count == b.first + b.count;
}

static void sum_block(task *work)
{
    wk_tile *t = &work->tile;
    const bool is_last_block = end_together(t->block_terms, (wk_span){0, t->gemm->terms});
    t->strip = (wk_strip){.columns = t->block_columns.count,
                          .runs = t->runs,
                          .panels = t->panels,
                          .panel_stride = t->block_terms.count * WK_MICRO_COLUMNS,
                          .before_stride = work->stride};
    clear_spare_columns(t);
    t->gemm->loaders->load_panels(t);
    for (int64_t row = 0; row < t->rows.count; row += WK_MICRO_ROWS) {
        t->strip.rows = wk_min(WK_MICRO_ROWS, t->rows.count - row);
        t->gemm->loaders->load_strip(t, row);
        sum_strip(work, row, is_last_block);
        if (is_last_block && end_together(t->block_columns, t->columns))
            finish_strip(work, row);
    }
}

static void sum_columns(task *work)
{
    wk_tile *t = &work->tile;
    const wk_blocking *blocking = &t->gemm->blocking;
    wk_span rest = {0, t->gemm->terms};
    for (int64_t slices = blocking->slices; slices > 0; slices--) {
        wk_span slice = wk_span_head(rest, rest.count / slices);
        rest = wk_span_after(rest, slice.count);
        for (; slice.count > 0; slice = wk_span_after(slice, blocking->depth)) {
            t->block_terms = wk_span_head(slice, blocking->depth);
            sum_block(work);
        }
    }
}

/* The columns that are summed together: a group's, or as many depthwise ones as can be read in one way. */
static wk_span leading_columns(const wk_implicit_gemm *gemm, wk_span rest)
{
    if (!gemm->depthwise)
        return wk_span_head(rest, gemm->group_columns - rest.first % gemm->group_columns);
    const int64_t in_whole_panels = rest.count - rest.count % WK_MICRO_COLUMNS;
    return wk_span_head(rest,
                        gemm->reads_in_place && in_whole_panels > 0 ? in_whole_panels : WK_SLAB_COLUMNS);
}

/* ---- Tiles ----------------------------------------------------------------------------------------- */

static wk_span tile_span(int64_t index, int64_t size, int64_t total)
{
    return (wk_span){index * size, wk_min(size, total - index * size)};
}

static int64_t tiles_across(const wk_implicit_gemm *gemm)
{
    return gemm->columns / gemm->stretch * wk_divide_up(gemm->stretch, gemm->blocking.columns);
}

static wk_span columns_of_tile(const wk_implicit_gemm *gemm, int64_t index)
{
    const int64_t tiles = wk_divide_up(gemm->stretch, gemm->blocking.columns);
    const wk_span within = tile_span(index % tiles, gemm->blocking.columns, gemm->stretch);
    return (wk_span){index / tiles * gemm->stretch + within.first, within.count};
}

static void compute_tile(const void *context, int64_t index, void *scratch)
{
    const wk_implicit_gemm *gemm = ((const job *)context)->gemm;
    const int64_t across = tiles_across(gemm);
    task work = {.tile = {.gemm = gemm,
                          .problem = &gemm->problem,
                          .buffers = ((const job *)context)->buffers,
                          .rows = tile_span(index / across, gemm->blocking.rows, gemm->rows),
                          .columns = columns_of_tile(gemm, index % across)}};
    wk_tile *t = &work.tile;
    lay_out(&work, gemm, scratch);
    t->group = t->columns.first / gemm->group_columns;
    gemm->loaders->start_tile(t);
    load_epilogue(&work);
    work.sums_end_in_y = can_sum_into_y(&work);
    if (gemm->terms == 0) {
        finish_without_terms(&work);
        return;
    }
    for (wk_span rest = t->columns; rest.count > 0; rest = wk_span_after(rest, t->block_columns.count)) {
        t->block_columns = leading_columns(gemm, rest);
        t->group = rest.first / gemm->group_columns;
        sum_columns(&work);
    }
}

int64_t wk_count_tiles(const wk_implicit_gemm *gemm)
{
    return wk_divide_up(gemm->rows, gemm->blocking.rows) * tiles_across(gemm);
}

wk_status wk_implicit_gemm_run(const wk_implicit_gemm *gemm, const wk_buffers *buffers)
{
    task measured;
    return wk_run_tasks(compute_tile, &(job){gemm, buffers}, wk_count_tiles(gemm), gemm->blocking.threads,
                        lay_out(&measured, gemm, NULL));
}
