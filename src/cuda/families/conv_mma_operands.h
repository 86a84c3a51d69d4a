/* How kernels/conv_mma.cu is to read and write a problem's tensors. */
#pragma once

#include "cuda/families/mma_tier.h"

/* `w` is the filter as the kernel finds it. */
wk_mma_product wk_conv_mma_product(const wk_problem *problem, const wk_tensor *w);

/* What the instruction takes for x or w. */
wk_dtype wk_conv_mma_instruction_type(const wk_problem *problem, wk_operand operand);

/* Whether a word has a bit for each position of the filter along each axis. */
bool wk_conv_mma_has_tap_masks(const wk_conv_geometry *conv);

/* Whether an int holds the number of every row, every byte's offset in x and in its padding, and the bytes
 * from one row of either operand to the next. */
bool wk_conv_mma_has_small_offsets(const wk_problem *problem);

/* From each pixel to the next through the whole batch, or 0 if that varies or the operand is absent. */
int64_t wk_conv_mma_pixel_bytes(const wk_problem *problem, wk_operand operand);
