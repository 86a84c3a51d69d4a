/* Attention in f32, without Tensor Cores. parts/attention_forward.cuh says how.
 *
 * Constants: those of the parts; RESIDENT_BLOCKS. */
#include "parts/attention_simt_products.cuh"

#include "parts/attention_forward.cuh"

KERNEL(attention_simt, attention_sweep_args, THREADS, RESIDENT_BLOCKS)
{
    attend(&args);
}
