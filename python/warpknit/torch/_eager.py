"""A convolution from PyTorch's arguments, with as little work on the host as can be."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._settings import layer_ending
from ._convolution import convolution, gradients
from ._geometry import (
    Geometry,
    Size,
    are_channels_last,
    check_ranks,
    core_geometry,
    image_strides,
    output_shape,
    read_geometry,
)
from ._library import FRAMEWORK, Context, check_type, is_recorded, is_unwatched, lowered, math_of

_PLAIN_ENDING = layer_ending()


def _read(
    axes: int,
    dtype: torch.dtype,
    x: Sequence[int],
    x_strides: Sequence[int],
    w: Sequence[int],
    w_strides: Sequence[int] | None,
    *settings: Any,
) -> tuple[bool, Geometry]:
    """Also whether the result is channels-last: as x is, or given w's strides, as in PyTorch's layers."""
    check_type("convolution", dtype)
    check_ranks(axes, x, w)
    channels_last = are_channels_last(x, x_strides)
    if w_strides is not None:
        channels_last = axes > 1 and (channels_last or are_channels_last(w, w_strides))
    return channels_last, read_geometry(w, *settings)


class _Problem(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    axes: _core.Geometry
    geometry: Geometry


@functools.lru_cache(maxsize=1024)
def _problem_of(*given: Any) -> _Problem:
    """It takes _read's arguments."""
    channels_last, geometry = _read(*given)
    shape = output_shape(given[2], given[4], *geometry)
    strides = image_strides(shape, channels_last)
    return _Problem(tuple(shape), tuple(strides), core_geometry(geometry), geometry)


def _run(x: Tensor, w: Tensor, bias: Tensor | None, problem: _Problem) -> Tensor:
    """Does what compute_y does, without the time of two more calls."""
    y = x.new_empty_strided(problem.shape, problem.strides)
    ending = _PLAIN_ENDING if bias is None else layer_ending(bias)
    _core.conv(FRAMEWORK, None, x, w, y, problem.axes, ending, math_of(x, True), None, 0, None)
    return y


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, x: Tensor, w: Tensor, bias: Tensor | None, problem: _Problem) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.geometry = problem.geometry
        return _run(x, w, bias, problem)

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
        return *gradients(ctx, dy), None


# Function.apply takes longer to look after torch.func than a launch does, and there is none of that here.
_run_and_record = super(torch.autograd.Function, Convolution).apply


def convolve(
    axes: int, x: Tensor, w: Tensor, bias: Tensor | None, *settings: Size | str, as_layer: bool = False
) -> Tensor:
    """The settings are the stride, padding, dilation and groups and, if it is transposed, output padding."""
    shape = x.shape
    if len(shape) == axes + 1:
        return convolve(axes, x.unsqueeze(0), w, bias, *settings, as_layer=as_layer).squeeze(0)
    w_strides = w.stride() if as_layer else None
    given: tuple[Any, ...] = axes, x.dtype, shape, x.stride(), w.shape, w_strides, *settings
    if not is_unwatched(x, w, bias):
        channels_last, geometry = _read(*given)
        return convolution(x, w, bias, channels_last, *geometry)

    try:
        problem = _problem_of(*given)
    except TypeError:  # a list is no key
        problem = _problem_of(*[tuple(one) if isinstance(one, list) else one for one in given])
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(device := x.device.type):
        x, w, bias = lowered(torch.get_autocast_dtype(device), (x, w, bias))
    return (_run_and_record if is_recorded(x, w, bias) else _run)(x, w, bias, problem)


def try_fused(
    x: Tensor,
    w: Tensor,
    packed: Tensor | None,
    bias: Tensor | None,
    addend: Tensor | None,
    activation: str | None,
    settings: tuple[Any, ...],
) -> Tensor | None:
    """A fused layer's result in the usual case, or else None. The settings are as for convolve."""
    shape, w_shape = x.shape, w.shape
    if len(shape) != len(w_shape) or not is_unwatched(x, w, addend):
        return None
    if is_recorded(x, w, addend) or torch._C._is_any_autocast_enabled():
        return None
    problem = _problem_of(len(shape) - 2, x.dtype, shape, x.stride(), w_shape, w.stride(), *settings)
    if addend is not None and (addend.shape, addend.dtype) != (problem.shape, x.dtype):
        return None
    y = x.new_empty_strided(problem.shape, problem.strides)
    ending = layer_ending(bias, addend, None, activation)
    _core.conv(FRAMEWORK, None, x, w, y, problem.axes, ending, math_of(x, True), packed, 0, None)
    return y
