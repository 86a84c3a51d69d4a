"""The operators for inference: sums with a whole epilogue, quantising and max pooling.

PyTorch has no 4-bit type, so an s4 tensor is one of uint8 with half the channels, and `s4_channels` says how
many it stands for. That is 0 for the other types."""

from typing import Any

import torch
from torch import Tensor

from .. import _core, _maps
from .._arrays import Array, Int4
from .._settings import layer_ending
from . import _linear
from ._geometry import GEOMETRY, core_geometry, empty_image, output_shape
from ._library import FRAMEWORK, Operator, math_of

_FAST_ACCUMULATE = 2


def as_array(tensor: Tensor, s4_channels: int) -> Array:
    return Int4(tensor, s4_channels) if s4_channels else tensor


def _make_y(x: Tensor, w: Tensor, *rest: Any) -> Tensor:
    channels_last, dtype, *geometry = rest[-9:]
    return empty_image(x, output_shape(x.shape, w.shape, *geometry), channels_last, dtype)


def _compute_y(
    y: Tensor,
    x: Tensor,
    w: Tensor,
    packed: Tensor | None,
    bias: Tensor | None,
    addend: Tensor | None,
    scale: Tensor | None,
    activation: str | None,
    s4_channels: int,
    fast_accumulate: bool,
    _channels_last: bool,
    _dtype: object,
    *geometry: Any,
) -> None:
    ending = layer_ending(bias, addend, scale, activation)
    math = _FAST_ACCUMULATE if fast_accumulate else math_of(x, True)
    x, w = as_array(x, s4_channels), as_array(w, s4_channels // geometry[-1])
    _core.conv(FRAMEWORK, None, x, w, y, core_geometry(geometry), ending, math, packed, 0, None)


# `packed` is None, or what pack_filter made of w.
convolution = Operator(
    "fused_convolution(Tensor x, Tensor w, Tensor? packed, Tensor? bias, Tensor? addend, Tensor? scale,"
    " str? activation, int s4_channels, bool fast_accumulate, bool channels_last, ScalarType dtype,"
    f" {GEOMETRY}) -> Tensor",
    _make_y,
    _compute_y,
)

linear = Operator(
    "fused_linear(Tensor x, Tensor w, Tensor? bias, Tensor? addend, str? activation) -> Tensor",
    _linear.make_y,
    lambda y, x, w, bias, addend, activation: _linear.compute_y(
        y, x, w, layer_ending(bias, addend, None, activation)
    ),
)
linear.lower_on_autocast()


def _make_quantised(x: Tensor, _factor: Tensor, dtype: torch.dtype) -> Tensor:
    channels = (x.shape[1] + 1) // 2 if dtype == torch.uint8 else x.shape[1]
    return empty_image(x, (x.shape[0], channels, *x.shape[2:]), True, dtype)


def _compute_quantised(y: Tensor, x: Tensor, factor: Tensor, dtype: torch.dtype) -> None:
    _maps.map(x, out_scale=factor, out=as_array(y, x.shape[1] * (dtype == torch.uint8)))


# x * factor, channels last. The type uint8 stands for s4.
quantize = Operator(
    "quantize(Tensor x, Tensor factor, ScalarType dtype) -> Tensor", _make_quantised, _compute_quantised
)


def _make_maxima(x: Tensor, channels_last: bool, window: list[int], *settings: list[int]) -> Tensor:
    stride, padding, dilation = settings
    geometry = stride, padding, padding, dilation, False, [0] * len(window), x.shape[1]
    return empty_image(x, output_shape(x.shape, (x.shape[1], 1, *window), *geometry), channels_last)


def _compute_maxima(y: Tensor, x: Tensor, _last: bool, window: list[int], *settings: list[int]) -> None:
    stride, padding, dilation = settings
    _core.pool(
        FRAMEWORK, None, x, y, None, _core.Window(0, window, stride, padding, padding, dilation, False, False)
    )


max_pool = Operator(
    "max_pool(Tensor x, bool channels_last, int[] window, int[] stride, int[] padding, int[] dilation)"
    " -> Tensor",
    _make_maxima,
    _compute_maxima,
)

for _operator in (convolution, linear, quantize, max_pool):
    _operator.refuse_gradients(
        "warpknit's fused and quantised layers are for inference, and have no gradients"
    )
