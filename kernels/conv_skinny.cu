/* A matrix product with few rows or few columns, at the speed of memory. The wide operand goes straight from
 * global memory to the registers that multiply it, and the narrow one comes through L1. A block's threads
 * share out the terms, and add their sums through shared memory at the end.
 *
 * Constants: those of parts/epilogue.cuh and parts/group_skews.cuh, W_TYPE, and
 *   TILE_M, TILE_N   a block's rows and columns
 *   WIDE_IS_X        or else w is the wide operand
 *   TERMS_ADJOIN     in the wide operand, or else its lines do
 *   ACCESS           the elements that one load of it brings
 *   NARROW_ACCESS    the terms that one load of the narrow operand brings
 *   BLOCKS           that are to fit one multiprocessor
 *   SPLIT            the block sums one slice, and leaves it in the workspace
 * Numerics:  the order of a sum is fixed by the tile, the layout and the split. */
#include "conv_skinny.h"

#include "parts/group_skews.cuh"
#include "parts/partial_sums.cuh"

enum {
    WIDE_TYPE = WIDE_IS_X ? IN_TYPE : W_TYPE,
    NARROW_TYPE = WIDE_IS_X ? W_TYPE : IN_TYPE,
    ELEMENT_BYTES = TYPE_BITS(IN_TYPE) / 8,
    WIDE = WIDE_IS_X ? TILE_M : TILE_N,
    NARROW = WIDE_IS_X ? TILE_N : TILE_M,

    THREAD_LINES = TERMS_ADJOIN ? SKINNY_LOADS : ACCESS,
    THREAD_TERMS = TERMS_ADJOIN ? ACCESS : SKINNY_LOADS,
    LINE_LANES = WIDE / THREAD_LINES,
    TERM_LANES = SKINNY_THREADS / LINE_LANES,
    STEP_TERMS = TERM_LANES * THREAD_TERMS,

    OUTPUTS = TILE_M * TILE_N,
    /* The term lanes' sums are first gathered into this many. */
    GATHERERS = OUTPUTS >= SKINNY_THREADS        ? 1
                : OUTPUTS <= SKINNY_THREADS / 16 ? 16
                                                 : SKINNY_THREADS / OUTPUTS,
    GATHERED = GATHERERS < TERM_LANES ? GATHERERS : TERM_LANES,
};

typedef struct {
    int first_wide, first_narrow, group, slice;
} block_job;

/* Lines beyond an operand's last repeat that one: their sums go nowhere. */
typedef struct {
    const char *wide[TERMS_ADJOIN ? THREAD_LINES : 1], *narrow[NARROW];
} thread_lines;

INLINE int term_lane(void)
{
    return (int)(TERMS_ADJOIN ? (u32)thread_index() % TERM_LANES : (u32)thread_index() / LINE_LANES);
}

INLINE int first_line_of_thread(void)
{
    return THREAD_LINES *
           (int)(TERMS_ADJOIN ? (u32)thread_index() / TERM_LANES : (u32)thread_index() % LINE_LANES);
}

INLINE block_job job_of_block(const conv_skinny_args *args)
{
    const int column = quotient(block_index(), args->narrow_tiles),
              plane = quotient(column, args->wide_tiles);
    const block_job job = {modulo(column, args->wide_tiles) * WIDE,
                           modulo(block_index(), args->narrow_tiles) * NARROW, modulo(plane, args->groups),
                           quotient(plane, args->groups)};
    return job;
}

INLINE const char *start_of_line(const skinny_operand *operand, int group, int line, int lines_in_load)
{
    return operand->data +
           ELEMENT_BYTES * (group * operand->group_stride +
                            smaller(line, operand->lines - lines_in_load) * operand->line_stride);
}

INLINE thread_lines lines_of_thread(const conv_skinny_args *args, const block_job *job)
{
    thread_lines lines;
    UNROLL
    for (int line = 0; line < (TERMS_ADJOIN ? THREAD_LINES : 1); line++)
        lines.wide[line] =
            start_of_line(&args->wide, job->group, job->first_wide + first_line_of_thread() + line,
                          TERMS_ADJOIN ? 1 : ACCESS);
    UNROLL
    for (int line = 0; line < NARROW; line++)
        lines.narrow[line] = start_of_line(&args->narrow, job->group, job->first_narrow + line, 1);
    return lines;
}

INLINE sum_type factor_of(int type, const u32 *words, int index)
{
    return TYPE_IS_INTEGER(type) ? (sum_type)unpack_integer(type, words, index)
                                 : (sum_type)unpack(type, words, index);
}

INLINE sum_type multiply_add(sum_type a, sum_type b, sum_type sum)
{
    return TYPE_IS_INTEGER(IN_TYPE) ? a * b + sum : (sum_type)fma_f32((float)a, (float)b, (float)sum);
}

/* `words` starts as zeros, and stays so from term `end` on. */
INLINE void fetch_wide(u32 words[SKINNY_LOADS][4], const conv_skinny_args *args, const thread_lines *lines,
                       int first, int end)
{
    UNROLL
    for (int load = 0; load < SKINNY_LOADS; load++) {
        const int term = TERMS_ADJOIN ? first : first + load;
        const s64 offset = TERMS_ADJOIN ? term : term * args->wide.term_stride;
        if (term < end)
            load_global(words[load], lines->wide[TERMS_ADJOIN ? load : 0] + ELEMENT_BYTES * offset,
                        ACCESS * ELEMENT_BYTES);
    }
}

INLINE void multiply_step(sum_type sums[NARROW][THREAD_LINES], const u32 wide[SKINNY_LOADS][4],
                          const conv_skinny_args *args, const thread_lines *lines, int first, int end)
{
    const s64 stride = NARROW_ACCESS > 1 ? 1 : args->narrow.term_stride;
    UNROLL
    for (int at = 0; at < NARROW * THREAD_TERMS; at += NARROW_ACCESS) {
        const int narrow = at / THREAD_TERMS, start = at % THREAD_TERMS;
        u32 words[4] = {0, 0, 0, 0};
        if (first + (TERMS_ADJOIN ? 0 : start) < end)
            load_global(words, lines->narrow[narrow] + ELEMENT_BYTES * ((first + start) * stride),
                        NARROW_ACCESS * ELEMENT_BYTES);
        UNROLL
        for (int product = 0; product < NARROW_ACCESS * THREAD_LINES; product++) {
            const int term = start + product / THREAD_LINES, line = product % THREAD_LINES;
            const sum_type factor =
                factor_of(WIDE_TYPE, wide[TERMS_ADJOIN ? line : term], TERMS_ADJOIN ? term : line);
            sums[narrow][line] =
                multiply_add(factor, factor_of(NARROW_TYPE, words, term - start), sums[narrow][line]);
        }
    }
}

/* Outputs count along the tile's rows. The spare word spreads the lanes over the banks. */
INLINE u32 shared_sum(int lane, int output)
{
    return shared_base() + 4 * (u32)(lane * (OUTPUTS + 1) + output);
}

INLINE void put_sum(int lane, int output, sum_type sum)
{
    const u32 word = bits_of_sum(sum);
    store_shared(shared_sum(lane, output), &word, 4);
}

INLINE sum_type add_lanes(int output, int first, int step, int count)
{
    sum_type total = 0;
    UNROLL
    for (int index = 0; index < count; index++) {
        u32 word;
        load_shared(&word, shared_sum(first + index * step, output), 4);
        total += sum_from_bits(word);
    }
    return total;
}

INLINE void gather_sums(const sum_type sums[NARROW][THREAD_LINES])
{
    UNROLL
    for (int at = 0; at < NARROW * THREAD_LINES; at++) {
        const int narrow = at / THREAD_LINES, wide = first_line_of_thread() + at % THREAD_LINES;
        put_sum(term_lane(), WIDE_IS_X ? wide * TILE_N + narrow : narrow * TILE_N + wide,
                sums[narrow][at % THREAD_LINES]);
    }
    sync_block();
    NO_UNROLL
    for (int at = thread_index(); at < GATHERED * OUTPUTS; at += SKINNY_THREADS)
        put_sum(at / OUTPUTS, at % OUTPUTS,
                add_lanes(at % OUTPUTS, at / OUTPUTS, GATHERED, TERM_LANES / GATHERED));
    sync_block();
}

INLINE void store_tile(const conv_skinny_args *args, const block_job *job)
{
    const conv_geometry *conv = &args->conv;
    const epilogue_args epilogue = epilogue_of_group(&args->epilogue, &args->skews, job->group);
    NO_UNROLL
    for (int output = 2 * thread_index(); output < OUTPUTS; output += 2 * SKINNY_THREADS) {
        const int row = (WIDE_IS_X ? job->first_wide : job->first_narrow) + output / TILE_N;
        const int filter = (WIDE_IS_X ? job->first_narrow : job->first_wide) + output % TILE_N;
        const sum_type sums[2] = {add_lanes(output, 0, 1, GATHERED), add_lanes(output + 1, 0, 1, GATHERED)};
        if (SPLIT) {
            store_partial_sums(args->partial_sums, conv, job->slice, row, job->group, filter, sums);
            continue;
        }
        const output_pixel pixel =
            output_of_pixel(&epilogue, pixel_of_row(conv, origin_of_row(conv, row), 0));
        const channel_pair channels = load_channel_pair(&epilogue, job->group * conv->filters + filter,
                                                        (job->group + 1) * conv->filters);
        if (pixel.exists && channels.exists[0])
            store_pair(&epilogue, pixel, &channels, finish_pair(&epilogue, pixel, &channels, sums));
    }
}

KERNEL(conv_skinny, conv_skinny_args, SKINNY_THREADS, BLOCKS)
{
    const block_job job = job_of_block(&args);
    const thread_lines lines = lines_of_thread(&args, &job);
    const int start = job.slice * args.slice_terms, end = smaller(start + args.slice_terms, args.conv.terms);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    sum_type sums[NARROW][THREAD_LINES] = {{0}};
    NO_UNROLL
    for (int first = start + term_lane() * THREAD_TERMS; first < end; first += SKINNY_STEPS * STEP_TERMS) {
        u32 wide[SKINNY_STEPS][SKINNY_LOADS][4] = {{{0}}};
        UNROLL
        for (int step = 0; step < SKINNY_STEPS; step++)
            fetch_wide(wide[step], &args, &lines, first + step * STEP_TERMS, end);
        UNROLL
        for (int step = 0; step < SKINNY_STEPS; step++)
            multiply_step(sums, wide[step], &args, &lines, first + step * STEP_TERMS, end);
    }
    gather_sums(sums);
    store_tile(&args, &job);
}
