/* Which instructions run on Tensor Cores, and on what types. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { ANSWER_NO, ANSWER_YES, ANSWER_UNKNOWN } answer;

/* By the whole name, such as HMMA.16816.F32, or in PTX mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32. */
bool is_matrix_instruction(const char *name);
bool is_ptx_matrix_instruction(const char *name);

/* HFMA2.MMA is arithmetic on two halves, or just a move, that the compiler sends down the tensor pipe
 * because that is idle. The pipe's counters count it. */
bool is_matrix_lookalike(const char *name);

typedef struct {
    char name[112];
    int64_t count;
} tally_entry;

/* Instructions by name, in the order of their first appearance. All zeros is empty. */
typedef struct {
    tally_entry *entries;
    size_t count;
} tally;

/* False if memory ran out. */
bool tally_add(tally *t, const char *name, int64_t count);
bool tally_add_all(tally *t, const tally *more);
int64_t tally_count(const tally *t, const char *name);
int64_t tally_total(const tally *t);
void tally_release(tally *t);

typedef struct {
    char text[96];
} type_names;

/* The types that these instructions multiply, such as "f16 bf16". */
type_names matrix_types(const tally *instructions);
