/* What the two families of maps share: constants, arguments, the launch and the cost model. */
#pragma once

#include "core/family.h"
#include "core/map.h"
#include "cuda/kernel.h"
#include "parts/map_args.h"

/* A configuration, worked out. */
typedef struct {
    wk_nest nest;          /* in single elements */
    int64_t box[MAP_AXES]; /* how much of each of its first loops a step of the kernel's nest takes */
    int run, access[MAP_SLOTS];
    int64_t blocks;
    int threads, shared_bytes;
    /* For the cost model. */
    int64_t piece[MAP_SLOTS]; /* elements that a block finds adjacent in memory */
    double instructions;      /* of a thread */
    int words_in_flight;      /* likewise */
} wk_map_layout;

/* More would spill. */
enum { WK_MAP_MOST_WORDS = 64 };

static inline int wk_slot_bits(const wk_problem *problem, int slot)
{
    return wk_dtype_bits(problem->operand[slot].dtype);
}

/* Elements that an operand's alignment covers. */
int64_t wk_aligned_elements(const wk_problem *problem, int slot);

/* Elements of an operand, without those that a broadcast repeats. */
int64_t wk_distinct_elements(const wk_nest *nest, int slot);

/* The registers that the loads of a run fill. */
int wk_map_run_words(const wk_problem *problem, const wk_map_layout *layout, int slot);

/* Instructions of the arithmetic on an element, roughly. */
double wk_map_element_instructions(const wk_problem *problem);

double wk_map_microseconds(const wk_problem *problem, const wk_device *device, const wk_map_layout *layout);

/* With the constants of parts/map_run.cuh, and LOOPS. */
wk_kernel_spec wk_map_spec(const char *name, const wk_problem *problem, const wk_map_layout *layout);

nest_args wk_map_steps(const wk_map_layout *layout);

wk_status wk_map_prepare(const wk_problem *problem, wk_device *device, const wk_config *config,
                         const wk_map_layout *layout, wk_prepared *prepared);
wk_status wk_map_launch(const void *prepared, const wk_buffers *buffers, wk_stream stream);
