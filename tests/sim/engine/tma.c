/* The copy engine. A box is a series of rows, which lie one after another in shared memory, swizzled. */
#include "engine/engine.h"

#include "arch/tma.cuh"

#include <stdlib.h>
#include <string.h>

enum { MAX_ROW_BYTES = 256 * 8 };

static const sim_map *checked_map(const char *instruction, const tensor_map *map)
{
    const sim_kernel *kernel = sim_cluster.launch->kernel;
    if ((uintptr_t)map - (uintptr_t)kernel->args >= kernel->args_bytes)
        sim_fail(SIM_BAD_ADDRESS, "%s: the tensor map is not in the kernel's parameter", instruction);
    const sim_map *fields = (const sim_map *)map;
    if (fields->mark != SIM_MAP_MARK)
        sim_fail(SIM_ILLEGAL, "%s: the tensor map was never encoded", instruction);
    return fields;
}

static u32 row_bytes(const sim_map *map)
{
    return (u32)map->box[0] * map->element_bytes;
}

static u32 row_count(const sim_map *map)
{
    if (map->pixels > 0)
        return map->pixels;
    u32 rows = 1;
    for (int axis = 1; axis < map->rank; axis++)
        rows *= (u32)(map->box[axis] + map->step[axis] - 1) / map->step[axis];
    return rows;
}

/* Moves to the next row. An im2col walk wraps around the map's corners, and on into the next image. */
static void advance(const sim_copy *copy, s64 *at)
{
    const sim_map *map = copy->map;
    const bool im2col = map->pixels > 0;
    for (int axis = 1; axis < map->rank; axis++) {
        const s64 last =
            im2col ? (s64)map->last[axis] + map->upper[axis] : copy->at[axis] + map->box[axis] - 1LL;
        at[axis] += map->step[axis];
        if (at[axis] <= last || axis == map->rank - 1)
            return;
        at[axis] = im2col ? map->lower[axis] : copy->at[axis];
    }
}

/* The part of a row that lies inside the tensor. */
typedef struct {
    u8 *global;
    size_t skipped_bytes, bytes;
} row_part;

static row_part locate(const sim_copy *copy, const s64 *at)
{
    const sim_map *map = copy->map;
    const s64 first = at[0] < 0 ? 0 : at[0];
    const s64 end = at[0] + map->box[0] <= map->last[0] ? at[0] + map->box[0] : map->last[0] + 1LL;
    if (first >= end)
        return (row_part){0};

    u64 offset = (u64)first * map->element_bytes;
    for (int axis = 1; axis < map->rank; axis++) {
        const s64 index = at[axis] + copy->shift[axis];
        if (index < 0 || index > map->last[axis])
            return (row_part){0};
        offset += (u64)index * map->strides[axis - 1];
    }
    const row_part part = {map->address + offset, (size_t)(first - at[0]) * map->element_bytes,
                           (size_t)(end - first) * map->element_bytes};
    sim_check_global(copy->instruction, part.global, part.bytes, 1);
    return part;
}

static void move_box(const sim_copy *copy, u8 *shared, bool is_load)
{
    const u32 width = row_bytes(copy->map), span = copy->map->swizzle_span;
    s64 at[SIM_MAX_RANK];
    for (int axis = 0; axis < SIM_MAX_RANK; axis++)
        at[axis] = copy->at[axis];

    u8 row[MAX_ROW_BYTES];
    for (u32 start = copy->offset; start < copy->offset + copy->bytes; start += width, advance(copy, at)) {
        const row_part part = locate(copy, at);
        if (is_load) {
            if (part.bytes < width)
                memset(row, 0, width);
            if (part.bytes > 0)
                memcpy(row + part.skipped_bytes, part.global, part.bytes);
            for (u32 i = 0; i < width; i += CHUNK)
                memcpy(shared + sim_swizzle(start + i, span), row + i, CHUNK);
        } else if (part.bytes > 0) {
            for (u32 i = 0; i < width; i += CHUNK)
                memcpy(row + i, shared + sim_swizzle(start + i, span), CHUNK);
            memcpy(part.global, row + part.skipped_bytes, part.bytes);
        }
    }
}

void sim_load_box(const sim_copy *copy, sim_block *block)
{
    move_box(copy, block->shared, true);
}

/* Checks a copy whose instruction and coordinates are set, and fills in the rest. */
static void prepare(sim_copy *copy, const tensor_map *opaque, int rank, bool im2col, u32 shared)
{
    const sim_map *map = checked_map(copy->instruction, opaque);
    if (map->rank != rank || (map->pixels > 0) != im2col)
        sim_fail(SIM_ILLEGAL, "%s is given %s map of rank %d", copy->instruction,
                 map->pixels > 0 ? "an im2col" : "a tiled", map->rank);
    if ((s64)copy->at[0] * map->element_bytes % CHUNK != 0)
        sim_fail(SIM_MISALIGNED,
                 "%s is misaligned: coordinate %d, in elements of %d bytes, is no multiple of 16 bytes",
                 copy->instruction, copy->at[0], map->element_bytes);
    for (int axis = 1; im2col && axis < rank - 1; axis++) {
        const s64 last = (s64)map->last[axis] + map->upper[axis];
        if (copy->at[axis] < map->lower[axis] || copy->at[axis] > last)
            sim_fail(SIM_ILLEGAL, "%s starts at %d along axis %d, outside the map's corners %d and %lld",
                     copy->instruction, copy->at[axis], axis, map->lower[axis], last);
    }
    sim_check_global(copy->instruction, map->address, 0, CHUNK);

    copy->issuer = sim_self;
    copy->map = map;
    copy->bytes = row_bytes(map) * row_count(map);
    copy->offset = sim_shared_offset(copy->instruction, shared, copy->bytes, 128);
}

static void load(sim_copy *copy, u32 barrier, u16 blocks)
{
    if (blocks == 0)
        sim_start_copy(copy, sim_self->block, barrier);
    for (u32 rank = 0; blocks >> rank != 0; rank++)
        if (blocks >> rank & 1)
            sim_start_copy(copy, sim_peer(copy->instruction, rank), barrier);
}

void tma_prefetch_map(const tensor_map *map)
{
    checked_map(__func__, map);
}

void tma_load_2d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, u16 blocks)
{
    sim_copy copy = {.instruction = __func__, .at = {i0, i1}};
    prepare(&copy, map, 2, false, to);
    load(&copy, barrier, blocks);
}

void tma_load_3d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, u16 blocks)
{
    sim_copy copy = {.instruction = __func__, .at = {i0, i1, i2}};
    prepare(&copy, map, 3, false, to);
    load(&copy, barrier, blocks);
}

void tma_load_4d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, int i3)
{
    sim_copy copy = {.instruction = __func__, .at = {i0, i1, i2, i3}};
    prepare(&copy, map, 4, false, to);
    load(&copy, barrier, 0);
}

void tma_load_5d(u32 to, const tensor_map *map, u32 barrier, int i0, int i1, int i2, int i3, int i4,
                 u16 blocks)
{
    sim_copy copy = {.instruction = __func__, .at = {i0, i1, i2, i3, i4}};
    prepare(&copy, map, 5, false, to);
    load(&copy, barrier, blocks);
}

void tma_load_im2col_4d(u32 to, const tensor_map *map, u32 barrier, int c, int w, int h, int n, u16 right,
                        u16 down, u16 blocks)
{
    if (right > 255 || down > 255)
        sim_fail(SIM_ILLEGAL, "%s with offsets %d and %d: each has 8 bits", __func__, right, down);
    sim_copy copy = {.instruction = __func__, .at = {c, w, h, n}, .shift = {0, right, down}};
    prepare(&copy, map, 4, true, to);
    load(&copy, barrier, blocks);
}

void tma_load_im2col_5d(u32 to, const tensor_map *map, u32 barrier, int c, int w, int h, int d, int n,
                        u16 right, u16 down, u16 back, u16 blocks)
{
    if (right > 31 || down > 31 || back > 31)
        sim_fail(SIM_ILLEGAL, "%s with offsets %d, %d and %d: each has 5 bits", __func__, right, down, back);
    sim_copy copy = {.instruction = __func__, .at = {c, w, h, d, n}, .shift = {0, right, down, back}};
    prepare(&copy, map, 5, true, to);
    load(&copy, barrier, blocks);
}

void tma_store_4d(const tensor_map *map, u32 from, int i0, int i1, int i2, int i3)
{
    if (i0 < 0 || i1 < 0 || i2 < 0 || i3 < 0)
        sim_fail(SIM_ILLEGAL, "%s at (%d, %d, %d, %d): a store's coordinates must not be negative", __func__,
                 i0, i1, i2, i3);
    sim_block *block = sim_self->block;
    sim_copy copy = {.next = block->stores,
                     .instruction = __func__,
                     .at = {i0, i1, i2, i3},
                     .group = sim_self->store_commits};
    prepare(&copy, map, 4, false, from);
    sim_check_fenced(__func__, copy.offset, copy.bytes);
    block->stores = sim_need(malloc(sizeof copy));
    *block->stores = copy;
}

void tma_store_commit(void)
{
    sim_self->store_commits++;
}

void tma_store_wait_read(int pending)
{
    for (sim_copy **link = &sim_self->block->stores; *link;) {
        sim_copy *copy = *link;
        if (copy->issuer == sim_self && copy->group < sim_self->store_commits - pending) {
            move_box(copy, sim_self->block->shared, false);
            *link = copy->next;
            free(copy);
        } else {
            link = &copy->next;
        }
    }
}
