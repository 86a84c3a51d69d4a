/* The shared memory that a warp needs in mma_store_staged.cuh. The host includes this file too. */
#pragma once

enum { CHUNK_LINES = 16 };

#define STORE_SPACE_BYTES(line, rows) (4 * CHUNK_LINES * (line) + 16 * (rows))
