/* Attention's gradient on the Tensor Cores, with mma.sync. parts/attention_backward.cuh says how.
 *
 * Constants: those of the parts; RESIDENT_BLOCKS. */
#include "parts/attention_mma_products.cuh"

#include "parts/attention_backward.cuh"

KERNEL(attention_gradient_mma, attention_sweep_args, THREADS, RESIDENT_BLOCKS)
{
    differentiate_attention(&args);
}
