/* Attention's gradient in f32, without Tensor Cores. parts/attention_backward.cuh says how.
 *
 * Constants: those of the parts; RESIDENT_BLOCKS. */
#include "parts/attention_simt_products.cuh"

#include "parts/attention_backward.cuh"

KERNEL(attention_gradient_simt, attention_sweep_args, THREADS, RESIDENT_BLOCKS)
{
    differentiate_attention(&args);
}
