/* The CPU back end, as the layers above see it. */
#pragma once

#include "core/family.h"

wk_status wk_cpu_open(wk_device **device);

int64_t wk_cpu_packed_filter_bytes(const wk_device *device, const wk_problem *problem);
wk_status wk_cpu_pack_filter(wk_device *device, const wk_problem *problem, const void *filter, void *packed,
                             wk_stream stream);

extern const wk_family wk_conv_cpu;
extern const wk_family wk_weight_gradient_cpu;
extern const wk_family wk_channel_sums_cpu;
extern const wk_family wk_blanks_cpu;
extern const wk_family wk_map_cpu;
extern const wk_family wk_reduce_cpu;
extern const wk_family wk_histogram_cpu;
extern const wk_family wk_pool_cpu;
extern const wk_family wk_softmax_cpu;
extern const wk_family wk_softmax_gradient_cpu;
extern const wk_family wk_norm_cpu;
extern const wk_family wk_norm_gradient_cpu;
extern const wk_family wk_attention_cpu;
extern const wk_family wk_attention_gradient_cpu;
