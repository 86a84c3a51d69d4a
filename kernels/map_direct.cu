/* A map straight from memory to memory. A thread takes TURNS runs of RUN elements that are adjacent in y,
 * with all their loads in flight together. The lanes of a warp take neighbouring runs.
 *
 * Constants: those above; THREADS; LOOPS and IS_LONG of the nest; and those of parts/map_run.cuh.
 * CROSSES:   runs go on from the end of one line into the next, and the nest counts single elements. So a
 *            broadcast along lines of odd length leaves wide accesses to the operands that have no gaps. The
 *            others have an access of 1. No run meets three lines. PER_LINE has a bit for each slot that is
 * broadcast along the lines, which takes two loads for a run. Edges:     a run that the end of a line cuts
 * short, or under CROSSES the end of y, comes last and moves its elements singly. */
#include "parts/map_run.cuh"
#include "parts/nest.cuh"

typedef struct {
    s64 first;        /* under CROSSES, the number of its first element */
    nest_place place; /* of that element */
    int present;
} run_place;

INLINE run_place place_of_run(const map_args *args, int turn)
{
    const s64 step = IS_LONG ? ((s64)block_index() * TURNS + turn) * THREADS + thread_index()
                             : (block_index() * TURNS + turn) * THREADS + thread_index();
    run_place run;
    run.first = CROSSES ? step * RUN : step;
    run.place = place_in_nest(&args->nest, LOOPS, IS_LONG, run.first);
    const s64 left = CROSSES ? args->nest.steps - run.first : args->length[0] - (s64)run.place.along[0] * RUN;
    run.present = run.first >= args->nest.steps ? 0 : left >= RUN ? RUN : (int)left;
    return run;
}

INLINE s64 offset_of_run(const map_args *args, int slot, const run_place *run)
{
    if (CROSSES && ACCESS_OF(slot) != 1)
        return ACCESS_OF(slot) ? run->first : 0;
    return offset_in_nest(&args->nest, LOOPS, slot, run->place);
}

INLINE void read_one_of_each_line(u32 *words, const map_args *args, int slot, s64 first, s64 second,
                                  int in_first, int present)
{
    const int type = TYPE_OF(slot), bits = TYPE_BITS(type);
    const u32 copies = (u32)(0xFFFFFFFF / (~0ULL >> (64 - bits))); /* a factor that fills a word */
    u32 early, late;
    read_elements(&early, type, 1, 1, args->data[slot], first, 0, present);
    read_elements(&late, type, 1, 1, args->data[slot], second, 0, present > in_first);
    UNROLL
    for (int word = 0; word < RUN_WORDS(type, RUN); word++) {
        const int early_bits = larger(in_first * bits - 32 * word, 0);
        const u32 is_late = early_bits < 32 ? ~0U << early_bits : 0;
        words[word] = (early * copies & ~is_late) | (late * copies & is_late);
    }
}

INLINE void read_from_two_lines(u32 *words, const map_args *args, int slot, const run_place *run, int present)
{
    const s64 stride = args->stride[slot][0], left = args->length[0] - (s64)run->place.along[0];
    const int in_first = left < RUN ? (int)left : RUN;
    const nest_place next = place_in_nest(&args->nest, LOOPS, IS_LONG, run->first + in_first);
    const s64 first = offset_of_run(args, slot, run);
    const s64 second = offset_in_nest(&args->nest, LOOPS, slot, next) - in_first * stride;
    if (PER_LINE >> slot & 1) {
        read_one_of_each_line(words, args, slot, first, second, in_first, present);
        return;
    }
    clear_elements(words, TYPE_OF(slot), RUN);
    UNROLL
    for (int element = 0; element < RUN; element++)
        read_access(words, TYPE_OF(slot), element, 1, args->data[slot], element < in_first ? first : second,
                    stride, element < present);
}

INLINE void read_run(u32 *words, const map_args *args, int slot, const run_place *run, int present,
                     bool singly)
{
    const int access = ACCESS_OF(slot);
    if (CROSSES && access == 1)
        read_from_two_lines(words, args, slot, run, present);
    else
        read_elements(words, TYPE_OF(slot), access ? RUN : 1, singly || !access ? 1 : access,
                      args->data[slot], offset_of_run(args, slot, run),
                      access > 1 ? 1 : args->stride[slot][0], present);
}

INLINE void map_whole_runs(const map_args *args)
{
    run_inputs inputs[TURNS];
    run_place runs[TURNS];
    UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        runs[turn] = place_of_run(args, turn);
        const int present = runs[turn].present == RUN ? RUN : 0;
        FOR_EACH_READ(read_run(inputs[turn][slot], args, slot, &runs[turn], present, false));
    }
    UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        run_words result;
        map_run(result, args, inputs[turn], RUN);
        write_elements(result, Y_TYPE, RUN, RUN, args->data[NEST_Y], offset_of_run(args, NEST_Y, &runs[turn]),
                       1, runs[turn].present == RUN);
    }
}

INLINE void map_short_runs(const map_args *args)
{
    NO_UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        const run_place run = place_of_run(args, turn);
        if (run.present % RUN == 0)
            continue;
        run_inputs inputs;
        run_words result;
        FOR_EACH_READ(read_run(inputs[slot], args, slot, &run, run.present % RUN, true));
        map_run(result, args, inputs, run.present);
        write_elements(result, Y_TYPE, RUN, Y_TYPE == TYPE_S4 ? 2 : 1, args->data[NEST_Y],
                       offset_of_run(args, NEST_Y, &run), 1, run.present % RUN);
    }
}

KERNEL(map_direct, map_args, THREADS, BLOCKS)
{
    wait_for_earlier_kernels();
    let_later_kernels_start();
    map_whole_runs(&args);
    const bool is_ragged = (u32)(CROSSES ? args.nest.steps : args.length[0]) % RUN != 0;
    if (is_ragged && ((LOOPS > 1 && !CROSSES) || block_index() == block_count() - 1))
        map_short_runs(&args);
}
