"""torch.nn.functional's functions, with the same arguments, on warpknit's kernels. A result has its input's
memory format. They take float32, float16 and bfloat16, on the CPU and on CUDA devices."""

from ._functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    fused_conv,
    layer_norm,
    linear,
    rms_norm,
    scaled_dot_product_attention,
    softmax,
)

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fused_conv",
    "layer_norm",
    "linear",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
]
