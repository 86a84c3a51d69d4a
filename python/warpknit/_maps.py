"""Elementwise operations, conversion and permutation."""

from collections.abc import Sequence
from typing import Literal

from . import _core
from ._arrays import Array, Dtype, Int4, empty, framework_of, order_of
from ._errors import InvalidError
from ._settings import Options, number_of, read_activation, read_options

_OPS = {"copy": 0, "add": 1, "multiply": 2, "square": 3}
_EXPRESSION = 4


def map(  # noqa: A001
    *inputs: Array,
    op: Literal["copy", "add", "multiply", "square"] | None = None,
    expression: str | None = None,
    alpha: float = 1.0,
    activation: str | None = None,
    in_zero_point: int = 0,
    out_scale: Array = None,
    out_zero_point: int = 0,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """activation(alpha * op(a - in_zero_point, b, ...)) * out_scale + out_zero_point, with broadcasting.

    In place of an op there may be a C expression in a to f, such as "a * b + 1", on a GPU."""
    if not inputs or (op and expression):
        raise InvalidError("map: it takes at least one input, and an op or an expression but not both")
    framework = framework_of(inputs[0])
    if out is None:
        shape = _core.map_output_shape([one.shape for one in inputs])
        whole = [order_of(one) for one in inputs if list(one.shape) == shape]
        out = empty(inputs[0], shape, dtype, whole[0] if whole else None)
    number = _EXPRESSION if expression else number_of("op", op, _OPS)
    _core.map(
        framework,
        read_options(options),
        number,
        inputs,
        out,
        alpha,
        *read_activation(activation),
        in_zero_point,
        out_scale,
        out_zero_point,
        expression,
    )
    return out


def convert(
    x: Array,
    dtype: Dtype,
    *,
    scale: float | Array = 1.0,
    zero_point: int = 0,
    s4_axis: int = 1,
    options: Options | None = None,
) -> Array:
    """x * scale + zero_point, rounded to nearest even and saturated. An array of scales broadcasts to x.

    The type "s4" gives an Int4 that is packed along `s4_axis`."""
    alpha, scales = (1.0, scale) if getattr(scale, "ndim", 0) else (float(scale), None)
    out = empty(x, order=order_of(x), shape=x.shape, dtype=dtype, s4_axis=s4_axis)
    return map(x, alpha=alpha, out_scale=scales, out_zero_point=zero_point, out=out, options=options)


def permute(x: Array, axes: Sequence[int], *, out: Array = None, options: Options | None = None) -> Array:
    """A contiguous copy whose axis i is axis axes[i] of x."""
    rank = len(x.shape)
    positive = [axis + rank if axis < 0 else axis for axis in axes]
    if sorted(positive) != list(range(rank)):
        raise InvalidError(f"permute: axes are {tuple(axes)}; they must name each of {rank} axes once")
    if isinstance(x, Int4):
        view = Int4(framework_of(x).permute(x.data, positive), x.length, positive.index(x.axis % rank))
    else:
        view = framework_of(x).permute(x, positive)
    return map(view, out=empty(x, view.shape, s4_axis=-1) if out is None else out, options=options)
