/* A map whose inputs do not all lie in y's order, such as a transpose. A block takes a tile of three axes. It
 * copies the STAGED inputs to shared memory in their own order, and then goes through the tile in y's order,
 * where a thread picks the elements of a run out one by one. Other inputs come straight from memory.
 *
 * An access may go on from one line of the tile into the next, where the two adjoin in memory. So an axis of
 * length 3 costs nothing, if the tile takes all of it.
 *
 * Constants: TILE_0 to TILE_2, the tile's lengths in y's order; STEP_0 to STEP_2, from one element to the
 * next along each axis in the staged order; STAGED, a bit for each slot; LOOPS of the nest of tiles; and
 *            those of parts/map_run.cuh.
 * Banks:     every GROUP staged elements, which is how far apart two lanes pick, are followed by a gap.
 * Edges:     every access lies wholly inside its tensor or wholly outside. */
#include "arch/narrow.cuh"
#include "parts/map_run.cuh"
#include "parts/map_staging.h"
#include "parts/nest.cuh"

#define TURNS_OF(access) ((TILE - 1) / (MAP_TILE_THREADS * (access)) + 1)
#define IS_STAGED(slot) (STAGED >> (slot)&1)

enum { TILE = TILE_0 * TILE_1 * TILE_2, TURNS = TURNS_OF(RUN), RUN_STAYS_IN_LINE = TILE_0 % RUN == 0 };

typedef struct {
    nest_place place;
    u32 inside[MAP_AXES]; /* how much of each axis exists */
} tile;

typedef struct {
    u32 along[MAP_AXES];
    bool is_in_tile; /* a turn may reach past its end */
} tile_place;

INLINE tile tile_of_block(const map_args *args)
{
    const int lengths[MAP_AXES] = {TILE_0, TILE_1, TILE_2};
    tile own;
    own.place = place_in_nest(&args->nest, LOOPS, false, block_index());
    UNROLL
    for (int axis = 0; axis < MAP_AXES; axis++) {
        const s64 left = args->length[axis] - (s64)own.place.along[axis] * lengths[axis];
        own.inside[axis] = lengths[axis] > 1 && left < lengths[axis] ? (u32)left : (u32)lengths[axis];
    }
    return own;
}

INLINE bool one_divides_other(u32 a, u32 b)
{
    return a % b == 0 || b % a == 0;
}

/* The number of a thread's first element in a turn, divided by `step`, modulo `length`. Where nothing
 * carries, the turn adds a constant, which lets the compiler share the rest among the turns. */
INLINE u32 digit_in_turn(int turn, int access, u32 step, u32 length)
{
    const u32 span = MAP_TILE_THREADS * (u32)access, of_turn = (u32)turn * span;
    const u32 of_thread = (u32)thread_index() % MAP_TILE_THREADS * (u32)access;
    if (one_divides_other(step, span) && one_divides_other(step * length, span))
        return of_thread / step % length + of_turn / step % length;
    return (of_thread + of_turn) / step % length;
}

/* Likewise without the modulo: no number reaches this length. */
INLINE u32 quotient_in_turn(int turn, int access, u32 step)
{
    return digit_in_turn(turn, access, step, 1 << 16);
}

INLINE tile_place place_in_turn(int turn, int access, u32 step_0, u32 step_1, u32 step_2)
{
    const tile_place place = {{digit_in_turn(turn, access, step_0, TILE_0),
                               digit_in_turn(turn, access, step_1, TILE_1),
                               digit_in_turn(turn, access, step_2, TILE_2)},
                              quotient_in_turn(turn, access, 1) < TILE};
    return place;
}

INLINE tile_place place_in_run(int turn, int element)
{
    tile_place place = place_in_turn(turn, RUN, 1, TILE_0, TILE_0 * TILE_1);
    place.along[0] += (u32)element % TILE_0;
    const bool wraps = !RUN_STAYS_IN_LINE && place.along[0] >= TILE_0;
    place.along[0] -= wraps ? TILE_0 : 0;
    place.along[1] += (u32)element / TILE_0 + wraps;
    if (TILE_0 * TILE_1 % RUN != 0) {
        place.along[2] += place.along[1] / TILE_1;
        place.along[1] %= TILE_1;
    }
    return place;
}

INLINE bool exists(const tile *own, tile_place place)
{
    return place.is_in_tile & (place.along[0] < own->inside[0]) & (place.along[1] < own->inside[1]) &
           (place.along[2] < own->inside[2]);
}

/* An element is given by an address and an index. Indices inside a tile fit 31 bits. */
INLINE char *start_of_tile(const map_args *args, int slot, const tile *own)
{
    return args->data[slot] +
           byte_offset(TYPE_OF(slot), offset_in_nest(&args->nest, LOOPS, slot, own->place));
}

INLINE u32 index_in_tile(const map_args *args, int slot, const tile *own, tile_place place)
{
    u32 index = TYPE_OF(slot) == TYPE_S4 ? offset_in_nest(&args->nest, LOOPS, slot, own->place) & 1 : 0;
    UNROLL
    for (int axis = 0; axis < MAP_AXES; axis++)
        index += place.along[axis] * (u32)args->stride[slot][axis];
    return index;
}

/* Of the element with this number in the staged order, which follows so many groups. */
INLINE u32 staged_byte(int slot, u32 number, u32 groups)
{
    const int bits = TYPE_BITS(TYPE_OF(slot));
    return (bits == 4 ? number / 2 : number * (bits / 8)) + groups * GAP_BYTES(bits, ACCESS_OF(slot), GROUP);
}

INLINE u32 staging_area(int own_slot)
{
    u32 address = shared_base();
    FOR_EACH_READ(if (slot < own_slot && IS_STAGED(slot)) address +=
                  STAGING_BYTES(TILE, TYPE_BITS(TYPE_OF(slot)), ACCESS_OF(slot), GROUP));
    return address;
}

INLINE void stage(const map_args *args, int slot, const tile *own)
{
    const int type = TYPE_OF(slot), access = ACCESS_OF(slot);
    u32 words[MAP_MOST_TURNS][4];
    UNROLL
    for (int turn = 0; turn < TURNS_OF(access); turn++) {
        const tile_place place = place_in_turn(turn, access, STEP_0, STEP_1, STEP_2);
        read_elements(words[turn], type, access, access, start_of_tile(args, slot, own),
                      index_in_tile(args, slot, own, place), 0, exists(own, place));
    }
    UNROLL
    for (int turn = 0; turn < TURNS_OF(access); turn++) {
        const u32 number = quotient_in_turn(turn, access, 1);
        if (number < TILE)
            store_shared(staging_area(slot) +
                             staged_byte(slot, number, quotient_in_turn(turn, access, GROUP)),
                         words[turn], access * TYPE_BITS(type) / 8);
    }
}

/* Within a line, the elements of a run lie at constant distances from its first. */
INLINE void pick_element(u32 *words, int slot, int turn, int element)
{
    const int bits = TYPE_BITS(TYPE_OF(slot));
    const bool is_at_distance = RUN_STAYS_IN_LINE && STEP_0 * bits % 8 == 0;
    const tile_place place = place_in_run(turn, is_at_distance ? 0 : element);
    const u32 number = place.along[0] * STEP_0 + place.along[1] * STEP_1 + place.along[2] * STEP_2;
    const u32 distance = is_at_distance ? (u32)element * STEP_0 : 0;
    const u32 address = staging_area(slot) + staged_byte(slot, number, number / GROUP) +
                        staged_byte(slot, distance, distance / GROUP);
    if (bits >= 32) {
        load_shared(&words[element * bits / 32], address, bits / 8);
        return;
    }
    const u32 part = load_shared_narrow(address, (bits + 7) / 8);
    words[element * bits / 32] |= (bits == 4 ? part >> number % 2 * 4 & 15 : part) << element * bits % 32;
}

INLINE void pick_run(u32 *words, int slot, int turn)
{
    clear_elements(words, TYPE_OF(slot), RUN);
    UNROLL
    for (int element = 0; element < RUN; element++)
        pick_element(words, slot, turn, element);
}

INLINE void read_run(u32 *words, const map_args *args, int slot, const tile *own, int turn)
{
    const int access = ACCESS_OF(slot);
    clear_elements(words, TYPE_OF(slot), RUN);
    UNROLL
    for (int element = 0; element < RUN; element += access ? access : RUN) {
        const tile_place place = place_in_run(turn, element);
        const s64 index = index_in_tile(args, slot, own, place);
        read_access(words, TYPE_OF(slot), element, access ? access : 1, start_of_tile(args, slot, own),
                    access > 1 ? index - element : index, 0, exists(own, place));
    }
}

KERNEL(map_tiled, map_args, MAP_TILE_THREADS, BLOCKS)
{
    const tile own = tile_of_block(&args);
    wait_for_earlier_kernels();
    let_later_kernels_start();

    run_inputs inputs[TURNS];
    UNROLL
    for (int turn = 0; turn < TURNS; turn++)
        FOR_EACH_READ(if (!IS_STAGED(slot)) read_run(inputs[turn][slot], &args, slot, &own, turn));
    FOR_EACH_READ(if (IS_STAGED(slot)) stage(&args, slot, &own));
    sync_block();

    UNROLL
    for (int turn = 0; turn < TURNS; turn++) {
        const tile_place place = place_in_run(turn, 0);
        run_words result;
        FOR_EACH_READ(if (IS_STAGED(slot)) pick_run(inputs[turn][slot], slot, turn));
        map_run(result, &args, inputs[turn], RUN_STAYS_IN_LINE ? (int)(own.inside[0] - place.along[0]) : RUN);
        write_elements(result, Y_TYPE, RUN, RUN, start_of_tile(&args, NEST_Y, &own),
                       index_in_tile(&args, NEST_Y, &own, place), 0, exists(&own, place));
    }
}
