/* A model of the wgmma main loop's time. It works out how long each resource would take alone, on the busiest
 * multiprocessor and on the whole GPU, and blends those with a soft maximum. It knows no particular layer. */
#include "cuda/families/fitted.h"
#include "cuda/families/wgmma_tier.h"

#include <math.h>

/* Times are in microseconds, and rates are for one microsecond. */
typedef struct {
    double start, pair_start;          /* of a kernel, and what a pair of blocks adds */
    double cycle, powered_cycle;       /* of the Tensor Cores: of one, and of all within the power limit */
    double slab_read_cycles;           /* to read an instruction's x from shared memory */
    double step, widening;             /* the least that a step takes a warpgroup, and what s4 adds */
    double load_latency;               /* which the stages in flight share */
    double l2_rate, row_bytes, shared; /* a box's row costs as much as so many bytes; a shared x, this part */
    double memory_rate;
    double tile_end, store_rate, direct_store_factor, byte_rate,
        nibble_rate;    /* the last two convert outputs */
    double buffer_wait; /* if a warp has to use a buffer twice in a tile: its stores queue behind loads */
    double split_end, cluster_rate;
    double promotion;             /* of one column of a slab's sums to f32 */
    double overlapping_rows;      /* such rows are not aligned, and cost this many times as much */
    double turn_rate, turn_lines; /* outputs turned over, and pieces of y's lines written */
    double run_rate;              /* accesses of threads that copy rows out */
    double addend_rate, loaded_addend,
        addend_wait;                 /* outputs; how much slower without the copy engine; latency */
    double gather_copy, gather_line; /* shared memory is kept from the Tensor Cores: by a warp's copy, and for
                                        each line that it reads */
    double fetched_row, turned_column; /* its cycles in a step whose operands threads transpose */
} wgmma_model;

/* Fitted on an H200; the last two by themselves, to four patch embeddings. */
FITTED wgmma_model wk_wgmma_model = {
    .start = 1.54,
    .pair_start = 0.501,
    .cycle = 0.000591,
    .powered_cycle = 0.000329,
    .slab_read_cycles = 27.2,
    .step = 0.122,
    .widening = 0.119,
    .load_latency = 1.08,
    .l2_rate = 4.27e+07,
    .row_bytes = 289,
    .shared = 0.507,
    .memory_rate = 4.72e+06,
    .tile_end = 0.193,
    .store_rate = 6.48e+04,
    .direct_store_factor = 7.67,
    .byte_rate = 1.87e+05,
    .nibble_rate = 3.56e+04,
    .buffer_wait = 0.00825,
    .split_end = 0.217,
    .cluster_rate = 2.65e+04,
    .promotion = 0.00073,
    .overlapping_rows = 2.43,
    .turn_rate = 2.39e+04,
    .turn_lines = 1.04e+03,
    .run_rate = 9.16e+03,
    .addend_rate = 2.52e+04,
    .loaded_addend = 5.06,
    .addend_wait = 0.278,
    .gather_copy = 0.001,
    .gather_line = 0.00045,
};

/* A weight gradient has other loaders and far longer sums. Fitted on an H100; the last two are
 * counted. */
FITTED wgmma_model wk_wgmma_gradient_model = {
    .start = 0.978,
    .pair_start = 1.16,
    .cycle = 0.000496,
    .powered_cycle = 0.000326,
    .slab_read_cycles = 14.9,
    .step = 0.142,
    .widening = 0.119,
    .load_latency = 1.1,
    .l2_rate = 1.78e+08,
    .row_bytes = 1.62e+03,
    .shared = 0.917,
    .memory_rate = 3.16e+06,
    .tile_end = 0.421,
    .store_rate = 6.65e+04,
    .direct_store_factor = 6.64,
    .byte_rate = 1.87e+05,
    .nibble_rate = 3.56e+04,
    .buffer_wait = 0.00912,
    .split_end = 1.77,
    .cluster_rate = 1.7e+04,
    .promotion = 0.00073,
    .overlapping_rows = 2.43,
    .turn_rate = 2.39e+04,
    .turn_lines = 1.04e+03,
    .run_rate = 4.24e+04,
    .addend_rate = 2.52e+04,
    .loaded_addend = 5.06,
    .addend_wait = 0.278,
    .gather_copy = 0.001,
    .gather_line = 0.00045,
    .fetched_row = 2,
    .turned_column = 3,
};
#define MODEL (*(product->is_like_gradient ? &wk_wgmma_gradient_model : &wk_wgmma_model))

/* A cluster must lie within one group of multiprocessors, so clusters beyond pairs leave some unused. The
 * groups differ from card to card: most have this many or two more, and one may be far smaller. */
enum { GROUP_PROCESSORS = 16 };

static int usable_processors(const wk_device_info *device, int cluster_blocks)
{
    const int grouped = device->processors - GROUP_PROCESSORS / 2;
    if (cluster_blocks <= 2 || grouped < GROUP_PROCESSORS)
        return device->processors;
    return cluster_blocks * (grouped / GROUP_PROCESSORS * (GROUP_PROCESSORS / cluster_blocks) +
                             grouped % GROUP_PROCESSORS / cluster_blocks);
}

/* How the work falls on the busiest multiprocessor. */
typedef struct {
    double tiles, blocks; /* in all, and at one time */
    double rounds, steps; /* a block's tiles, and a tile's steps */
    double instructions;  /* in a step */
} workload;

static double soft_maximum(double a, double b, double c)
{
    return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

static double softer_maximum(double a, double b, double c, double d)
{
    return cbrt(a * a * a + b * b * b + c * c * c + d * d * d);
}

static workload workload_of(const wk_wgmma_product *product, const wk_device_info *device,
                            const int32_t *knob, const wk_wgmma_layout *layout)
{
    const double processors = usable_processors(device, layout->cluster_blocks);
    const double rounds = ceil((double)layout->jobs / layout->clusters),
                 job_blocks = (double)layout->cluster_blocks * layout->slices_in_memory;
    return (workload){
        .tiles = fmax(ceil(layout->jobs * job_blocks / processors), rounds),
        .blocks = fmin(knob[WK_BLOCKS], ceil(layout->clusters * job_blocks / processors)),
        .rounds = rounds,
        .steps = ceil((double)layout->loads / knob[WK_SPLIT_K]) * layout->steps_per_load,
        .instructions = (double)knob[WK_TILE_M] / SLAB_ROWS * knob[WK_TILE_K] * product->w_bits / 256,
    };
}

static double step_time(const wk_wgmma_product *product, const int32_t *knob, const wk_wgmma_layout *layout,
                        const workload *work)
{
    const double n = knob[WK_TILE_N], x_ahead = (double)layout->pipeline.x.stages * layout->steps_per_load;
    const double x_cycles = product->turns_windows
                                ? MODEL.fetched_row * knob[WK_TILE_M] + MODEL.turned_column * n
                                : work->instructions * MODEL.slab_read_cycles;
    const double multiplying =
        fmax(work->instructions * n / 2, x_cycles + work->instructions * n / 4) * MODEL.cycle;
    const double issuing =
        MODEL.step + (product->x_bits < product->w_bits) * MODEL.widening / knob[WK_GROUPS] +
        product->promotes * (multiplying + MODEL.promotion * knob[WK_TILE_M] / SLAB_ROWS * n) /
            knob[WK_GROUPS];
    const bool refills = work->steps * work->rounds > x_ahead;
    const double waiting =
        refills * MODEL.load_latency / (knob[WK_RESIDENT] ? x_ahead : layout->pipeline.w.stages);
    if (knob[WK_LOADER] != LOADER_GATHER)
        return soft_maximum(multiplying, issuing / work->blocks, waiting / work->blocks);
    /* Two stages are in flight, however long the ring; in the shortest, one. */
    const double line_bytes = fmax(product->gather_line_bytes, product->gather_bytes);
    const double copying = layout->pipeline.x.load_bytes * (MODEL.gather_copy / (32 * product->gather_bytes) +
                                                            MODEL.gather_line / line_bytes);
    const double gathering = refills * MODEL.load_latency / (x_ahead > GATHER_STAGES ? 2 : 1);
    return soft_maximum(multiplying + copying, issuing / work->blocks,
                        fmax(waiting, gathering) / work->blocks);
}

/* Of one output. */
static double write_time(const wk_wgmma_product *product, const int32_t *knob, const wk_wgmma_layout *layout)
{
    const double slabs = (double)knob[WK_TILE_M] / SLAB_ROWS / knob[WK_GROUPS], bytes = product->y_bits / 8.0;
    /* Where pixels are adjacent, so many go into one piece of a line. */
    const double piece = knob[WK_STORE] != WK_STORE_PIXELS ? 8
                         : knob[WK_LOADER] == LOADER_PATCH ? PATCH_SIDE * fmin(slabs, layout->pixel_run)
                                                           : fmin(32 * layout->pixel_run, SLAB_ROWS);
    const double lines = (product->line_run > 0) / (piece * MODEL.turn_lines);
    if (knob[WK_STORE] == WK_STORE_PIXELS)
        return lines + (1 + 1.0 / layout->pixel_run) / MODEL.turn_rate;
    if (knob[WK_STORE] == WK_STORE_ROWS)
        return bytes / MODEL.store_rate + bytes / layout->store_run / MODEL.run_rate;
    if (knob[WK_STORE] != WK_STORE_DIRECT)
        return bytes / MODEL.store_rate;
    /* Without aligned pairs each element is a store of its own. */
    const double stores = product->channel_run < 2 && product->line_run == 0 ? 2 : 1;
    return lines + stores * bytes / MODEL.store_rate * MODEL.direct_store_factor;
}

static double store_time(const wk_wgmma_product *product, const int32_t *knob, const wk_wgmma_layout *layout)
{
    const double sums = (double)knob[WK_TILE_M] * knob[WK_TILE_N],
                 outputs = sums * layout->slices_in_memory / knob[WK_SPLIT_K];
    const double gathering = knob[WK_SPLIT_K] > layout->slices_in_memory
                                 ? MODEL.split_end + 4 * (sums - outputs) / MODEL.cluster_rate
                                 : 0;
    const double converting =
        (product->y_bits == 8) / MODEL.byte_rate + (product->y_bits == 4) / MODEL.nibble_rate;
    const double adding =
        product->has_addend * (layout->addend_by_copy ? 1 : MODEL.loaded_addend) / MODEL.addend_rate;
    return MODEL.tile_end + gathering + outputs * (converting + adding + write_time(product, knob, layout));
}

/* What one step fetches from L2. Sharing the filter saves too little here to be fitted. */
static double step_traffic(const wk_wgmma_product *product, const int32_t *knob,
                           const wk_wgmma_layout *layout, const workload *work)
{
    const double x_row = knob[WK_LOADER] == LOADER_STRIP ? WK_STRIP_BYTES
                                                         : knob[WK_TILE_K] * product->x_bits / 8.0,
                 w_row =
                     (product->w_block_columns ? wk_wgmma_block_columns(product, knob) : knob[WK_TILE_K]) *
                     product->w_bits / 8.0;
    const double x = layout->pipeline.x.load_bytes * (1 + MODEL.row_bytes / x_row) / layout->steps_per_load;
    const double w = layout->pipeline.w.load_bytes * (1 + MODEL.row_bytes / w_row);
    return x * (knob[WK_FOLD] == WK_FOLD_WIDTH ? MODEL.overlapping_rows : 1) *
               (knob[WK_SHARE] == SHARE_X ? MODEL.shared : 1) +
           w / (knob[WK_RESIDENT] ? work->rounds : 1);
}

double wk_wgmma_microseconds(const wk_wgmma_product *product, const wk_device_info *device,
                             const int32_t *knob, const wk_wgmma_layout *layout)
{
    const workload work = workload_of(product, device, knob, layout);
    const double loop = work.steps * step_time(product, knob, layout, &work),
                 store = store_time(product, knob, layout);
    /* With a second team or block, one tile's store overlaps another's loop. The last store never does. */
    const double lanes = knob[WK_TEAMS] * work.blocks;
    const double whole =
        loop + store +
        (layout->store_boxes > layout->store_buffers && !layout->store_run) * MODEL.buffer_wait +
        product->has_addend * MODEL.addend_wait;
    const double busiest =
        lanes > 1 ? work.tiles * soft_maximum(loop, whole / lanes, store) : (work.tiles - 1) * whole + loop;

    const double all_steps =
        (double)layout->jobs * layout->cluster_blocks * layout->slices_in_memory * work.steps;
    const double bytes = product->input_bytes + (double)product->columns * product->rows * product->y_bits *
                                                    (1 + product->has_addend) / 8;
    const double l2 = all_steps * step_traffic(product, knob, layout, &work) / MODEL.l2_rate;
    const double power =
        all_steps * work.instructions * knob[WK_TILE_N] / 2 / device->processors * MODEL.powered_cycle;
    return MODEL.start + (knob[WK_SHARE] != SHARE_NONE) * MODEL.pair_start +
           softer_maximum(busiest, l2, bytes / MODEL.memory_rate, power) + store;
}
