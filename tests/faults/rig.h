/* What the tests share: checks, and an operation with its memory. */
#pragma once

#include "operations.h"

_Noreturn void fail_test(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail_test(__FILE__, __LINE__, __VA_ARGS__))

/* A call that must succeed, unless a fault was injected into it. Then it must say so, and is made again. */
#define MUST(call)    \
    do                \
        begin_step(); \
    while (!end_step((call), __FILE__, __LINE__))

void begin_step(void);
bool end_step(wk_status status, const char *file, int line);

enum { SLOT_BYTES = 4096, OUTPUT_BYTES = (SLOTS - FIRST_OUTPUT) * SLOT_BYTES };

typedef struct {
    const operation *operation;
    request request;
    char *memory; /* on the device: each slot in turn */
    void *packed;
} job;

typedef struct {
    unsigned char bytes[OUTPUT_BYTES];
} outputs;

/* Of SMALL_SIZES, which the caller may change. */
job job_of(const operation *op, wk_device *device);

/* Gives it a plan and memory. The inputs are small whole numbers, so sums of products are exact in any order.
 */
void job_prepare(job *j);

/* A job with memory of its own for the plan of another. Only its memory is to be released. */
job job_sharing(const job *owner);

/* Poisons the outputs first. */
outputs job_perform(job *j, form how);

void job_release_memory(job *j);
void job_release(job *j);

void require_same(const outputs *got, const outputs *expected, const char *name);

/* A function of the simulated driver or of its NVRTC. */
void *simulated(const char *variable, const char *name);
#define SIM_DRIVER(name) ((__typeof__(name) *)simulated("WARPKNIT_DRIVER", #name))
#define SIM_NVRTC(name) ((__typeof__(name) *)simulated("WARPKNIT_NVRTC", #name))

/* Each takes the name of a device. */
typedef void test(const char *device_name);
test test_failures, test_every_failure, test_threads, test_forks, test_many_shapes, test_overlaps,
    test_huge_sizes;
