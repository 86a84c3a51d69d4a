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
    bool is_in_tile;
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

/* The first element that a thread takes in a turn. The remainder tells the compiler the thread's range. */
INLINE u32 number_in_turn(int turn, int access)
{
    return ((u32)turn * MAP_TILE_THREADS + (u32)thread_index() % MAP_TILE_THREADS) * (u32)access;
}

INLINE tile_place place_in_staged_order(u32 number)
{
    const tile_place place = {{number / STEP_0 % TILE_0, number / STEP_1 % TILE_1, number / STEP_2 % TILE_2},
                              number < TILE};
    return place;
}

INLINE tile_place place_in_run(int turn, int element)
{
    const u32 first = number_in_turn(turn, RUN), number = first + (RUN_STAYS_IN_LINE ? 0 : (u32)element);
    const tile_place place = {{number % TILE_0 + (RUN_STAYS_IN_LINE ? (u32)element : 0),
                               number / TILE_0 % TILE_1, number / (TILE_0 * TILE_1) % TILE_2},
                              first < TILE};
    return place;
}

INLINE bool exists(const tile *own, tile_place place)
{
    return place.is_in_tile & (place.along[0] < own->inside[0]) & (place.along[1] < own->inside[1]) &
           (place.along[2] < own->inside[2]);
}

/* Offsets inside a tile fit 31 bits. */
INLINE s64 offset_of(const map_args *args, int slot, const tile *own, tile_place place)
{
    u32 inside = 0;
    UNROLL
    for (int axis = 0; axis < MAP_AXES; axis++)
        inside += place.along[axis] * (u32)args->stride[slot][axis];
    return offset_in_nest(&args->nest, LOOPS, slot, own->place) + inside;
}

INLINE u32 staged_bit(int slot, u32 number)
{
    return STAGED_BIT(number, TYPE_BITS(TYPE_OF(slot)), ACCESS_OF(slot), GROUP);
}

INLINE u32 staging_area(int own_slot)
{
    u32 address = shared_base();
    FOR_EACH_READ(address += slot < own_slot && IS_STAGED(slot) ? STAGING_BYTES(staged_bit(slot, TILE)) : 0);
    return address;
}

INLINE void stage(const map_args *args, int slot, const tile *own)
{
    const int type = TYPE_OF(slot), access = ACCESS_OF(slot);
    u32 words[MAP_MOST_TURNS][4];
    UNROLL
    for (int turn = 0; turn < TURNS_OF(access); turn++) {
        const tile_place place = place_in_staged_order(number_in_turn(turn, access));
        read_elements(words[turn], type, access, access, args->data[slot], offset_of(args, slot, own, place),
                      0, exists(own, place));
    }
    UNROLL
    for (int turn = 0; turn < TURNS_OF(access); turn++)
        if (number_in_turn(turn, access) < TILE)
            store_shared(staging_area(slot) + staged_bit(slot, number_in_turn(turn, access)) / 8, words[turn],
                         access * TYPE_BITS(type) / 8);
}

/* Within a line, the elements of a run lie at constant distances from its first. */
INLINE void pick_run(u32 *words, int slot, int turn)
{
    const int bits = TYPE_BITS(TYPE_OF(slot));
    clear_elements(words, TYPE_OF(slot), RUN);
    UNROLL
    for (int element = 0; element < RUN; element++) {
        const tile_place place = place_in_run(turn, RUN_STAYS_IN_LINE ? 0 : element);
        const u32 distance = RUN_STAYS_IN_LINE ? staged_bit(slot, (u32)element * STEP_0) : 0;
        const u32 bit = distance % 32 + staged_bit(slot, place.along[0] * STEP_0 + place.along[1] * STEP_1 +
                                                             place.along[2] * STEP_2);
        u32 *const to = &words[element * bits / 32], part = 0;
        load_shared(bits < 32 ? &part : to, staging_area(slot) + bit / 32 * 4 + distance / 32 * 4,
                    bits == 64 ? 8 : 4);
        *to |= (part >> bit % 32 & ((1U << bits % 32) - 1)) << element * bits % 32;
    }
}

INLINE void read_run(u32 *words, const map_args *args, int slot, const tile *own, int turn)
{
    const int access = ACCESS_OF(slot);
    clear_elements(words, TYPE_OF(slot), RUN);
    UNROLL
    for (int element = 0; element < RUN; element += access ? access : RUN) {
        const tile_place place = place_in_run(turn, element);
        const s64 offset = offset_of(args, slot, own, place);
        read_access(words, TYPE_OF(slot), element, access ? access : 1, args->data[slot],
                    access > 1 ? offset - element : offset, 0, exists(own, place));
    }
}

KERNEL(map_tiled, map_args, MAP_TILE_THREADS, 2)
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
        write_elements(result, Y_TYPE, RUN, RUN, args.data[NEST_Y], offset_of(&args, NEST_Y, &own, place), 0,
                       exists(&own, place));
    }
}
