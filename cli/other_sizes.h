/* For a bundle: plans a layer at the sizes that a deployment may meet, so that their kernels are exported. */
#pragma once

#include "session.h"

/* Both do nothing without --export. `gradient` is NULL for the forward pass. */
exit_status plan_other_images(const session *s, const wk_conv_desc *conv,
                              const wk_conv_gradient_desc *gradient, bool channels_first);
exit_status plan_other_rows(const session *s, const wk_gemm_desc *gemm, bool column_major, bool trans_a);
