/* Matrices of any type and strides into f32 panels. They are read along whichever way they adjoin. */
#pragma once

#include "cpu/microkernels/portable_rows.h"

#include <string.h>

enum { LINE = 256 }; /* elements that are widened at a time */
enum { CACHE_LINE_FLOATS = 16, FLOATS_AHEAD = 1024 };

typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

static inline int64_t up_to(int64_t count, int64_t most)
{
    return count < most ? count : most;
}

static const float *widen_line(const wk_matrix *from, int64_t first, int64_t stride, int64_t count,
                               float *buffer)
{
    if (from->dtype == WK_S4 && stride != 1)
        for (int64_t i = 0; i < count; i++)
            buffer[i] = wk_load_float(WK_S4, from->data, first + i * stride);
    else
        widen(&(wk_row){from->dtype, from->data, first, stride}, count, buffer);
    if (from->zero_point != 0)
        for (int64_t i = 0; i < count; i++)
            buffer[i] -= from->zero_point;
    return buffer;
}

/* Up to LINE elements as adjoining floats: where they are, or else in `buffer`. */
static inline const float *read_line(const wk_matrix *from, int64_t first, int64_t stride, int64_t count,
                                     float *buffer)
{
    return from->dtype == WK_F32 && stride == 1 ? (const float *)from->data + first
                                                : widen_line(from, first, stride, count, buffer);
}

/* Lines are short and far apart, so the processor's own prefetchers would start anew on each. */
static inline void prefetch_line(const wk_matrix *from, int64_t first, int64_t stride, int64_t count)
{
    if (from->dtype == WK_F32 && stride == 1)
        for (int64_t i = 0; i < count; i += CACHE_LINE_FLOATS)
            __builtin_prefetch((const float *)from->data + first + i);
}

static inline float *place_of(const wk_packing *to, int64_t row, int64_t column)
{
    const uint64_t at = (uint64_t)(to->first_column + column);
    return to->values + row * to->row_stride + (int64_t)(at / WK_MICRO_COLUMNS) * to->panel_stride +
           at % WK_MICRO_COLUMNS;
}

/* For columns that start a panel, or that all lie in one. */
static void pack_along(const wk_matrix *from, int64_t rows, int64_t column, int64_t count,
                       const wk_packing *to)
{
    float buffer[LINE];
    const int64_t panel_stride = to->panel_stride, ahead = FLOATS_AHEAD / (count + CACHE_LINE_FLOATS);
    for (int64_t i = 0; i < rows; i++) {
        const int64_t first = from->first + i * from->row_stride + column * from->column_stride;
        if (i + ahead < rows)
            prefetch_line(from, first + ahead * from->row_stride, from->column_stride, count);
        const float *line = read_line(from, first, from->column_stride, count, buffer);
        float *place = place_of(to, i, column);
        int64_t rest = count;
        for (; rest >= WK_MICRO_COLUMNS;
             rest -= WK_MICRO_COLUMNS, line += WK_MICRO_COLUMNS, place += panel_stride)
            memcpy(place, line, WK_MICRO_COLUMNS * sizeof *line);
        for (; rest >= 4; rest -= 4, line += 4, place += 4)
            *(quad *)place = *(const quad *)line;
        for (int64_t j = 0; j < 3; j++)
            if (j < rest)
                place[j] = line[j];
    }
}

static inline void transpose_four(const float *const lines[4], int64_t count, float *place,
                                  int64_t row_stride)
{
    int64_t i = 0;
    for (; i + 4 <= count; i += 4, place += 4 * row_stride) {
        const quad a = *(const quad *)(lines[0] + i), b = *(const quad *)(lines[1] + i);
        const quad c = *(const quad *)(lines[2] + i), d = *(const quad *)(lines[3] + i);
        const quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
        const quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
        *(quad *)place = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
        *(quad *)(place + row_stride) = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
        *(quad *)(place + 2 * row_stride) = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
        *(quad *)(place + 3 * row_stride) = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
    }
    for (; i < count; i++, place += row_stride)
        *(quad *)place = (quad){lines[0][i], lines[1][i], lines[2][i], lines[3][i]};
}

/* Four columns at a time, where they lie in one panel. */
static void pack_down(const wk_matrix *from, int64_t row, int64_t count, int64_t columns,
                      const wk_packing *to)
{
    float buffers[4][LINE];
    const int64_t ahead = 1 + FLOATS_AHEAD / (count + CACHE_LINE_FLOATS);
    for (int64_t j = 0, width = 0; j < columns; j += width) {
        const float *lines[4];
        float *place = place_of(to, row, j);
        width = j + 4 <= columns && place_of(to, row, j + 3) == place + 3 ? 4 : 1;
        for (int64_t line = 0; line < width; line++) {
            const int64_t first = from->first + row * from->row_stride + (j + line) * from->column_stride;
            if (j + line + ahead < columns)
                prefetch_line(from, first + ahead * from->column_stride, from->row_stride, count);
            lines[line] = read_line(from, first, from->row_stride, count, buffers[line]);
        }
        if (width == 4)
            transpose_four(lines, count, place, to->row_stride);
        else
            for (int64_t i = 0; i < count; i++)
                place[i * to->row_stride] = lines[0][i];
    }
}

static void pack(const wk_matrix *from, int64_t rows, int64_t columns, const wk_packing *to)
{
    const bool rows_are_closer =
        from->column_stride != 1 && (from->row_stride == 1 || from->row_stride < from->column_stride);
    if (columns == 1 || (rows >= 4 && rows_are_closer)) {
        for (int64_t i = 0; i < rows; i += LINE)
            pack_down(from, i, up_to(rows - i, LINE), columns, to);
        return;
    }
    for (int64_t j = 0, count = 0; j < columns; j += count) {
        const int64_t into_panel = (to->first_column + j) % WK_MICRO_COLUMNS;
        count = up_to(columns - j, into_panel ? WK_MICRO_COLUMNS - into_panel : LINE);
        pack_along(from, rows, j, count, to);
    }
}
