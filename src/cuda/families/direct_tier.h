/* What the direct convolutions share on the host. Each output channel of theirs reads one input channel or a
 * few, so they work on patches of x and not on a matrix made of it. A family describes its kernel in a
 * wk_direct_family; direct_search.c finds configurations for it, and direct_plan.c runs them. */
#pragma once

#include "core/family.h"

/* The first own knobs of every family. Tile N is output channels, tile K is 1, and tile M follows from the
 * other knobs. */
enum {
    WK_DIRECT_OVERLAP = WK_FIRST_OWN_KNOB,
    WK_DIRECT_ROWS,
    WK_DIRECT_FIRST_OWN_KNOB,
    WK_DIRECT_KNOBS = 11
};

/* Coordinates stay within an int for tiles of up to this many outputs along an axis with phases. */
enum { WK_DIRECT_MOST_ROWS = 1024 };

/* The loads that a thread has in flight in kernels/parts/box.cuh. */
enum { WK_BOX_PASSES = 14 };

/* An axis in phases, as kernels/parts/direct_args.h explains. */
typedef struct {
    wk_conv_axis conv;
    int spacing, phases;
    int stride;  /* in units of the dilation */
    int outputs; /* in the longest phase */
} wk_direct_axis;

/* A problem as a kernel sees it. Its height and width may have changed places, in the tensors too. */
typedef struct {
    const wk_problem *problem;
    wk_direct_axis depth, height, width;
    wk_tensor x, w, y, addend; /* without an addend, that is y */
    int multiplier, taps;      /* with one input channel in a group */
    int x_bits, y_bits;
    int epilogue_registers; /* for each channel */
    bool has_addend, is_integer;
} wk_direct_view;

/* A configuration worked out. */
typedef struct {
    int threads, registers;
    int64_t shared_bytes;
    int tile_m;
    int tile_height, tile_width, block_tiles; /* a block takes `block_tiles` tiles of pixels */

    /* For the cost model. */
    double instructions;            /* of a warp */
    double l1_cycles;               /* for a warp's accesses to shared and global memory */
    double tensor_cycles;           /* for which a warp keeps a Tensor Core busy */
    double l2_bytes;                /* of a block */
    double round_trips;             /* to memory, one after another, in a block's life */
    double instructions_under_trip; /* that a warp issues while it waits for one */
    double own_overlap;             /* a block hides its own waits as well as so many other blocks would */
} wk_direct_layout;

/* How fast a family's kernel gets through that. Times are in microseconds, and rates in bytes a microsecond.
 * These and the family's other constants were fitted together on an H200, so none is a measurement by itself.
 */
typedef struct {
    double launch, block, round_trip; /* a multiprocessor starts one block after another */
    double stalled_warps;             /* w warps keep a scheduler w / (w + stalled_warps) busy */
    double l1_factor;
    double l2_rate, memory_rate; /* of a multiprocessor, and of all */
    double unhidden;       /* the share of the lesser costs that adds to the greatest, for a block alone */
    double overlap, drift; /* how far that falls with each other resident block, and with each later wave */
    double tail;           /* the share of a wave that is lost as the last one drains */
} wk_direct_pace;

enum { WK_MOST_PROPOSALS = 16 };

/* The search tries every combination. */
typedef struct {
    int32_t values[WK_DIRECT_KNOBS][WK_MOST_PROPOSALS];
    int count[WK_DIRECT_KNOBS];
} wk_proposals;

typedef struct {
    wk_family family; /* first, so that the shared functions find the rest from a configuration */
    const wk_direct_pace *pace;
    int long_axis;     /* WK_AXIS_HEIGHT or WK_AXIS_WIDTH: where it wants an image that is one line */
    bool phases_width; /* or else it copes with the width's dilation by itself */
    /* Values for tile N and for the knobs from WK_DIRECT_ROWS on. */
    void (*propose)(const wk_direct_view *view, wk_proposals *proposals);
    /* False if the knobs, which may hold any pinned value, are illegal. */
    bool (*lay_out)(const wk_direct_view *view, const int32_t *knob, wk_direct_layout *layout);
    void (*define)(const wk_direct_view *view, const int32_t *knob, wk_kernel_spec *spec);
} wk_direct_family;

extern const wk_direct_family wk_conv_depthwise, wk_conv_planar, wk_conv_banded, wk_conv_grouped;

/* The members of a wk_family that are the same for all. */
#define WK_DIRECT_FUNCTIONS                                                           \
    .op = WK_OP_CONV_FORWARD, .device_kind = WK_CUDA, .candidates = wk_direct_search, \
    .specialise = wk_direct_specialise, .prepare = wk_direct_prepare, .run = wk_direct_run

static inline const wk_direct_family *wk_direct_family_of(const wk_config *config)
{
    return (const wk_direct_family *)config->family;
}

/* ---- direct_plan.c ---- */

/* NULL, or the reason why a problem is beyond them all, or beyond those with one input channel in a group. */
const char *wk_direct_limit(const wk_problem *problem);
const char *wk_direct_supports_depthwise(const wk_problem *problem, const wk_device *device);

wk_direct_view wk_direct_view_of(const wk_direct_family *family, const wk_problem *problem);

/* The widest access along an axis, of at most `most` elements, that is aligned and lies wholly inside the
 * tensor or outside it. `most` is a power of two. */
int wk_vector_along(const wk_tensor *tensor, int axis, int most);

/* Of pixels over the whole batch, and of blocks. */
int64_t wk_direct_tiles(const wk_direct_view *view, const wk_direct_layout *layout);
int64_t wk_direct_blocks(const wk_direct_view *view, const int32_t *knob, const wk_direct_layout *layout);

int wk_direct_specialise(const wk_problem *problem, const wk_device *device, const wk_config *config,
                         wk_kernel_spec specs[WK_MAX_KERNELS]);
wk_status wk_direct_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                            wk_prepared *prepared);
wk_status wk_direct_run(const void *prepared, const wk_buffers *buffers, wk_stream stream);

/* ---- direct_search.c ---- */

/* Adds the values that are new, up to a 0. One above `most` counts as `most`. */
void wk_propose(wk_proposals *proposals, int knob, const int64_t *values, int64_t most);

void wk_direct_search(const wk_problem *problem, const wk_device *device, const wk_config *pins,
                      wk_config_list *list);

/* ---- direct_cost.c ---- */

/* As many as the registers of a multiprocessor hold. */
int wk_direct_blocks_by_registers(const wk_direct_layout *layout, int most_warps);

/* What fetching or storing so many adjacent bytes takes of the L2 cache's bandwidth. */
double wk_sector_bytes(double bytes);

double wk_direct_microseconds(const wk_direct_pace *pace, const wk_device_info *device,
                              const wk_direct_view *view, const wk_direct_layout *layout, int64_t all_blocks);
