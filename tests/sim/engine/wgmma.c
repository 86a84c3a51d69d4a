/* The warpgroup matrix instruction. Issuing one only records it: the wait that covers it reads the operands
 * and writes the sums, so whatever the kernel does to either in between shows in the result. */
#include "engine/engine.h"

#include "arch/numbers.cuh"
#include "arch/wgmma.cuh"
#include "engine/bits.h"

#include <stdlib.h>

enum { ROWS = 64, MAX_N = 256, K_BYTES = 32, STRIP = 8 };

/* What all 128 threads must agree on. */
typedef struct {
    u64 a, b;
    int type, b_type, n, transposes, group;
    bool add, a_in_registers;
} wgmma_form;

struct sim_wgmma {
    wgmma_form form;
    int issuers;
    void *sums[WARPGROUP];
    const u32 *a_words[WARPGROUP];
    u32 a_words_at_issue[WARPGROUP][4];
};

typedef u8 operand_row[K_BYTES];

typedef struct {
    u32 start, span, leading_stride, eight_rows_stride;
    bool is_transposed;
} operand_layout;

static operand_layout layout_of(u64 descriptor, bool is_transposed)
{
    static const u32 spans[] = {CHUNK, 128, 64, 32};
    return (operand_layout){(u32)(descriptor & 0x3FFF) * CHUNK - SHARED_START, spans[descriptor >> 62],
                            (descriptor >> 16 & 0x3FFF) * CHUNK, (descriptor >> 32 & 0x3FFF) * CHUNK,
                            is_transposed};
}

/* Where an operand's chunks lie in shared memory. Chunk 2 * r + h is half h of row r; or, transposed, chunk
 * 16 * r + k is term k of the eight rows from 8 * r on. */
static u32 chunk_offset(const operand_layout *at, u32 chunk)
{
    const u32 line = at->is_transposed ? chunk % 16 : chunk / 2,
              place = at->is_transposed ? chunk / 16 : chunk % 2;
    const u32 in_line = place * CHUNK / at->span * at->leading_stride + place * CHUNK % at->span;
    return sim_swizzle(at->start + line / 8 * at->eight_rows_stride + line % 8 * at->span + in_line,
                       at->span);
}

static void check_operand(const char *name, u64 descriptor, bool is_transposed, int rows)
{
    const operand_layout at = layout_of(descriptor, is_transposed);
    if ((descriptor >> 49 & 7) != 0 || (is_transposed && at.span == CHUNK))
        sim_fail(
            SIM_ILLEGAL,
            "%s has a base offset, or is transposed without a swizzle, which the simulator does not model",
            name);
    for (u32 chunk = 0; chunk < 2 * (u32)rows; chunk++)
        sim_check_fenced(
            name, sim_shared_offset(name, sim_own_address(chunk_offset(&at, chunk)), CHUNK, CHUNK), CHUNK);
}

static void read_shared(operand_row *to, u64 descriptor, bool is_transposed, int rows)
{
    const operand_layout at = layout_of(descriptor, is_transposed);
    for (size_t chunk = 0; chunk < 2 * (size_t)rows; chunk++) {
        const u8 *from = sim_self->block->shared + chunk_offset(&at, (u32)chunk);
        if (!is_transposed)
            memcpy(to[chunk / 2] + chunk % 2 * CHUNK, from, CHUNK);
        for (size_t row = 0; is_transposed && row < 8; row++)
            memcpy(to[chunk / 16 * 8 + row] + chunk % 16 * 2, from + 2 * row, 2);
    }
}

/* The upper of the two rows that a thread holds parts of. The other is 8 below. */
static int first_row(int thread)
{
    return thread / WARP * 16 + thread % WARP / 4;
}

static void read_registers(operand_row *to, const sim_wgmma *op)
{
    for (int thread = 0; thread < WARPGROUP; thread++) {
        if (memcmp(op->a_words[thread], op->a_words_at_issue[thread], sizeof op->a_words_at_issue[0]) != 0) {
            sim_self = sim_team(WARPGROUP) + thread;
            sim_fail(SIM_RACE, "wgmma's A registers were changed, or went out of scope, before the wait");
        }
        for (int i = 0; i < 4; i++) {
            const int byte = 4 * (thread % 4) + CHUNK * (i / 2);
            memcpy(&to[first_row(thread) + 8 * (i % 2)][byte], &op->a_words[thread][i], 4);
        }
    }
}

/* Integers go through f32 too: one instruction's 32 products sum to at most 2^21, which is exact. */
VECTORISED static void widen(float *restrict to, const u8 *restrict from, int count, int type)
{
    const u16 *halves = (const u16 *)from;
    if (type == TYPE_S8)
        for (int i = 0; i < count; i++)
            to[i] = (int8_t)from[i];
    else if (type == TYPE_U8)
        for (int i = 0; i < count; i++)
            to[i] = from[i];
    else if (TYPE_IS_FP8(type))
        for (int i = 0; i < count; i++)
            to[i] = type == TYPE_F8E4M3 ? f32_from_f8e4m3(from[i]) : sim_widen_f16((u16)(from[i] << 8));
    else if (type == TYPE_F32)
        for (int i = 0; i < count; i++)
            to[i] = sim_float(((const u32 *)from)[i] & 0xFFFFE000);
    else if (type == TYPE_F16)
        for (int i = 0; i < count; i++)
            to[i] = sim_widen_f16(halves[i]);
    else
        for (int i = 0; i < count; i++)
            to[i] = sim_float((u32)halves[i] << 16);
}

/* Works on STRIP by STRIP products at a time, which stay in vector registers. */
VECTORISED static void multiply(float (*products)[MAX_N], const float *a, const float *b, int n, int depth)
{
    typedef float strip __attribute__((vector_size(STRIP * sizeof(float))));
    for (int column = 0; column < n; column += STRIP) {
        strip columns[K_BYTES];
        for (int i = 0; i < STRIP; i++)
            for (int k = 0; k < depth; k++)
                columns[k][i] = b[(column + i) * depth + k];
        for (int row = 0; row < ROWS; row += STRIP) {
            strip sums[STRIP] = {0};
            for (int k = 0; k < depth; k++)
                for (int i = 0; i < STRIP; i++)
                    sums[i] += a[(row + i) * depth + k] * columns[k];
            for (int i = 0; i < STRIP; i++)
                memcpy(&products[row + i][column], &sums[i], sizeof sums[i]);
        }
    }
}

/* `upper` and `lower` start at the thread's first column, in its two rows of products. */
static void accumulate(void *sums, const float *upper, const float *lower, const wgmma_form *form)
{
    typedef float floats __attribute__((vector_size(16), aligned(4)));
    typedef s32 integers __attribute__((vector_size(16), aligned(4)));
    typedef u32 wrapping __attribute__((vector_size(16), aligned(4)));
    if (!form->add)
        memset(sums, 0, (size_t)form->n / 2 * sizeof(float));
    for (int j = 0, column = 0; column < form->n; j++, column += 8) {
        const floats four = {upper[column], upper[column + 1], lower[column], lower[column + 1]};
        if (!TYPE_IS_INTEGER(form->type)) {
            ((floats *)sums)[j] += four;
            continue;
        }
        const integers old = ((integers *)sums)[j], term = __builtin_convertvector(four, integers);
        const integers sum = (integers)((wrapping)old + (wrapping)term);
        const integers overflowed = ((old ^ sum) & (term ^ sum)) >> 31, limit = (old >> 31) ^ INT32_MAX;
        ((integers *)sums)[j] = (sum & ~overflowed) | (limit & overflowed);
    }
}

static void execute(const sim_wgmma *op)
{
    static _Alignas(64) operand_row bits[ROWS + MAX_N]; /* A's rows, then B's */
    static _Alignas(64) float values[(ROWS + MAX_N) * K_BYTES], products[ROWS][MAX_N];
    const wgmma_form *form = &op->form;
    const int depth = K_BYTES * 8 / TYPE_BITS(form->type);

    if (form->a_in_registers)
        read_registers(bits, op);
    else
        read_shared(bits, form->a, form->transposes & 1, ROWS);
    read_shared(bits + ROWS, form->b, form->transposes & 2, form->n);
    widen(values, (const u8 *)bits, ROWS * depth, form->type);
    widen(&values[(ptrdiff_t)ROWS * depth], bits[ROWS], form->n * depth, form->b_type);
    multiply(products, values, &values[(ptrdiff_t)ROWS * depth], form->n, depth);
    for (int thread = 0; thread < WARPGROUP; thread++) {
        const int row = first_row(thread), column = thread % 4 * 2;
        accumulate(op->sums[thread], &products[row][column], &products[row + 8][column], form);
    }
}

static sim_wgmma *record(sim_warpgroup *group, const wgmma_form *form)
{
    const int n = form->n;
    if (n < 8 || n > MAX_N || n % (TYPE_IS_INTEGER(form->type) && n > 24 ? 16 : 8) != 0)
        sim_fail(SIM_ILLEGAL, "wgmma has no form with N = %d for this type", n);
    if (form->transposes && TYPE_BITS(form->type) != 16)
        sim_fail(SIM_ILLEGAL, "wgmma transposes only 16-bit types");
    if (group->wgmma_count == group->wgmma_capacity) {
        group->wgmma_capacity = 2 * group->wgmma_capacity + 8;
        group->wgmmas = sim_need(realloc(group->wgmmas, (size_t)group->wgmma_capacity * sizeof(sim_wgmma)));
    }
    sim_wgmma *op = &group->wgmmas[group->wgmma_count++];
    op->form = *form;
    op->issuers = 0;
    return op;
}

static bool same_form(const wgmma_form *x, const wgmma_form *y)
{
    return x->a == y->a && x->b == y->b && x->group == y->group && x->add == y->add &&
           x->a_in_registers == y->a_in_registers;
}

void wgmma_issue(int type, int b_type, int n, int transposes, void *sums, const u32 *a_words, u64 a, u64 b,
                 bool add)
{
    if (!sim_self->wgmma_fenced)
        sim_fail(SIM_RACE, "wgmma without a wgmma_fence since its registers were in ordinary use");
    const wgmma_form form = {
        a, b, type, b_type, n, transposes, sim_self->wgmma_commits, add, a_words != NULL};
    sim_warpgroup *group = sim_own_warpgroup();
    const int index = sim_self->wgmmas_in_flight++, thread = sim_self->index % WARPGROUP;
    sim_wgmma *op = index < group->wgmma_count ? &group->wgmmas[index] : record(group, &form);
    if (!same_form(&op->form, &form))
        sim_fail(SIM_ILLEGAL,
                 "threads diverge: its wgmma has other descriptors or flags than its warpgroup's");

    op->sums[thread] = sums;
    if (a_words) {
        op->a_words[thread] = a_words;
        memcpy(op->a_words_at_issue[thread], a_words, sizeof op->a_words_at_issue[0]);
    }
    if (++op->issuers == WARPGROUP) {
        if (!a_words)
            check_operand("wgmma's A", a, transposes & 1, ROWS);
        check_operand("wgmma's B", b, transposes & 2, n);
    }
}

void sync_warpgroup(void)
{
    sim_meet_warpgroup(__func__);
}

void wgmma_fence(void)
{
    sim_self->wgmma_fenced = true;
}

void wgmma_commit(void)
{
    sim_self->loads_at_commit[sim_self->wgmma_commits++ % REMEMBERED_COMMITS] = sim_self->loads;
}

/* A finished wgmma is taken to have used all that was loaded before it. */
static void complete_loads(int pending)
{
    const int finished = sim_self->wgmma_commits - pending - 1;
    if (finished >= 0 && sim_self->loads_at_commit[finished % REMEMBERED_COMMITS] > sim_self->complete_loads)
        sim_self->complete_loads = sim_self->loads_at_commit[finished % REMEMBERED_COMMITS];
}

void wgmma_wait(int pending)
{
    complete_loads(pending);
    if (!sim_meet_warpgroup(__func__))
        return;
    sim_warpgroup *group = sim_own_warpgroup();
    if (group->wgmma_count == 0)
        return;
    if (group->wgmmas[group->wgmma_count - 1].issuers != WARPGROUP)
        sim_fail(SIM_ILLEGAL, "threads diverge: only a part of the warpgroup issued a wgmma");

    int done = 0;
    while (done < group->wgmma_count && group->wgmmas[done].form.group < sim_self->wgmma_commits - pending)
        execute(&group->wgmmas[done++]);
    group->wgmma_count -= done;
    memmove(group->wgmmas, group->wgmmas + done, (size_t)group->wgmma_count * sizeof(sim_wgmma));
    for (int thread = 0; thread < WARPGROUP; thread++)
        sim_team(WARPGROUP)[thread].wgmmas_in_flight -= done;
}

/* A call that the compiler cannot see into holds the words in place, as the real one does. */
void wgmma_hold_fragment(u32 *a) // NOLINT(readability-non-const-parameter)
{
    (void)a;
}

void wgmma_hold(void *sums)
{
    const sim_wgmma *ops = sim_own_warpgroup()->wgmmas;
    for (int i = 0; i < sim_self->wgmmas_in_flight; i++)
        if (ops[i].sums[sim_self->index % WARPGROUP] == sums)
            sim_fail(SIM_RACE, "wgmma_hold on sums that a wgmma in flight has yet to write");
    if (sim_self->wgmmas_in_flight == 0)
        sim_self->wgmma_fenced = false;
}
