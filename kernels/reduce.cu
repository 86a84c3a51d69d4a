/* Reductions over any axes.
 *
 * An item is one output or, where x's fastest axis is kept, the adjacent outputs that one load brings a term
 * of. A team of threads shares the terms of an item, and lies across the block or along it so that adjacent
 * threads read adjacent memory. Where rows are short, each thread works for several items, to keep as many
 * loads in flight. Where items are few, several blocks split their terms, and a second pass merges those.
 *
 * Constants: those of parts/totals.cuh, and
 *   PASS                        see reduce.h
 *   IN_TYPE, ACCESS             x's type, and the elements that one load brings
 *   ACROSS                      those belong to adjacent outputs, rather than to one
 *   RAGGED                      a row starts and ends anywhere, so its first and last terms are read singly
 *   STAGED                      short rows without gaps, which no wide load fits, come through shared memory
 *   ROWS, TEAM, TURNS           a thread's items, an item's threads, and a thread's loads in flight for each
 *   KEPT_LOOPS, TERM_LOOPS, IS_LONG   of the two nests
 *   OUT_TYPE, OUT_ACCESS, SECOND_TYPE, SECOND_ACCESS   of the outputs; the second may have TYPE_NONE
 * Numerics:  the order is fixed by TEAM, TURNS, the splits and, unless ACROSS, by ACCESS and RAGGED. */
#include "reduce.h"

#include "arch/narrow.cuh"
#include "parts/nest.cuh"
#include "parts/result_runs.cuh"
#include "parts/totals.cuh"

enum {
    WIDTH = ACROSS ? ACCESS : 1, /* an item's outputs */
    RUN = ACROSS ? 1 : ACCESS,   /* an output's terms in one load */
    TEAMS = REDUCE_THREADS / TEAM,
    MEMBER_STEP = ACROSS ? TEAMS : 1, /* from one thread of a team to the next */
    BATCH = TEAM * TURNS,
    TOTALS = ROWS * WIDTH,
};

/* Where the loads of a thread's items start, and how many each has. */
typedef struct {
    const char *starts[ROWS];
    u32 staged[ROWS];
    s64 steps;
    int head; /* the terms before the first load */
} item_rows;

/* Copies the block's rows, which start on a multiple of 16 bytes. Only x's last ones may end elsewhere. */
INLINE void stage_rows(const reduce_args *args)
{
    enum { COPIES = REDUCE_STAGING_BYTES / 16 / REDUCE_THREADS, ELEMENT_BYTES = TYPE_BITS(IN_TYPE) / 8 };
    const s64 first = (s64)block_index() * (ROWS * TEAMS), left = args->kept.steps - first;
    const int bytes =
        (left < ROWS * TEAMS ? (int)left : ROWS * TEAMS) * (int)args->term_count * ELEMENT_BYTES;
    const char *from = args->x + first * args->term_count * ELEMENT_BYTES;
    u32 words[COPIES][4] = {{0}};
    UNROLL
    for (int copy = 0; copy < COPIES; copy++) {
        const int piece = copy * REDUCE_THREADS + thread_index();
        load_strided_if(piece < bytes / 16, words[copy], from, piece, 16, 16);
    }
    UNROLL
    for (int copy = 0; copy < COPIES; copy++) {
        const int piece = copy * REDUCE_THREADS + thread_index();
        if (piece < bytes / 16)
            store_shared(shared_base() + 16 * (u32)piece, words[copy], 16);
    }
    const int byte = bytes / 16 * 16 + thread_index();
    if (byte < bytes) {
        load_global(words[0], from + byte, 1);
        store_shared(shared_base() + (u32)byte, words[0], 1);
    }
    sync_block();
}

/* A batch may run past the rows, but not past the block's shared memory. */
INLINE u32 read_staged(u32 address)
{
    if (ACCESS * TYPE_BITS(IN_TYPE) < 32)
        return load_shared_narrow(address, ACCESS * TYPE_BITS(IN_TYPE) / 8);
    u32 word;
    load_shared(&word, address, 4);
    return word;
}

/* Only the first `turns` count. */
INLINE void add_batch(total *totals, const reduce_args *args, const item_rows *rows, s64 step, int turns)
{
    u32 words[ROWS][TURNS][RUN_WORDS(IN_TYPE, ACCESS)];
    UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        const nest_place place =
            place_in_nest(&args->terms, TERM_LOOPS, IS_LONG || TERM_LOOPS == 1, step + turn * TEAM);
        const s64 offset = STAGED || (RUN > 1 && TERM_LOOPS == 1)
                               ? (step + turn * TEAM) * RUN
                               : offset_in_nest(&args->terms, TERM_LOOPS, 0, place);
        UNROLL
        for (int row = 0; row < ROWS; row++) {
            if (STAGED)
                words[row][turn][0] = read_staged(rows->staged[row] + (u32)byte_offset(IN_TYPE, offset));
            else
                read_elements(words[row][turn], IN_TYPE, ACCESS, ACCESS, rows->starts[row], offset, 0,
                              turn < turns);
        }
    }
    UNROLL
    for (int each = 0; each < TOTALS; each++) {
        float values[TURNS * RUN];
        UNROLL
        for (int at = 0; at < TURNS * RUN; at++)
            values[at] = unpack(IN_TYPE, words[each / WIDTH][at / RUN], each % WIDTH + at % RUN);
        totals[each] = merged(totals[each], total_of(values, TURNS * RUN, turns * RUN,
                                                     rows->head + step * RUN, RUN, TEAM * RUN));
    }
}

/* Leaves the aligned middle of a ragged row, and adds the terms around it if `first_end` is one of them. */
INLINE void trim_row(total *sum, const reduce_args *args, item_rows *rows, s64 origin, int first_end)
{
    rows->head = (int)(-origin & (RUN - 1));
    rows->steps = (args->term_count - rows->head) / RUN;
    rows->starts[0] += byte_offset(IN_TYPE, rows->head);
    const int ends = (int)(args->term_count - rows->steps * RUN);
    NO_UNROLL
    for (int end = first_end; end < ends; end += TEAM) {
        const s64 term = end < rows->head ? end : end + rows->steps * RUN;
        const u32 word = load_element(IN_TYPE, args->x, origin + term);
        const float value = unpack(IN_TYPE, &word, 0);
        *sum = merged(*sum, total_of(&value, 1, 1, term, 1, 0));
    }
}

INLINE nest_place place_of_item(const reduce_args *args, s64 item)
{
    return place_in_nest(&args->kept, KEPT_LOOPS, IS_LONG, item);
}

/* A row past the last item reads the first one's terms again. */
INLINE void add_terms(total *totals, const reduce_args *args, s64 item, int split, int member)
{
    item_rows rows = {.steps = args->terms.steps};
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        const s64 own = item + row * TEAMS < args->kept.steps ? item + row * TEAMS : item;
        const s64 origin = offset_in_nest(&args->kept, KEPT_LOOPS, 0, place_of_item(args, own));
        rows.starts[row] = args->x + byte_offset(IN_TYPE, origin);
        rows.staged[row] = shared_base() + (u32)byte_offset(IN_TYPE, own % (ROWS * TEAMS) * args->term_count);
        if (RAGGED)
            trim_row(totals, args, &rows, origin, split == 0 ? member : 2 * RUN);
    }
    s64 first = (s64)split * BATCH;
    NO_UNROLL
    for (; first + BATCH <= rows.steps; first += (s64)args->splits * BATCH)
        add_batch(totals, args, &rows, first + member, TURNS);
    if (first + member < rows.steps)
        add_batch(totals, args, &rows, first + member,
                  ((int)(rows.steps - first) - member + TEAM - 1) / TEAM);
}

INLINE char *partial_total(const reduce_args *args, int split, s64 output)
{
    return args->partial_totals + (split * args->kept.steps * WIDTH + output) * TOTAL_BYTES;
}

INLINE void add_splits(total *sum, const reduce_args *args, s64 output, int member)
{
    NO_UNROLL
    for (int first = member; first < args->splits; first += BATCH) {
        u32 words[TURNS][4];
        UNROLL
        for (int turn = 0; turn < TURNS; turn++) {
            words_of_total(words[turn], empty_total());
            load_strided_if(first + turn * TEAM < args->splits, words[turn],
                            partial_total(args, first + turn * TEAM, output), 0, 0, TOTAL_BYTES);
        }
        UNROLL
        for (int turn = 0; turn < TURNS; turn++)
            *sum = merged(*sum, total_from_words(words[turn]));
    }
}

INLINE u32 shared_total(int each, int thread)
{
    return shared_base() + (u32)(each * REDUCE_THREADS + thread) * TOTAL_BYTES;
}

/* Members pair up, then pairs, and so on, until member 0 has the team's totals. Between warps each member
 * hands its totals on once, so no place in shared memory is written twice. */
INLINE void merge_team(total *totals, int member)
{
    UNROLL
    for (int apart = 1; apart < TEAM; apart *= 2) {
        const int threads_apart = apart * MEMBER_STEP, place = member % (2 * apart);
        u32 words[TOTALS][4];
        UNROLL
        for (int each = 0; each < TOTALS; each++) {
            words_of_total(words[each], totals[each]);
            if (threads_apart >= 32 && place == apart)
                store_shared(shared_total(each, thread_index()), words[each], TOTAL_BYTES);
        }
        if (threads_apart >= 32)
            sync_block();
        UNROLL
        for (int each = 0; each < TOTALS; each++) {
            UNROLL
            for (int word = 0; word < TOTAL_WORDS && threads_apart < 32; word++)
                words[each][word] = warp_exchange(words[each][word], threads_apart);
            if (threads_apart >= 32 && place == 0)
                load_shared(words[each], shared_total(each, thread_index() + threads_apart), TOTAL_BYTES);
            totals[each] = merged(totals[each], total_from_words(words[each]));
        }
    }
}

INLINE void store_output(const total *totals, const reduce_args *args, nest_place place, int output, int type,
                         int access)
{
    const s64 first = offset_in_nest(&args->kept, KEPT_LOOPS, NEST_Y + output, place);
    float values[WIDTH];
    s64 indices[WIDTH];
    UNROLL
    for (int at = 0; at < WIDTH; at++) {
        const float value = output == 0 ? result_of(totals[at], args) : variance_of(totals[at], args);
        values[at] = type == TYPE_BOOL ? (float)(value > 0) : value;
        indices[at] = index_of(totals[at]);
    }
    if (type == TYPE_S32 || type == TYPE_S64)
        write_indices(indices, type, WIDTH, access, args->outputs[output], first,
                      args->output_strides[output], WIDTH);
    else
        write_results(values, type, WIDTH, access, args->outputs[output], first, args->output_strides[output],
                      WIDTH);
}

INLINE void store_item(const total *totals, const reduce_args *args, s64 item, int split)
{
    if (PASS == REDUCE_FIRST_PASS) {
        UNROLL
        for (int at = 0; at < WIDTH; at++) {
            u32 words[4];
            words_of_total(words, totals[at]);
            store_global(partial_total(args, split, item * WIDTH + at), words, TOTAL_BYTES);
        }
        return;
    }
    store_output(totals, args, place_of_item(args, item), 0, OUT_TYPE, OUT_ACCESS);
    if (SECOND_TYPE != TYPE_NONE)
        store_output(totals, args, place_of_item(args, item), 1, SECOND_TYPE, SECOND_ACCESS);
}

KERNEL(reduce, reduce_args, REDUCE_THREADS, REDUCE_BLOCKS)
{
    const u32 thread = (u32)thread_index();
    const int member = (int)(thread / MEMBER_STEP % TEAM),
              team = (int)(ACROSS ? thread % TEAMS : thread / TEAM);
    const int split = PASS == REDUCE_FIRST_PASS ? quotient(block_index(), args.tiles) : 0;
    const s64 item = (s64)(block_index() - split * args.tiles.value) * (ROWS * TEAMS) + team;
    total totals[TOTALS];
    UNROLL
    for (int each = 0; each < TOTALS; each++)
        totals[each] = empty_total();
    wait_for_earlier_kernels();
    let_later_kernels_start();

    if (STAGED)
        stage_rows(&args);
    if (item < args.kept.steps && PASS == REDUCE_SECOND_PASS)
        add_splits(totals, &args, item, member);
    else if (item < args.kept.steps)
        add_terms(totals, &args, item, split, member);
    merge_team(totals, member);
    UNROLL
    for (int row = 0; row < ROWS; row++)
        if (member == 0 && item + row * TEAMS < args.kept.steps)
            store_item(totals + row * WIDTH, &args, item + row * TEAMS, split);
}
