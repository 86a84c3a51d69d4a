"""The operators of a convolution. The gradients of each are made of the others, so they go to any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._settings import layer_ending
from ._geometry import GEOMETRY, core_geometry, empty_image, is_channels_last, output_shape
from ._library import FRAMEWORK, Context, Operator, math_of, only_wanted

_NO_GRADIENTS = (None,) * 7  # for the geometry
_POINTWISE = _core.Geometry([], [], [], [], False, [], 1, False)


def compute_y(y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, axes: _core.Geometry) -> None:
    _core.conv(FRAMEWORK, None, x, w, y, axes, layer_ending(bias), math_of(x, True), None, 0, None)


convolution = Operator(
    f"convolution(Tensor x, Tensor w, Tensor? bias, bool channels_last, {GEOMETRY}) -> Tensor",
    lambda x, w, _bias, last, *geometry: empty_image(x, output_shape(x.shape, w.shape, *geometry), last),
    lambda y, x, w, bias, _last, *geometry: compute_y(y, x, w, bias, core_geometry(geometry)),
)


def _define_gradient(name: str, kind: int, other: str) -> Operator:
    def make(dy: Tensor, _other: Tensor, shape: list[int], channels_last: bool, *_: object) -> Tensor:
        return empty_image(dy, shape, channels_last)

    def compute(
        result: Tensor, dy: Tensor, factor: Tensor, _shape: object, _last: bool, *geometry: Any
    ) -> None:
        axes = core_geometry(geometry)
        _core.conv_gradient(FRAMEWORK, None, kind, dy, factor, result, axes, math_of(dy, True), 1.0, 0.0)

    schema = f"{name}(Tensor dy, Tensor {other}, SymInt[] shape, bool channels_last, {GEOMETRY}) -> Tensor"
    return Operator(schema, make, compute)


data_gradient = _define_gradient("convolution_data_gradient", 1, "w")
weight_gradient = _define_gradient("convolution_weight_gradient", 2, "x")


def compute_bias_gradient(result: Tensor, dy: Tensor) -> None:
    _core.conv_gradient(FRAMEWORK, None, 3, dy, None, result, _POINTWISE, 0, 1.0, 0.0)


bias_gradient = Operator(
    "convolution_bias_gradient(Tensor dy) -> Tensor",
    lambda dy: dy.new_empty(dy.shape[1]),
    compute_bias_gradient,
)


def _make_all_gradients(dy: Tensor, x: Tensor, w: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    wanted, (x_last, w_last), *_ = settings
    return (
        empty_image(dy, x.shape, x_last) if wanted[0] else dy.new_empty(0),
        empty_image(dy, w.shape, w_last) if wanted[1] else dy.new_empty(0),
        dy.new_empty(dy.shape[1] if wanted[2] else 0),
    )


def _compute_all_gradients(
    results: Sequence[Tensor], dy: Tensor, x: Tensor, w: Tensor, *settings: Any
) -> None:
    wanted, _, *geometry = settings
    axes, math = core_geometry(geometry), math_of(dy, True)
    for index, (factor, layer) in enumerate([(w, axes), (x, axes), (None, _POINTWISE)]):
        if wanted[index]:
            _core.conv_gradient(FRAMEWORK, None, index + 1, dy, factor, results[index], layer, math, 1.0, 0.0)


# Of x, w and the bias, where no higher order follows. With an operator for each, torch.compile would write a
# copy of dy for each. A gradient that is not wanted has no elements.
all_gradients = Operator(
    f"convolution_gradients(Tensor dy, Tensor x, Tensor w, bool[] wanted, bool[] channels_last, {GEOMETRY})"
    " -> (Tensor, Tensor, Tensor)",
    _make_all_gradients,
    _compute_all_gradients,
)


def _gradient_of_x(dy: Tensor, w: Tensor, x: Tensor, geometry: Sequence[object]) -> Tensor:
    return data_gradient(dy, w, x.shape, is_channels_last(x), *geometry)


def _gradient_of_w(dy: Tensor, x: Tensor, w: Tensor, geometry: Sequence[object]) -> Tensor:
    return weight_gradient(dy, x, w.shape, is_channels_last(w), *geometry)


def _keep_factors(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = inputs[-len(_NO_GRADIENTS) :]


def gradients(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    """Of x, w and the bias."""
    (x, w), wanted = ctx.saved_tensors, ctx.needs_input_grad[:3]
    if not torch.is_grad_enabled():
        formats = is_channels_last(x), is_channels_last(w)
        return only_wanted(all_gradients(dy, x, w, wanted, formats, *ctx.geometry), wanted)
    return (
        _gradient_of_x(dy, w, x, ctx.geometry) if wanted[0] else None,
        _gradient_of_w(dy, x, w, ctx.geometry) if wanted[1] else None,
        bias_gradient(dy) if wanted[2] else None,
    )


def _backward_of_data(ctx: Context, like_x: Tensor) -> tuple[Tensor | None, ...]:
    (dy, w), wanted = ctx.saved_tensors, ctx.needs_input_grad
    of_dy = convolution(like_x, w, None, is_channels_last(dy), *ctx.geometry) if wanted[0] else None
    of_w = _gradient_of_w(dy, like_x, w, ctx.geometry) if wanted[1] else None
    return of_dy, of_w, None, None, *_NO_GRADIENTS


def _backward_of_weight(ctx: Context, like_w: Tensor) -> tuple[Tensor | None, ...]:
    (dy, x), wanted = ctx.saved_tensors, ctx.needs_input_grad
    of_dy = convolution(x, like_w, None, is_channels_last(dy), *ctx.geometry) if wanted[0] else None
    of_x = _gradient_of_x(dy, like_w, x, ctx.geometry) if wanted[1] else None
    return of_dy, of_x, None, None, *_NO_GRADIENTS


def _keep_shape(ctx: Context, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.shape = inputs[0].shape


def _backward_of_bias(ctx: Context, like_bias: Tensor) -> Tensor:
    return like_bias.reshape(-1, *[1] * (len(ctx.shape) - 2)).expand(ctx.shape)


convolution.differentiate(lambda ctx, dy: (*gradients(ctx, dy), None, *_NO_GRADIENTS), _keep_factors)
data_gradient.differentiate(_backward_of_data, _keep_factors)
weight_gradient.differentiate(_backward_of_weight, _keep_factors)
bias_gradient.differentiate(_backward_of_bias, _keep_shape)
convolution.lower_on_autocast()
all_gradients.refuse_gradients("this operator is for the last order of gradients alone")
