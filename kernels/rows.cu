/* Softmax, the norms and their gradients: whatever makes a row's results from its elements and a few numbers
 * that summarise them. A team of threads holds a chunk of a row in registers, and most rows are one chunk.
 *
 * Constants:
 *   OPERATION, LOGARITHM, CENTRES   see parts/row_arithmetic.cuh
 *   STAGE                           see rows.h
 *   TEAMS, TEAM, CLUSTER            teams in a block, threads in a team, and blocks that hold a row together
 *   RUN, HELD, FRINGE               see parts/row_share.cuh
 *   ACROSS                          a run crosses adjacent rows, and adjacent lanes are in different teams
 *   DEPTH, RING                     rows that a team has on their way from memory; see parts/row_fetch.cuh
 *   X_TYPE, X_ACCESS and so on      an operand's type or TYPE_NONE, and the elements in one access
 *   ROW_LOOPS, ALONG_LOOPS, IS_LONG of the two nests
 *   SLOT_BYTES                      a summary's room in shared memory
 *   BLOCKS                          that are to fit a multiprocessor
 * In place:  an element is written by the thread that last reads it.
 * Numerics:  the constants and the splits fix the order of a row's sums; with FRINGE, so does its offset. */
#include "rows.h"

#include "parts/row_columns.cuh"
#include "parts/row_fetch.cuh"
#include "parts/row_pool.cuh"

enum {
    IS_NORM_GRADIENT = OPERATION == ROWS_NORM_GRADIENT,
    SUMS_COLUMNS = IS_NORM_GRADIENT && (SECOND_TYPE != TYPE_NONE || THIRD_TYPE != TYPE_NONE)
};

typedef struct {
    strip rows[ROWS_EACH];
    summary own[ROWS_EACH];
} holding;

/* ---- One chunk ------------------------------------------------------------------------------------- */

/* These come from the cache, so they are read only when they are needed. */
INLINE void read_scale_and_bias(const rows_args *args, const share *own, columns *common)
{
    const pieces scale = read_pieces(args, own, SLOT_SCALE, SCALE_TYPE, SCALE_ACCESS, RUN_ALONG);
    const pieces bias = read_pieces(args, own, SLOT_BIAS, BIAS_TYPE, BIAS_ACCESS, RUN_ALONG);
    unpack_row(common->scale, SCALE_TYPE, &scale, 0);
    unpack_row(common->bias, BIAS_TYPE, &bias, 0);
}

INLINE void take(holding *held, const rows_args *args, const share *own, const arriving *chunk,
                 columns *common)
{
    UNROLL
    for (int at = 0; at < COUNT; at++)
        common->has[at] = has_piece(own, at / RUN_ALONG);
    common->elements = count_elements(own);
    if (IS_NORM_GRADIENT)
        read_scale_and_bias(args, own, common);
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++) {
        strip *values = &held->rows[row];
        unpack_row(values->x, X_TYPE, &chunk->x, row);
        unpack_row(values->dy, DY_TYPE, &chunk->dy, row);
        values->mean = f32_from_bits(chunk->mean[row]);
        values->inverse_deviation = f32_from_bits(chunk->inverse_deviation[row]);
        held->own[row] = summarise(values, common);
    }
}

INLINE void write_statistic(const rows_args *args, const share *own, int slot, int row, float value)
{
    const u32 word = bits_of_f32(value);
    write_elements(&word, TYPE_F32, 1, 1, args->operand[slot],
                   offset_of_row(args, own, slot) + row * args->run_stride[slot], 0,
                   own->exists && own->first == 0);
}

INLINE void finish(holding *held, const rows_args *args, const share *own, const summary whole[ROWS_EACH],
                   columns *common)
{
    if (OPERATION == ROWS_NORM)
        read_scale_and_bias(args, own, common);
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++)
        conclude(args, &held->rows[row], common, held->own[row], whole[row]);
    UNROLL
    for (int piece = 0; piece < (Y_TYPE == TYPE_NONE ? 0 : PIECES); piece++) {
        float values[RUN];
        UNROLL
        for (int at = 0; at < (piece < HELD ? RUN : 1); at++)
            values[at] = ACROSS ? held->rows[at].x[piece] : held->rows[0].x[piece * RUN + at];
        write_piece(args, own, SLOT_Y, Y_TYPE, Y_ACCESS, RUN, piece, values, 0);
    }
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++) {
        if (OPERATION == ROWS_NORM && SECOND_TYPE != TYPE_NONE)
            write_statistic(args, own, SLOT_SECOND, row, held->rows[row].mean);
        if (OPERATION == ROWS_NORM && THIRD_TYPE != TYPE_NONE)
            write_statistic(args, own, SLOT_THIRD, row, held->rows[row].inverse_deviation);
    }
}

/* ---- Summaries in the workspace -------------------------------------------------------------------- */

INLINE char *summary_address(const rows_args *args, const share *own, int row, int split)
{
    return args->summaries + ((own->step * args->splits + split) * ROWS_EACH + row) * ROWS_SUMMARY_BYTES;
}

INLINE void leave_summaries(const rows_args *args, const share *own, int split, const summary each[ROWS_EACH])
{
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++) {
        u32 words[4];
        pack_summary(words, each[row]);
        if (own->exists && member_index() == 0)
            store_global(summary_address(args, own, row, split), words, ROWS_SUMMARY_BYTES);
    }
}

INLINE void collect_summaries(const rows_args *args, const share *own, summary each[ROWS_EACH])
{
    NO_UNROLL
    for (int split = member_index(); own->exists && split < args->splits; split += TEAM) {
        UNROLL
        for (int row = 0; row < ROWS_EACH; row++) {
            u32 words[4];
            load_global(words, summary_address(args, own, row, split), ROWS_SUMMARY_BYTES);
            each[row] = merge(each[row], unpack_summary(words));
        }
    }
}

/* ---- The stages ------------------------------------------------------------------------------------ */

INLINE void hold_row(const rows_args *args, const share *own, const arriving *values, u32 turn,
                     columns *common)
{
    holding held;
    take(&held, args, own, values, common);
    summary whole[ROWS_EACH];
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++)
        whole[row] = STAGE == ROWS_HOLD ? held.own[row] : empty_summary();
    if (STAGE == ROWS_APPLY)
        collect_summaries(args, own, whole);
    pool(whole, turn);
    finish(&held, args, own, whole, common);
}

INLINE void hold_group(const rows_args *args, s64 group, s64 chunk, u32 turn, columns *common)
{
    arriving values[DEPTH];
    share own[DEPTH];
    UNROLL
    for (int place = 0; place < DEPTH; place++) {
        own[place] = share_in_turn(args, group * DEPTH + place, chunk);
        values[place] = fetch(args, &own[place]);
    }
    if (!SUMS_COLUMNS)
        open_pool();
    UNROLL
    for (int place = 0; place < DEPTH; place++)
        hold_row(args, &own[place], &values[place], turn + place, common);
}

INLINE void hold_through_ring(const rows_args *args, int part, s64 chunk, columns *common)
{
    NO_UNROLL
    for (int place = 0; place < DEPTH; place++) {
        const share own = share_in_turn(args, (s64)part * DEPTH + place, chunk);
        fill_ring(args, &own, place);
    }
    open_pool();
    u32 turn = 0;
    NO_UNROLL
    for (s64 group = part; group < args->groups; group += ++turn % DEPTH == 0 ? args->parts : 0) {
        const int place = (int)(turn % DEPTH);
        const share own = share_in_turn(args, group * DEPTH + place, chunk);
        const share next = share_in_turn(args, (group + args->parts) * DEPTH + place, chunk);
        const arriving values = empty_ring(place);
        fill_ring(args, &next, place);
        hold_row(args, &own, &values, turn, common);
    }
    async_copy_wait(0);
}

/* A block keeps to one chunk. If it sums columns, it goes on through further groups of rows. */
INLINE void hold(const rows_args *args, int part, s64 chunk)
{
    columns common = {{0}};
    if (!SUMS_COLUMNS) {
        hold_group(args, part, chunk, 0, &common);
        return;
    }
    if (RING)
        hold_through_ring(args, part, chunk, &common);
    else {
        u32 turn = 0;
        open_pool();
        NO_UNROLL
        for (s64 group = part; group < args->groups; group += args->parts, turn += DEPTH)
            hold_group(args, group, chunk, turn, &common);
    }

    store_column_sums(args, common.dscale, SLOT_SECOND, SECOND_TYPE, SECOND_ACCESS, part, chunk);
    store_column_sums(args, common.dbias, SLOT_THIRD, THIRD_TYPE, THIRD_ACCESS, part, chunk);
}

/* The way back starts with the chunks that the cache is most likely to hold. */
INLINE void sweep(const rows_args *args, int group, int split)
{
    columns common = {{0}};
    holding held;
    summary whole[ROWS_EACH];
    UNROLL
    for (int row = 0; row < ROWS_EACH; row++)
        whole[row] = empty_summary();
    NO_UNROLL
    for (s64 chunk = split; chunk < args->chunks; chunk += args->splits) {
        const share own = share_in_turn(args, group, chunk);
        const arriving values = fetch(args, &own);
        take(&held, args, &own, &values, &common);
        UNROLL
        for (int row = 0; row < ROWS_EACH; row++)
            whole[row] = merge(whole[row], held.own[row]);
    }
    pool(whole, 0);
    if (STAGE == ROWS_SURVEY) {
        const share own = share_in_turn(args, group, 0);
        leave_summaries(args, &own, split, whole);
        return;
    }
    NO_UNROLL
    for (s64 chunk = args->chunks - 1; chunk >= 0; chunk--) {
        const share own = share_in_turn(args, group, chunk);
        const arriving values = fetch(args, &own);
        take(&held, args, &own, &values, &common);
        finish(&held, args, &own, whole, &common);
    }
}

KERNEL(rows, rows_args, THREADS, BLOCKS)
{
    /* After a survey the cache holds the last rows. */
    const int block = STAGE == ROWS_APPLY ? block_count() - 1 - block_index() : block_index();
    const int group = STAGE == ROWS_HOLD ? (int)((u32)block / CLUSTER) : quotient(block, args.sections);
    const int section = STAGE == ROWS_HOLD ? (int)((u32)block % CLUSTER) : modulo(block, args.sections);
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (STAGE == ROWS_HOLD || STAGE == ROWS_APPLY)
        hold(&args, group, section);
    else
        sweep(&args, group, section);
}
