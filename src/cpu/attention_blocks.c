#include "cpu/attention_blocks.h"

#include "core/arithmetic.h"

#include <math.h>
#include <string.h>

typedef float reals __attribute__((vector_size(16)));
typedef int32_t bits __attribute__((vector_size(16)));
typedef uint32_t unsigned_bits __attribute__((vector_size(16)));

static int64_t padded(int64_t columns)
{
    return wk_round_up(columns, WK_MICRO_COLUMNS);
}

wk_row wk_attention_row(const wk_attention_head *head, int operand, int64_t row)
{
    const wk_tensor *tensor = &head->problem->operand[operand];
    const int64_t *strides = tensor->strides, sharing = tensor->shape[WK_AXIS_HEAD] / head->sizes.key_heads;
    const int64_t first = head->batch * strides[WK_AXIS_BATCH] +
                          (head->key_head * sharing + row % sharing) * strides[WK_AXIS_HEAD] +
                          row / sharing * strides[WK_AXIS_ROW];
    return (wk_row){tensor->dtype, head->buffers->operand[operand], first, strides[WK_AXIS_COLUMN]};
}

static void shape_block(wk_block *block, int64_t rows, int64_t columns, int64_t stride)
{
    block->rows = rows;
    block->columns = columns;
    block->stride = stride;
}

static void clear_rows_from(wk_block *block, int64_t first)
{
    const int64_t rows = wk_round_up(block->rows, WK_MICRO_ROWS) - first;
    memset(wk_block_row(block, first), 0, (size_t)(rows * block->stride) * sizeof(float));
}

void wk_load_block(const wk_attention_head *head, int operand, wk_span rows, wk_block *block)
{
    const int64_t columns = head->problem->operand[operand].shape[WK_AXIS_COLUMN];
    shape_block(block, rows.count, columns, columns);
    for (int64_t row = 0; row < rows.count; row++) {
        const wk_row from = wk_attention_row(head, operand, rows.first + row);
        head->microkernels->widen(&from, columns, wk_block_row(block, row));
    }
    clear_rows_from(block, rows.count);
}

void wk_store_block(const wk_attention_head *head, int operand, wk_span rows, float factor, wk_block *block)
{
    for (int64_t row = 0; row < rows.count; row++) {
        float *values = wk_block_row(block, row);
        for (int64_t column = 0; column < block->columns; column++)
            values[column] *= factor;
        const wk_row to = wk_attention_row(head, operand, rows.first + row);
        head->microkernels->narrow(values, block->columns, &to);
    }
}

void wk_clear_block(wk_block *block, int64_t rows, int64_t columns)
{
    shape_block(block, rows, columns, padded(columns));
    clear_rows_from(block, 0);
}

static inline void gather(float *restrict to, const float *restrict from, int64_t count, int64_t stride)
{
    for (int64_t index = 0; index < count; index++)
        to[index] = from[index * stride];
}

void wk_transpose_block(const wk_block *from, wk_block *to)
{
    wk_clear_block(to, from->columns, from->rows);
    for (int64_t row = 0; row < to->rows; row++)
        gather(wk_block_row(to, row), from->values + row, to->columns, from->stride);
}

void wk_pack_panels(const wk_block *block, bool transposed, wk_panels *panels)
{
    const int64_t terms = transposed ? block->columns : block->rows;
    const int64_t down = transposed ? 1 : block->stride, across = transposed ? block->stride : 1;
    panels->depth = transposed ? terms : padded(terms);
    panels->columns = transposed ? block->rows : block->columns;
    if (panels->depth > terms || panels->columns % WK_MICRO_COLUMNS != 0)
        memset(panels->values, 0, (size_t)(panels->depth * padded(panels->columns)) * sizeof(float));
    for (int64_t first = 0; first < panels->columns; first += WK_MICRO_COLUMNS) {
        const int64_t width = wk_min(WK_MICRO_COLUMNS, panels->columns - first);
        float *to = panels->values + first * panels->depth;
        const float *from = block->values + first * across;
        for (int64_t term = 0; term < terms; term++, to += WK_MICRO_COLUMNS, from += down)
            if (width < WK_MICRO_COLUMNS)
                gather(to, from, width, across);
            else if (transposed)
                gather(to, from, WK_MICRO_COLUMNS, across);
            else
                memcpy(to, from, WK_MICRO_COLUMNS * sizeof *to);
    }
}

void wk_multiply_blocks(const wk_attention_head *head, const wk_block *a, const wk_panels *b, bool accumulate,
                        wk_block *sums)
{
    shape_block(sums, a->rows, b->columns, padded(b->columns));
    wk_run run = {.count = b->depth};
    wk_strip strip = {.rows = WK_MICRO_ROWS,
                      .columns = sums->stride,
                      .runs = &run,
                      .run_count = 1,
                      .panels = b->values,
                      .panel_stride = b->depth * WK_MICRO_COLUMNS,
                      .before_stride = sums->stride};
    for (int64_t row = 0; row < a->rows; row += WK_MICRO_ROWS) {
        for (int64_t i = 0; i < WK_MICRO_ROWS; i++) {
            run.row[i] = a->values + (row + i) * a->stride;
            strip.sums[i] = wk_block_row(sums, row + i);
        }
        strip.before = accumulate ? strip.sums[0] : NULL;
        head->microkernels->multiply(&strip);
    }
}

static void apply_mask(const wk_attention_head *head, int64_t row, wk_span keys, float *scores)
{
    wk_row mask = wk_attention_row(head, WK_MASK, row);
    mask.first += keys.first * mask.stride;
    if (mask.dtype == WK_BOOL) {
        const uint8_t *sees = (const uint8_t *)mask.data + mask.first;
        for (int64_t key = 0; key < keys.count; key++)
            scores[key] = sees[key * mask.stride] ? scores[key] : -INFINITY;
        return;
    }
    float biases[WK_ATTENTION_BLOCK];
    head->microkernels->widen(&mask, keys.count, biases);
    for (int64_t key = 0; key < keys.count; key++)
        scores[key] += biases[key];
}

void wk_finish_scores(const wk_attention_head *head, wk_span rows, wk_span keys, wk_block *scores)
{
    const float scale = head->problem->alpha;
    for (int64_t row = 0; row < rows.count; row++) {
        float *values = wk_block_row(scores, row);
        const int64_t query = (rows.first + row) / head->sizes.group;
        const int64_t seen = head->problem->attention.causal
                                 ? wk_min(wk_max(query + 1 - keys.first, 0), keys.count)
                                 : keys.count;
        for (int64_t key = 0; key < seen; key++)
            values[key] *= scale;
        if (wk_problem_has(head->problem, (wk_operand)WK_MASK))
            apply_mask(head, rows.first + row, (wk_span){keys.first, seen}, values);
        for (int64_t key = seen; key < scores->stride; key++)
            values[key] = -INFINITY;
    }
}

static reals choose(bits condition, reals if_true, reals if_false)
{
    return (reals)((condition & (bits)if_true) | (~condition & (bits)if_false));
}

float wk_largest_score(const float *scores, int64_t count)
{
    reals largest = {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, four;
    for (int64_t first = 0; first < count; first += 4) {
        memcpy(&four, scores + first, sizeof four);
        largest = choose(four > largest, four, largest);
    }
    return fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
}

/* 2^n * exp(rest), with Taylor's series for the rest. It is within 3 ulp, and 0 where that is subnormal. */
static reals exponentials(reals x)
{
    const float rounder = 0x1.8p23F + 127; /* a sum with this has n's exponent field in its low bits */
    const reals field = x * 0x1.715476p0F + rounder, n = field - rounder, zero = {0};
    const reals rest = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
    reals series = rest * (1.0F / 720) + 1.0F / 120;
    series = ((((series * rest + 1.0F / 24) * rest + 1.0F / 6) * rest + 0.5F) * rest + 1) * rest + 1;
    const reals power = series * (reals)((unsigned_bits)field << 23);
    return choose(x < -87.3F, zero, choose(x > 88.3F, zero + INFINITY, power));
}

float wk_exponentiate(float *scores, int64_t count, float offset)
{
    const float finite_offset = offset == -INFINITY ? 0 : offset;
    reals sums = {0}, four;
    for (int64_t first = 0; first < count; first += 4) {
        memcpy(&four, scores + first, sizeof four);
        four = exponentials(four - finite_offset);
        sums += four;
        memcpy(scores + first, &four, sizeof four);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
