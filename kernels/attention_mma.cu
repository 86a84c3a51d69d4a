/* Attention on the Tensor Cores, with mma.sync. parts/attention_forward.cuh says how.
 *
 * Constants: those of the parts; RESIDENT_BLOCKS. */
#include "parts/attention_mma_products.cuh"

#include "parts/attention_forward.cuh"

KERNEL(attention_mma, attention_sweep_args, THREADS, RESIDENT_BLOCKS)
{
    attend(&args);
}
