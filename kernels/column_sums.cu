/* Adds the parts of dscale and dbias that the blocks of rows.cu have left.
 *
 * Constants: SECOND_TYPE and THIRD_TYPE, those of the two, or TYPE_NONE; ALONG_LOOPS and IS_LONG, of the
 * nest. Numerics:  the order is fixed by the number of parts. */
#include "rows.h"

#include "parts/element_runs.cuh"
#include "parts/nest.cuh"

enum { BATCH = 8 };

INLINE int type_of(int which)
{
    return which == 0 ? SECOND_TYPE : THIRD_TYPE;
}

INLINE void add_batch(float sums[2], const column_sums_args *args, s64 column, int first_part)
{
    u32 words[2 * BATCH] = {0};
    UNROLL
    for (int at = 0; at < 2 * BATCH; at++) {
        const int part = first_part + (at / 2 << args->line_bits);
        if (type_of(at % 2) != TYPE_NONE)
            read_elements(&words[at], TYPE_F32, 1, 1, args->partial[at % 2],
                          part * args->columns.steps + column, 0, part < args->parts);
    }
    UNROLL
    for (int at = 0; at < 2 * BATCH; at++)
        sums[at % 2] += f32_from_bits(words[at]);
}

/* The later half of the lines hands its sums to the earlier, until line 0 has them all. */
INLINE void add_lines(float sums[2], int width)
{
    NO_UNROLL
    for (int half = COLUMN_SUMS_THREADS / 2; half >= width; half /= 2) {
        u32 words[2] = {bits_of_f32(sums[0]), bits_of_f32(sums[1])};
        if (thread_index() >= half && thread_index() < 2 * half)
            store_shared(shared_base() + 8 * (u32)thread_index(), words, 8);
        sync_block();
        if (thread_index() < half) {
            load_shared(words, shared_base() + 8 * (u32)(thread_index() + half), 8);
            sums[0] += f32_from_bits(words[0]);
            sums[1] += f32_from_bits(words[1]);
        }
    }
}

KERNEL(column_sums, column_sums_args, COLUMN_SUMS_THREADS, 2)
{
    const int width = COLUMN_SUMS_THREADS >> args.line_bits,
              line = (thread_index() << args.line_bits) / COLUMN_SUMS_THREADS;
    const s64 column = (s64)block_index() * width + (thread_index() & (width - 1));
    const bool exists = column < args.columns.steps;
    const nest_place place = place_in_nest(&args.columns, ALONG_LOOPS, IS_LONG, column);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    float sums[2] = {0, 0};
    NO_UNROLL
    for (int part = line; exists && part < args.parts; part += BATCH << args.line_bits)
        add_batch(sums, &args, column, part);
    add_lines(sums, width);
    UNROLL
    for (int which = 0; which < 2; which++) {
        if (type_of(which) == TYPE_NONE)
            continue;
        u32 word;
        pack_elements(&word, type_of(which), 1, &sums[which]);
        write_elements(&word, type_of(which), 1, 1, args.sums[which],
                       offset_in_nest(&args.columns, ALONG_LOOPS, SLOT_SECOND + which, place), 0,
                       exists && line == 0);
    }
}
