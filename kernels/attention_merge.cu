/* Joins the results of attention's split sweeps, always in the same order. A warp takes 16 columns of a row,
 * and eight lanes share the splits of each four columns.
 *
 * Constants: those of parts/attention_scores.cuh; WEIGHS, whether each split has a softmax of its own. */
#include "attention_merge.h"

#include "parts/attention_softmax.cuh"
#include "parts/element_runs.cuh"

enum { SHARERS = 8, BATCH = 4 };

typedef struct {
    int batch, head, row, column;
} merge_place;

/* Zeros beyond the last split. */
INLINE void read_split(u32 *words, int count, const attention_merge_args *args, const attention_tensor *from,
                       merge_place at, int split)
{
    read_elements(words, TYPE_F32, count, count, from->data,
                  row_offset(from, at.batch, at.head * args->splits + split, at.row) +
                      (count == 4 ? at.column : 0),
                  0, args->splits - split);
}

/* Adds a batch of splits to a lane's sums, of which the fifth is the softmax's total. */
INLINE void add_splits(float sums[5], float *offset, const attention_merge_args *args, merge_place at,
                       int first)
{
    u32 parts[BATCH][4], softmax[BATCH][2] = {0};
    UNROLL
    for (int index = 0; index < BATCH; index++) {
        read_split(parts[index], 4, args, &args->parts, at, first + index * SHARERS);
        if (WEIGHS)
            read_split(softmax[index], 2, args, &args->softmax, at, first + index * SHARERS);
    }
    UNROLL
    for (int index = 0; index < BATCH; index++) {
        const float own =
            first + index * SHARERS < args->splits ? f32_from_bits(softmax[index][0]) : LOWEST_F32;
        const float both = max_f32(*offset, own);
        const float before = WEIGHS ? score_weight(*offset, 1, both) : 1;
        const float weight = WEIGHS ? score_weight(own, 1, both) : 1;
        *offset = both;
        UNROLL
        for (int each = 0; each < 5; each++)
            sums[each] = fma_f32(f32_from_bits(each < 4 ? parts[index][each] : softmax[index][1]), weight,
                                 multiply_f32(sums[each], before));
    }
}

KERNEL(attention_merge, attention_merge_args, MERGE_THREADS, 1)
{
    const int warp = block_index() * (MERGE_THREADS / 32) + (thread_index() >> 5),
              sharer = lane_index() % SHARERS;
    const int row = quotient(warp, args.row_warps), head = quotient(row, args.rows);
    const merge_place at = {quotient(head, args.heads), modulo(head, args.heads), modulo(row, args.rows),
                            modulo(warp, args.row_warps) * MERGE_COLUMNS + lane_index() / SHARERS * 4};
    wait_for_earlier_kernels();
    let_later_kernels_start();
    if (warp >= args.warps)
        return;

    float sums[5] = {0}, own_offset = LOWEST_F32;
    for (int first = sharer; first < args.splits; first += BATCH * SHARERS)
        add_splits(sums, &own_offset, &args, at, first);
    const float offset = WEIGHS ? max_over_lanes(own_offset, SHARERS) : 0;
    const float weight = WEIGHS ? score_weight(own_offset, 1, offset) : 1;
    const float total = WEIGHS ? sum_over_lanes(multiply_f32(sums[4], weight), SHARERS) : 1;
    UNROLL
    for (int each = 0; each < 4; each++)
        sums[each] = sum_over_lanes(multiply_f32(sums[each], weight), SHARERS) *
                     (total == 0 ? 0 : reciprocal_f32(total));

    u32 words[4];
    pack_elements(words, IN_TYPE, 4, sums);
    write_elements(words, IN_TYPE, 4, 1, args.result.data,
                   row_offset(&args.result, at.batch, at.head, at.row) + at.column * args.result.column,
                   args.result.column, sharer == 0 ? args.size - at.column : 0);
    words[0] = bits_of_f32(fma_f32(offset, SCALES_FIRST ? 1 : LN_2, log_f32(total)));
    if (WEIGHS && args.log_sum_exp.data && at.column == 0 && sharer == 0)
        store_global(args.log_sum_exp.data + 4 * row_offset(&args.log_sum_exp, at.batch, at.head, at.row),
                     words, 4);
}
