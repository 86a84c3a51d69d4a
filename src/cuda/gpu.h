/* The CUDA back end, as the layers above see it. */
#pragma once

#include "core/family.h"

/* 0 where there is no driver. A forked child still counts its parent's, so that "auto" fails there and does
 * not fall back to the CPU. */
int wk_cuda_device_count(void);

wk_status wk_cuda_open(int ordinal, wk_device **device);
wk_status wk_cuda_open_context(void *context, wk_device **device);

/* Fills every field but `size` and `tuning_file`. */
void wk_cuda_describe_system(wk_system_info *info);

extern const wk_family wk_conv_wgmma;
extern const wk_family wk_conv_mma;
extern const wk_family wk_conv_simt;
extern const wk_family wk_conv_skinny;
extern const wk_family wk_conv_line;
extern const wk_family wk_weight_gradient_wgmma;
extern const wk_family wk_weight_gradient_simt;
extern const wk_family wk_weight_gradient_direct;
extern const wk_family wk_channel_sums;
extern const wk_family wk_blanks;
extern const wk_family wk_conv_stem;
extern const wk_family wk_weight_gradient_mma;
extern const wk_family wk_weight_gradient_patch;
extern const wk_family wk_weight_gradient_banded;
extern const wk_family wk_overlap_add;
extern const wk_family wk_map_direct;
extern const wk_family wk_map_tiled;
extern const wk_family wk_reduce_gpu;
extern const wk_family wk_histogram_gpu;
extern const wk_family wk_pool_gpu;
extern const wk_family wk_softmax_rows;
extern const wk_family wk_softmax_gradient_rows;
extern const wk_family wk_norm_rows;
extern const wk_family wk_norm_gradient_rows;
extern const wk_family wk_attention_wgmma;
extern const wk_family wk_attention_mma;
extern const wk_family wk_attention_simt;
extern const wk_family wk_attention_gradient_wgmma;
extern const wk_family wk_attention_gradient_mma;
extern const wk_family wk_attention_gradient_simt;
