/* A block moves a box of planes, rows and columns between global and shared memory. Threads take it in the
 * order of global memory, so that they share sectors, and shared memory holds a word for each element in any
 * order. That is how a channels-last tensor is transposed. It needs the constant THREADS. */
#pragma once

#include "arch/strided.cuh"
#include "parts/elements.cuh"
#include "parts/indices.cuh"

/* All constants. */
typedef struct {
    int type;
    bool as_integers; /* shared memory holds s32, and not f32 */
    int planes, rows, columns;
    bool planes_first; /* in global memory the next element is in the next plane, and not the next column */
    int vector;        /* elements in one access along that axis: 1, 2 or 4 */
    bool repeats_planes;
    int plane_pitch, row_pitch, column_pitch; /* in words */
    int row_phases, phase_rows;               /* see box_row */
} box_shape;

/* Index i of the box exists if first + i * step lies in [0, end). */
typedef struct {
    int first, step, end;
    int stride; /* from one index to the next, in elements. The host sees to it that a box spans under 2^31.
                 */
} box_axis;

typedef struct {
    u32 shared;
    const char *origin;
    box_axis planes, rows, columns;
    int zero_point;  /* what an integer that does not exist holds, and what is taken from every one */
    divisor repeats; /* with repeats_planes, plane p is read from plane (first_repeat + p) / repeats */
    int first_repeat;
} box_place;

/* Rows are dealt out in turn to `row_phases` runs. Threads that read every second row then read neighbouring
 * ones, which fall into different banks. */
INLINE int box_row(box_shape shape, u32 row)
{
    return (int)(row % (u32)shape.row_phases) * shape.phase_rows + (int)(row / (u32)shape.row_phases);
}

INLINE int box_vectors(box_shape shape)
{
    return shape.planes * shape.rows * shape.columns / shape.vector;
}

/* A batch is the passes whose loads are in flight together. */
enum { BOX_MOST_PASSES = 14, BOX_MOST_WORDS = 32 };

INLINE int box_batches(box_shape shape)
{
    const int words = (shape.vector * TYPE_BITS(shape.type) + 31) / 32;
    const int vectors = THREADS * smaller(BOX_MOST_PASSES, BOX_MOST_WORDS / words);
    return (box_vectors(shape) + vectors - 1) / vectors;
}

INLINE int batch_passes(box_shape shape)
{
    const int vectors = THREADS * box_batches(shape);
    return (box_vectors(shape) + vectors - 1) / vectors;
}

typedef struct {
    u32 shared;
    int offset; /* from the origin, in units of box_unit */
    bool in_box, exists;
} box_vector;

/* In bytes: an element, or two of s4. */
INLINE int box_unit(box_shape shape)
{
    return (TYPE_BITS(shape.type) + 7) / 8;
}

INLINE bool index_exists(box_axis axis, u32 index)
{
    return (u32)axis.first + index * (u32)axis.step < (u32)axis.end;
}

INLINE box_vector find_vector(box_shape shape, const box_place *place, int batch, int pass)
{
    const u32 index = (u32)((batch * batch_passes(shape) + pass) * THREADS + thread_index());
    const int latest_end = ((box_batches(shape) - 1) * batch_passes(shape) + pass + 1) * THREADS;
    const u32 inner = (u32)((shape.planes_first ? shape.planes : shape.columns) / shape.vector);
    const u32 middle = (u32)(shape.planes_first ? shape.columns : shape.rows);
    const u32 outer = (u32)(shape.planes_first ? shape.rows : shape.planes);
    /* The tests for 1 spare the divisions along axes that the box does not have. */
    const u32 line = middle * outer == 1 ? 0 : index / inner, sheet = outer == 1 ? 0 : line / middle;
    const u32 in_line = (index - line * inner) * (u32)shape.vector, in_sheet = line - sheet * middle;
    const u32 plane = shape.planes_first ? in_line : sheet, row = shape.planes_first ? sheet : in_sheet;
    const u32 column = shape.planes_first ? in_sheet : in_line;

    const u32 source =
        shape.repeats_planes ? (u32)quotient(place->first_repeat + (int)plane, place->repeats) : plane;
    const u32 offset = source * (u32)place->planes.stride + row * (u32)place->rows.stride +
                       column * (u32)place->columns.stride;
    box_vector found;
    found.shared = place->shared + 4 * (plane * (u32)shape.plane_pitch + column * (u32)shape.column_pitch +
                                        (u32)(box_row(shape, row) * shape.row_pitch));
    found.offset = (int)offset >> (shape.type == TYPE_S4);
    found.in_box = latest_end <= box_vectors(shape) || index < (u32)box_vectors(shape);
    found.exists = found.in_box & (shape.planes == 1 || index_exists(place->planes, plane)) &
                   index_exists(place->rows, row) & index_exists(place->columns, column);
    return found;
}

/* A word in which every element of an 8-bit type is the zero point. */
INLINE u32 padding_word(int zero_point)
{
    return (u32)(zero_point & 0xFF) * 0x01010101;
}

typedef struct {
    u32 words[BOX_MOST_PASSES][4];
} box_batch;

INLINE void fetch_batch(box_batch *fetched, box_shape shape, const box_place *place, int batch)
{
    UNROLL
    for (int pass = 0; pass < batch_passes(shape); pass++) {
        const box_vector vector = find_vector(shape, place, batch, pass);
        u32 *words = fetched->words[pass];
        words[0] = words[1] = words[2] = words[3] = padding_word(place->zero_point);
        load_strided_if(vector.exists, words, place->origin, vector.offset, box_unit(shape),
                        shape.vector * TYPE_BITS(shape.type) / 8);
    }
}

INLINE void deposit_batch(const box_batch *fetched, box_shape shape, const box_place *place, int batch)
{
    UNROLL
    for (int pass = 0; pass < batch_passes(shape); pass++) {
        const box_vector vector = find_vector(shape, place, batch, pass);
        u32 values[4];
        UNROLL
        for (int i = 0; i < shape.vector; i++) {
            values[i] = shape.as_integers
                            ? (u32)(unpack_integer(shape.type, fetched->words[pass], i) - place->zero_point)
                            : bits_of_f32(unpack(shape.type, fetched->words[pass], i));
            if (shape.planes_first && vector.in_box)
                store_shared(vector.shared + 4 * (u32)(i * shape.plane_pitch), &values[i], 4);
        }
        if (!shape.planes_first && vector.in_box)
            store_shared(vector.shared, values, 4 * shape.vector);
    }
}

/* What does not exist becomes zero. */
INLINE void load_box(box_shape shape, const box_place *place, int first_batch)
{
    NO_UNROLL
    for (int batch = first_batch; batch < box_batches(shape); batch++) {
        box_batch fetched;
        fetch_batch(&fetched, shape, place, batch);
        deposit_batch(&fetched, shape, place, batch);
    }
}

/* Shared memory holds elements of the box's type, each in the low bits of its word with zeros above. */
INLINE void store_box(box_shape shape, const box_place *place)
{
    const int bits = TYPE_BITS(shape.type);
    NO_UNROLL
    for (int batch = 0; batch < box_batches(shape); batch++) {
        UNROLL
        for (int pass = 0; pass < batch_passes(shape); pass++) {
            const box_vector vector = find_vector(shape, place, batch, pass);
            const u32 from = vector.in_box ? vector.shared : place->shared;
            u32 values[4], words[4] = {0, 0, 0, 0};
            if (!shape.planes_first)
                load_shared(values, from, 4 * shape.vector);
            UNROLL
            for (int i = 0; i < shape.vector; i++) {
                if (shape.planes_first)
                    load_shared(&values[i], from + 4 * (u32)(i * shape.plane_pitch), 4);
                words[i * bits / 32] |= values[i] << i * bits % 32;
            }
            store_strided_if(vector.exists, words, (char *)place->origin, vector.offset, box_unit(shape),
                             shape.vector * bits / 8);
        }
    }
}
