#include "cuda/families/map_tier.h"

#include "core/activation.h"
#include "core/status.h"
#include "cuda/nest.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

_Static_assert((int)MAP_SCALE == WK_MAP_OUT_SCALE, "kernels find out_scale where a problem has it");

/* Estimates for Hopper, not yet fitted to measurements. */
static const double launch_microseconds = 1.5, block_life_microseconds = 1, block_start_microseconds = 0.001;
static const double bytes_per_processor_microsecond = 25e3, instructions_per_processor_microsecond = 170e3;
enum { SECTOR_BYTES = 32, BYTES_LOST_AT_A_JUMP = 8, OTHER_REGISTERS = 24, REGISTER_FILE = 65536 };

typedef struct {
    map_args args; /* without addresses */
    const wk_cuda_kernel *kernel;
    wk_launch_shape launch;
} map_state;

int64_t wk_aligned_elements(const wk_problem *problem, int slot)
{
    return 8 * problem->operand[slot].alignment / wk_slot_bits(problem, slot);
}

int64_t wk_distinct_elements(const wk_nest *nest, int slot)
{
    int64_t elements = 1;
    for (int index = 0; index < nest->count; index++)
        elements *= nest->loop[index].stride[slot] ? nest->loop[index].length : 1;
    return elements;
}

int wk_map_run_words(const wk_problem *problem, const wk_map_layout *layout, int slot)
{
    const int access = layout->access[slot], accesses = access ? layout->run / access : 1;
    return accesses * (int)wk_divide_up(wk_max(access, 1) * wk_slot_bits(problem, slot), 32);
}

double wk_map_element_instructions(const wk_problem *problem)
{
    if (wk_map_is_exact_copy(problem))
        return 0;
    return 2 + 2 * wk_map_inputs(problem) + (wk_activation_is_exact(problem->activation) ? 0 : 12);
}

/* Memory moves whole sectors, and is a little slower for each jump. */
static double traffic_bytes(const wk_problem *problem, const wk_map_layout *layout, int slot)
{
    const double element_bytes = wk_slot_bits(problem, slot) / 8.0, piece = (double)layout->piece[slot];
    const double bytes = (double)wk_distinct_elements(&layout->nest, slot) / piece *
                         (fmax(piece * element_bytes, SECTOR_BYTES) + BYTES_LOST_AT_A_JUMP);
    /* Lanes that take more than 16 bytes each leave parts of sectors to their next access. */
    return layout->access[slot] && layout->run * element_bytes > 16
               ? bytes * (1 + layout->run * element_bytes / 1000)
               : bytes;
}

static int registers_of(const wk_map_layout *layout)
{
    return OTHER_REGISTERS + layout->words_in_flight * 5 / 4;
}

static int64_t resident_blocks(const wk_device *device, const wk_map_layout *layout)
{
    const int64_t threads = wk_min(2048, REGISTER_FILE / registers_of(layout));
    const int64_t fitting = device->info.shared_bytes_per_processor / (layout->shared_bytes + 1024);
    return wk_max(wk_min(threads / layout->threads, fitting), 1);
}

/* The greatest of four limits, softly, and then the last block by itself. */
double wk_map_microseconds(const wk_problem *problem, const wk_device *device, const wk_map_layout *layout)
{
    const double processors = device->info.processors, blocks = (double)layout->blocks;
    double bytes = 0, powers = 0;
    for (int slot = 0; slot < MAP_SLOTS; slot++)
        bytes += wk_problem_has(problem, (wk_operand)slot) ? traffic_bytes(problem, layout, slot) : 0;
    const double memory = bytes / bytes_per_processor_microsecond;
    const double issue =
        blocks * layout->threads * layout->instructions / instructions_per_processor_microsecond;
    const double limits[] = {memory / processors, issue / processors, blocks * block_start_microseconds,
                             blocks / (processors * (double)resident_blocks(device, layout)) *
                                 block_life_microseconds};
    for (int index = 0; index < WK_COUNT(limits); index++)
        powers += limits[index] * limits[index] * limits[index] * limits[index];
    return launch_microseconds + sqrt(sqrt(powers)) + (memory + issue) / blocks;
}

static int operation_of(const wk_problem *problem)
{
    if (wk_map_is_exact_copy(problem))
        return problem->operand[WK_X].dtype == problem->operand[WK_Y].dtype ? MAP_KEEP_BITS : MAP_RESIZE;
    if (problem->expression[0])
        return MAP_EXPRESSION;
    if (problem->map == WK_MAP_MULTIPLY)
        return MAP_PRODUCT;
    return problem->map == WK_MAP_SQUARE ? MAP_SQUARE : MAP_SUM;
}

wk_kernel_spec wk_map_spec(const char *name, const wk_problem *problem, const wk_map_layout *layout)
{
    unsigned types = 0, accesses = 0;
    for (int slot = 0; slot < MAP_SLOTS; slot++) {
        types |= (unsigned)problem->operand[slot].dtype << 4 * slot;
        accesses |= (unsigned)__builtin_ffs(layout->access[slot]) << 4 * slot;
    }
    return (wk_kernel_spec){
        .name = name,
        .compute_capability = problem->compute_capability,
        .expression = problem->expression[0] ? problem->expression : NULL,
        .defines =
            {
                {"TYPES", (int)types},
                {"ACCESSES", (int)accesses},
                {"RUN", layout->run},
                {"BLOCKS", REGISTER_FILE / (registers_of(layout) <= 64 ? 64 : 128) / layout->threads},
                {"LOOPS", layout->nest.count},
                {"OPERATION", operation_of(problem)},
                {"MAP_INPUTS", wk_map_inputs(problem)},
                {"ACTIVATION", (int)problem->activation},
                {"HAS_IN_ZERO_POINT", problem->x_zero_point != 0},
                {"HAS_OUT_ZERO_POINT", problem->out_zero_point != 0},
            },
    };
}

nest_args wk_map_steps(const wk_map_layout *layout)
{
    wk_nest boxes = layout->nest;
    for (int axis = 1; axis < wk_min(MAP_AXES, boxes.count); axis++) {
        boxes.loop[axis].length = wk_divide_up(boxes.loop[axis].length, layout->box[axis]);
        for (int slot = 0; slot < MAP_SLOTS; slot++)
            boxes.loop[axis].stride[slot] *= layout->box[axis];
    }
    return wk_nest_args(&boxes, layout->box[0]);
}

wk_status wk_map_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         const wk_map_layout *layout, wk_prepared *prepared)
{
    map_state *state = prepared->state = malloc(sizeof *state);
    if (!state)
        return wk_fail(WK_ERR_OUT_OF_MEMORY, "no host memory for a plan");
    *state = (map_state){
        .args = {.alpha = problem->alpha,
                 .parameter = {problem->parameter[0], problem->parameter[1]},
                 .in_zero_point = (float)problem->x_zero_point,
                 .out_zero_point = (float)problem->out_zero_point,
                 .nest = wk_map_steps(layout)},
        .launch = {.blocks = layout->blocks,
                   .threads = (unsigned)layout->threads,
                   .shared_bytes = (unsigned)layout->shared_bytes,
                   .overlap = problem->compute_capability >= 90},
    };
    for (int axis = 0; axis < wk_min(MAP_AXES, layout->nest.count); axis++) {
        state->args.length[axis] = layout->nest.loop[axis].length;
        for (int slot = 0; slot < MAP_SLOTS; slot++)
            state->args.stride[slot][axis] = layout->nest.loop[axis].stride[slot];
    }
    (void)snprintf(prepared->instruction, sizeof prepared->instruction, "none");
    wk_kernel_spec specs[WK_MAX_KERNELS];
    (void)config->family->specialise(problem, device, config, specs);
    return wk_cuda_kernel_get(device, &specs[0], &state->kernel);
}

wk_status wk_map_launch(const void *prepared, const wk_buffers *buffers, wk_stream stream)
{
    const map_state *state = prepared;
    map_args args = state->args;
    for (int slot = 0; slot < MAP_SLOTS; slot++)
        args.data[slot] = buffers->operand[slot];
    return wk_cuda_launch(state->kernel, &state->launch, &args, stream);
}
