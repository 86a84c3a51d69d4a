/* How map_tiled.cu lays an input out in shared memory. The host includes this file too. */
#pragma once

/* The most accesses that a thread makes to stage an input. */
enum { MAP_MOST_TURNS = 32 };

/* The least gap, in bytes, that keeps accesses aligned and moves on by a bank. */
#define LEAST_GAP(bits, access) ((bits) * (access) > 32 ? (bits) * (access) / 8 : 4)

/* What follows each group of elements. One that is not an even number of gaps long needs none to spread the
 * groups over the banks. */
#define GAP_BYTES(bits, access, group) \
    ((group) * (bits) % (16 * LEAST_GAP(bits, access)) ? 0 : LEAST_GAP(bits, access))

#define STAGING_BYTES(elements, bits, access, group) \
    ((((elements) * (bits) + 7) / 8 + (elements) / (group)*GAP_BYTES(bits, access, group) + 15) / 16 * 16)
