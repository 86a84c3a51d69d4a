"""The operator of a linear layer. Its gradients are the same operator on transposed views."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._errors import InvalidError
from .._settings import Ending, layer_ending
from ._convolution import bias_gradient, compute_bias_gradient
from ._library import FRAMEWORK, Context, Operator, math_of, only_wanted


def make_y(x: Tensor, w: Tensor, *_: object) -> Tensor:
    if x.dim() < 1 or w.dim() != 2 or x.shape[-1] != w.shape[1]:
        raise InvalidError(
            f"linear: x has shape {tuple(x.shape)} and w {tuple(w.shape)}; "
            "they must be (..., in) and (out, in)"
        )
    return x.new_empty((*x.shape[:-1], w.shape[0]))


def compute_y(y: Tensor, x: Tensor, w: Tensor, ending: Ending) -> None:
    x, y = (x[None], y[None]) if x.dim() == 1 else (x, y)
    _core.gemm(FRAMEWORK, None, x, w.t(), y, ending, math_of(x, False), 0, None)


linear = Operator(
    "linear(Tensor x, Tensor w, Tensor? bias) -> Tensor",
    make_y,
    lambda y, x, w, bias: compute_y(y, x, w, layer_ending(bias)),
)


def _keep_factors(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _as_rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _make_all_gradients(dy: Tensor, x: Tensor, w: Tensor, wanted: Sequence[bool]) -> tuple[Tensor, ...]:
    shapes = x.shape, w.shape, w.shape[0]
    return tuple(dy.new_empty(shape if each else 0) for shape, each in zip(shapes, wanted, strict=True))


def _compute_all_gradients(
    results: Sequence[Tensor], dy: Tensor, x: Tensor, w: Tensor, wanted: Sequence[bool]
) -> None:
    if wanted[0]:
        compute_y(_as_rows(results[0]), dy, w.t(), layer_ending())
    if wanted[1]:
        compute_y(results[1], dy.t(), _as_rows(x).t(), layer_ending())
    if wanted[2]:
        compute_bias_gradient(results[2], dy[..., None])


# As for a convolution. dy is a matrix.
all_gradients = Operator(
    "linear_gradients(Tensor dy, Tensor x, Tensor w, bool[] wanted) -> (Tensor, Tensor, Tensor)",
    _make_all_gradients,
    _compute_all_gradients,
)


def _backward(ctx: Context, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x, w), wanted = ctx.saved_tensors, ctx.needs_input_grad
    rows = _as_rows(dy)
    if not torch.is_grad_enabled():
        return only_wanted(all_gradients(rows, x, w, wanted), wanted)
    return (
        linear(rows, w.t(), None).view(x.shape) if wanted[0] else None,
        linear(rows.t(), _as_rows(x).t(), None) if wanted[1] else None,
        bias_gradient(rows[..., None]) if wanted[2] else None,
    )


linear.differentiate(_backward, _keep_factors)
linear.lower_on_autocast()
all_gradients.refuse_gradients("this operator is for the last order of gradients alone")
