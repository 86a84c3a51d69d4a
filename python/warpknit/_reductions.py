"""Reductions, the histogram and pooling."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from . import _core
from ._arrays import Array, Dtype, empty, framework_of, order_of
from ._errors import InvalidError
from ._settings import Options, Padding, PerAxis, number_of, per_axis, read_options, read_padding

Axes: TypeAlias = int | Sequence[int] | None
"""None is all of them."""

_OPS = {"sum": 0, "sum-of-magnitudes": 1, "min": 2, "max": 3, "argmax": 4, "mean": 5}


def _reduced(x: Array, axes: Axes, keepdims: bool) -> tuple[list[int], list[int]]:
    """The axes as a list, and the result's shape. A bad axis is left for the library to name."""
    rank = len(x.shape)
    listed = list(range(rank) if axes is None else axes if isinstance(axes, Sequence) else [axes])
    gone = [axis in listed or axis - rank in listed for axis in range(rank)]
    return listed, [1 if gone[axis] else x.shape[axis] for axis in range(rank) if keepdims or not gone[axis]]


def reduce(
    x: Array,
    op: Literal["sum", "sum-of-magnitudes", "min", "max", "argmax", "mean"] = "sum",
    axes: Axes = None,
    *,
    keepdims: bool = False,
    last_of_ties: bool = False,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """An argmax counts through the reduced axes, the last the fastest."""
    framework, (listed, shape) = framework_of(x), _reduced(x, axes, keepdims)
    if out is None:
        out = empty(x, shape, "s64" if op == "argmax" and dtype is None else dtype)
    _core.reduce(
        framework, read_options(options), number_of("op", op, _OPS), x, out, None, listed, 0, last_of_ties
    )
    return out


def mean_and_variance(
    x: Array,
    axes: Axes = None,
    *,
    correction: int = 0,
    keepdims: bool = False,
    dtype: Dtype = None,
    options: Options | None = None,
) -> tuple[Array, Array]:
    """In one stable pass. The variance of n elements is divided by n - correction."""
    framework, (listed, shape) = framework_of(x), _reduced(x, axes, keepdims)
    mean, variance = empty(x, shape, dtype), empty(x, shape, dtype)
    _core.reduce(framework, read_options(options), _OPS["mean"], x, mean, variance, listed, correction, False)
    return mean, variance


def histogram(x: Array, bins: int, lowest: float, highest: float, *, options: Options | None = None) -> Array:
    """Counts in bins of equal width, the last of which includes `highest`."""
    if bins < 1:
        raise InvalidError(f"histogram: bins is {bins}; it must be at least 1")
    counts = empty(x, [bins], "s64")
    _core.histogram(framework_of(x), read_options(options), x, counts, lowest, highest)
    return counts


def pool(
    x: Array,
    kind: Literal["max", "average"],
    window: PerAxis | None = None,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    return_indices: bool = False,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """x is (N, C, spatial...). With no window it is the whole image. The stride is by default the window, as
    in PyTorch, whereas in C it is 1.

    With `return_indices` the result is a pair: the maxima, and where in its image each lies."""
    framework, axes = framework_of(x), max(len(x.shape) - 2, 1)
    lengths = [] if window is None else per_axis("window", window, axes)
    geometry = _core.Window(
        number_of("kind", kind, {"max": 0, "average": 1}),
        lengths,
        lengths if stride is None else per_axis("stride", stride, axes),
        *read_padding(padding, axes),
        per_axis("dilation", dilation, axes),
        ceil_mode,
        count_padding,
    )
    if out is None:
        out = empty(x, _core.pool_output_shape(x.shape, geometry), dtype, order_of(x))
    indices = empty(x, out.shape, "s64", order_of(out)) if return_indices else None
    _core.pool(framework, read_options(options), x, out, indices, geometry)
    return (out, indices) if return_indices else out
