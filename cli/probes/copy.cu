/* Copies pieces of PIECE_BYTES that lie `stride` pieces apart, each to the same place in another buffer. */
#include "arch/memory.cuh"
#include "args.h"

KERNEL(probe_copy, copy_args, COPY_THREADS, 4)
{
    const s64 chunk = (u32)block_index() % args.chunks, step = (s64)args.stride * PIECE_BYTES;
    const s64 first = (chunk * COPY_PIECES * COPY_THREADS + thread_index()) * step;
    u32 pieces[COPY_PIECES][PIECE_BYTES / 4];
    UNROLL
    for (int i = 0; i < COPY_PIECES; i++)
        load_global(pieces[i], args.from + first + i * COPY_THREADS * step, PIECE_BYTES);
    UNROLL
    for (int i = 0; i < COPY_PIECES; i++)
        store_global(args.to + first + i * COPY_THREADS * step, pieces[i], PIECE_BYTES);
}
