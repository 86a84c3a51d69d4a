/* Loads and stores by threads, and the checks that every access to memory passes. */
#include "engine/engine.h"

#include "arch/cluster.cuh"
#include "arch/memory.cuh"
#include "arch/tma.cuh"

#include <string.h>

void sim_check_global(const char *instruction, const void *address, size_t bytes, size_t alignment)
{
    if (!sim_self->after_earlier_kernels)
        sim_fail(SIM_RACE,
                 "%s touches global memory before wait_for_earlier_kernels, in a launch with overlap",
                 instruction);
    const sim_allocation *near = sim_allocation_near(address);
    if (!near)
        sim_fail(SIM_BAD_ADDRESS, "%s is out of bounds: %p is in no allocation", instruction, address);
    if (near->owner != sim_cluster.launch->owner)
        sim_fail(SIM_BAD_ADDRESS, "%s is out of bounds: %p belongs to another device", instruction, address);
    const ptrdiff_t offset = (const u8 *)address - near->start;
    if (!sim_allocation_holds(near, address, bytes))
        sim_fail(SIM_BAD_ADDRESS, "%s is out of bounds: %zu bytes at offset %td of an allocation of %zu",
                 instruction, bytes, offset, near->bytes);
    if (((uintptr_t)address & (alignment - 1)) != 0)
        sim_fail(SIM_MISALIGNED, "%s is misaligned: offset %td of its allocation is no multiple of %zu",
                 instruction, offset, alignment);
}

u32 sim_shared_offset(const char *instruction, u32 address, u32 bytes, u32 alignment)
{
    const u32 offset = address - sim_own_address(0), size = sim_cluster.launch->shared_bytes;
    if (offset > size || bytes > size - offset)
        sim_fail(SIM_BAD_ADDRESS, "%s is out of bounds: %u bytes at shared offset %d, and the block has %u",
                 instruction, bytes, (int)offset, size);
    if ((offset & (alignment - 1)) != 0)
        sim_fail(SIM_MISALIGNED, "%s is misaligned: shared offset %u is no multiple of %u", instruction,
                 offset, alignment);
    return offset;
}

static void check_rank(const char *instruction, u32 rank)
{
    if (rank >= (u32)sim_cluster.launch->cluster_blocks)
        sim_fail(SIM_BAD_ADDRESS, "%s is out of bounds: rank %d in a cluster of %d", instruction, (int)rank,
                 sim_cluster.launch->cluster_blocks);
}

sim_block *sim_peer(const char *instruction, u32 rank)
{
    check_rank(instruction, rank);
    sim_block *block = &sim_cluster.blocks[rank];
    if (block != sim_self->block && sim_cluster.syncs == 0)
        sim_fail(SIM_RACE, "%s reaches block %d before a cluster sync has shown that it started", instruction,
                 block->index);
    if (block->gate.live == 0)
        sim_fail(SIM_RACE, "%s reaches block %d, which has exited", instruction, block->index);
    return block;
}

u32 shared_base(void)
{
    return sim_own_address(0);
}

u32 cluster_address(u32 address, int rank)
{
    check_rank(__func__, (u32)rank);
    return (u32)rank << RANK_SHIFT | address % (1U << RANK_SHIFT);
}

static void write_shared(const sim_thread *writer, u32 offset, const u32 *words, size_t bytes)
{
    memcpy(writer->block->shared + offset, words, bytes);
    writer->block->writers[offset / CHUNK] = (sim_writer){writer->index + 1, writer->async_fences};
}

static void read_shared(sim_thread *reader, u32 offset, void *to, size_t bytes)
{
    memcpy(to, reader->block->shared + offset, bytes);
    reader->block->readers[offset / CHUNK] = (sim_reader){reader->index + 1, ++reader->loads};
}

void async_fence(void)
{
    sim_self->async_fences++;
    sim_self->complete_loads = sim_self->loads;
}

void sim_check_loaded(const char *instruction, const sim_block *block, u32 offset, u32 bytes)
{
    for (u32 chunk = offset / CHUNK; chunk * CHUNK < offset + bytes; chunk++) {
        const int thread = block->readers[chunk].thread_plus_one - 1;
        if (thread >= 0 && block->threads[thread].complete_loads < block->readers[chunk].loads)
            sim_fail(SIM_RACE, "%s overwrites shared offset %u, which thread %d may still be loading",
                     instruction, chunk * CHUNK, thread);
    }
}

void sim_check_fenced(const char *instruction, u32 offset, u32 bytes)
{
    const sim_block *block = sim_self->block;
    for (u32 chunk = offset / CHUNK; chunk * CHUNK < offset + bytes; chunk++) {
        const int thread = block->writers[chunk].thread_plus_one - 1;
        if (thread >= 0 && block->threads[thread].async_fences == block->writers[chunk].async_fences)
            sim_fail(SIM_RACE,
                     "%s reads shared offset %u, which thread %d wrote and has not shown by async_fence",
                     instruction, chunk * CHUNK, thread);
    }
}

static size_t checked_width(const char *instruction, int bytes, int widest)
{
    if (bytes < 1 || bytes > widest || (bytes & (bytes - 1)) != 0)
        sim_fail(SIM_ILLEGAL, "%s of %d bytes: it moves a power of two up to %d", instruction, bytes, widest);
    return (size_t)bytes;
}

void load_global(u32 *words, const void *from, int bytes)
{
    const size_t width = checked_width(__func__, bytes, 16);
    sim_check_global(__func__, from, width, width);
    words[0] = 0;
    memcpy(words, from, width);
}

void store_global(void *to, const u32 *words, int bytes)
{
    const size_t width = checked_width(__func__, bytes, 16);
    sim_check_global(__func__, to, width, width);
    memcpy(to, words, width);
}

void store_shared(u32 to, const u32 *words, int bytes)
{
    const size_t width = checked_width(__func__, bytes, 16);
    write_shared(sim_self, sim_shared_offset(__func__, to, (u32)width, (u32)width), words, width);
}

void load_shared_x4(u32 *words, u32 from)
{
    read_shared(sim_self, sim_shared_offset(__func__, from, 16, 16), words, 16);
}

void load_shared(u32 *words, u32 from, int bytes)
{
    if (bytes < 4)
        sim_fail(SIM_ILLEGAL, "%s of %d bytes: it moves whole words", __func__, bytes);
    const size_t width = checked_width(__func__, bytes, 16);
    read_shared(sim_self, sim_shared_offset(__func__, from, (u32)width, (u32)width), words, width);
}

/* Exactly one of `to` and `from` is NULL. */
static void move_matrices(const char *instruction, int count, u32 row, u32 *to, const u32 *from)
{
    typedef struct {
        u32 row, *to;
        const u32 *from;
    } share;
    share own = {0, NULL, from};
    own.to = to;
    if (sim_self->index % WARP < 8 * count)
        own.row = sim_shared_offset(instruction, row, 16, 16);
    if (!sim_meet_warp(instruction, &own))
        return;

    sim_thread *lanes = sim_team(WARP);
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < count; i++) {
            const share *holder = lanes[lane].operand, *namer = lanes[8 * i + lane / 4].operand;
            const u32 offset = namer->row + 4 * (u32)(lane % 4);
            if (holder->to)
                read_shared(&lanes[lane], offset, &holder->to[i], 4);
            else
                write_shared(&lanes[lane], offset, &holder->from[i], 4);
        }
}

void load_matrices_x2(u32 *words, u32 row)
{
    move_matrices(__func__, 2, row, words, NULL);
}

void load_matrices_x4(u32 *words, u32 row)
{
    move_matrices(__func__, 4, row, words, NULL);
}

void store_matrices_x4(u32 row, const u32 *words)
{
    move_matrices(__func__, 4, row, NULL, words);
}

void load_transposed_matrices_x4(u32 *words, u32 row)
{
    typedef struct {
        u32 row, *to;
    } share;
    share own = {sim_shared_offset(__func__, row, 16, 16), NULL};
    own.to = words;
    if (!sim_meet_warp(__func__, &own))
        return;

    sim_thread *lanes = sim_team(WARP);
    for (int lane = 0; lane < WARP; lane++)
        for (int half = 0; half < 8; half++) {
            const share *holder = lanes[lane].operand;
            const share *namer = lanes[8 * (half / 2) + 2 * (lane % 4) + half % 2].operand;
            read_shared(&lanes[lane], namer->row + (u32)(lane / 4 * 2), (u16 *)holder->to + half, 2);
        }
}
