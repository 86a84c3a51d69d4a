/* The first kernel of attention's gradient: it writes each query's row_terms. Eight lanes share a query.
 *
 * Constants: those of parts/attention_scores.cuh; ACCESS, the elements of y and dy in one access. */
#include "attention_row_terms.h"

#include "parts/attention_softmax.cuh"
#include "parts/element_runs.cuh"

enum { RUN = 128 / TYPE_BITS(IN_TYPE), SWEEP = RUN * ROW_TERMS_LANES };

INLINE void read_run(u32 *words, const attention_tensor *tensor, score_place at, int column, int present)
{
    read_elements(words, IN_TYPE, RUN, ACCESS, tensor->data,
                  row_offset(tensor, at.batch, at.head, at.query) + column * tensor->column, tensor->column,
                  present - column);
}

INLINE float lane_share(const attention_row_terms_args *args, score_place at)
{
    const int present = at.query < args->attention.queries ? args->value_size : 0;
    float sum = 0;
    for (int column = thread_index() % ROW_TERMS_LANES * RUN; column < present; column += 2 * SWEEP) {
        u32 y[8], dy[8];
        UNROLL
        for (int run = 0; run < 2; run++) {
            read_run(&y[4 * run], &args->y, at, column + run * SWEEP, present);
            read_run(&dy[4 * run], &args->dy, at, column + run * SWEEP, present);
        }
        UNROLL
        for (int index = 0; index < 2 * RUN; index++)
            sum = fma_f32(unpack(IN_TYPE, y, index), unpack(IN_TYPE, dy, index), sum);
    }
    return sum;
}

KERNEL(attention_row_terms, attention_row_terms_args, ROW_TERMS_THREADS, 4)
{
    const attention_args *attention = &args.attention;
    const int head = quotient(block_index(), args.head_blocks);
    const score_place at = {
        quotient(head, attention->heads), modulo(head, attention->heads),
        modulo(block_index(), args.head_blocks) * ROW_TERMS_ROWS + thread_index() / ROW_TERMS_LANES, 0};
    wait_for_earlier_kernels();
    let_later_kernels_start();

    u32 statistic;
    read_elements(&statistic, TYPE_F32, 1, 1, args.log_sum_exp.data,
                  row_offset(&args.log_sum_exp, at.batch, at.head, at.query), 0,
                  attention->queries - at.query);
    const float term = sum_over_lanes(lane_share(&args, at), ROW_TERMS_LANES);
    const u32 words[2] = {bits_of_f32(offset_of(f32_from_bits(statistic))), bits_of_f32(term)};
    if (at.query < attention->queries && thread_index() % ROW_TERMS_LANES == 0)
        store_global(&args.terms[row_terms_index(attention, at.batch, at.head, at.query)], words, 8);
}
