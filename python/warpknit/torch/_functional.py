"""What functional.py offers. It is written here so that its imports are not public names."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._arrays import check_result_type
from .._errors import InvalidError, UnsupportedError
from . import _fused, _linear, _rows
from ._eager import convolve
from ._geometry import Size, is_channels_last, read_geometry
from ._library import FLOATS, check_type


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, output_padding)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, output_padding)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Tensor:
    return convolve(3, input, weight, bias, stride, padding, dilation, groups, output_padding)


def fused_conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    addend: Tensor | None = None,
    scale: Tensor | None = None,
    activation: str | None = None,
    dtype: torch.dtype | None = None,
    fast_accumulate: bool = False,
) -> Tensor:
    """activation(scale * conv(input, weight) + bias + addend) in one kernel, for inference, on a batch of any
    number of spatial axes. It also takes int8 and float8, which need the result's `dtype`. `scale` has a
    float32 for each output channel. The activation is named as for warpknit.Epilogue."""
    if input.dtype not in FLOATS:
        check_result_type("fused_conv", input, dtype, "dtype")
    settings = activation, 0, fast_accumulate, is_channels_last(input), dtype or input.dtype
    geometry = read_geometry(weight.shape, stride, padding, dilation, groups)
    return _fused.convolution(input, weight, None, bias, addend, scale, *settings, *geometry)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    check_type("linear", input.dtype)
    if weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return _linear.linear(input, weight, bias)
    y = (
        _linear.linear(input, weight[None], None).squeeze(-1)
        if weight.dim() == 1
        else _linear.linear(input, weight, None)
    )
    return y if bias is None else y + bias.to(y.dtype)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    return _rows.apply_softmax(input, dim, dtype, contiguous=False)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _rows.apply_norm(input, normalized_shape, weight, bias, eps, rms=False, contiguous=False)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return _rows.apply_norm(input, normalized_shape, weight, None, eps, rms=True, contiguous=False)


def _with_four_axes(x: Tensor, batch: Sequence[int], heads: int) -> Tensor:
    """A view, unless several batch axes cannot be one."""
    return x.expand(*batch, heads, *x.shape[-2:]).reshape(math.prod(batch), heads, *x.shape[-2:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    check_type("attention", query.dtype)
    if dropout_p != 0:
        raise UnsupportedError(f"warpknit's attention has no dropout, and dropout_p is {dropout_p}")
    given = [query, key, value]
    rank = max(one.dim() for one in given)
    if min(one.dim() for one in given) < 2:
        raise InvalidError(
            f"attention: the shapes are {[tuple(one.shape) for one in given]}; each needs two axes"
        )
    given = [one[(None,) * (max(rank, 4) - one.dim())] for one in given]
    batch = torch.broadcast_shapes(*(one.shape[:-3] for one in given))
    (key_heads,) = torch.broadcast_shapes(given[1].shape[-3:-2], given[2].shape[-3:-2])
    heads = key_heads if given[0].shape[-3] == 1 else given[0].shape[-3]
    if key_heads not in (1, heads) and not enable_gqa:
        raise InvalidError(
            f"attention: there are {heads} query heads and {key_heads} key heads, but no enable_gqa"
        )
    if attn_mask is not None and len(batch) > 1 and attn_mask.dim() > 3:
        attn_mask = _with_four_axes(attn_mask, batch, attn_mask.shape[-3])
    folded = [
        _with_four_axes(one, batch, each)
        for one, each in zip(given, (heads, key_heads, key_heads), strict=True)
    ]
    y = _rows.attention(*folded, attn_mask, is_causal, scale)[0]
    return y.view((*batch, *y.shape[1:])[-rank:])
