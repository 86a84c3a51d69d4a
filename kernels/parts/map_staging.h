/* How map_tiled.cu lays an input out in shared memory. The host includes this file too. */
#pragma once

/* The most accesses that a thread makes to stage an input. */
enum { MAP_MOST_TURNS = 32 };

/* The least gap that keeps words and accesses aligned. */
#define GAP_BITS(bits, access) ((bits) * (access) > 32 ? (bits) * (access) : 32)

/* Where an element lies. A group that is not an even number of gaps long spreads over the banks without one.
 */
#define STAGED_BIT(number, bits, access, group) \
    ((number) * (bits) +                        \
     ((group) * (bits) % (2 * GAP_BITS(bits, access)) ? 0 : (number) / (group)*GAP_BITS(bits, access)))

#define STAGING_BYTES(end_bit) (((end_bit) + 127) / 128 * 16)
