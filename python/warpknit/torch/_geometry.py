"""The geometry of a convolution from PyTorch's arguments, and the shape and strides of its result."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _core
from .._errors import InvalidError

Size: TypeAlias = int | Sequence[int]

GEOMETRY = (
    "int[] stride, int[] pad_before, int[] pad_after, int[] dilation, bool transposed, int[] output_padding, "
    "int groups"
)
"""An operator's last arguments. Each list has a value for each spatial axis."""

Geometry: TypeAlias = tuple[list[int], list[int], list[int], list[int], bool, list[int], int]


def each_axis(name: str, given: Size, axes: int) -> list[int]:
    if not isinstance(given, tuple | list):
        return [given] * axes  # type: ignore[list-item]
    if len(given) not in (1, axes):
        raise InvalidError(f"{name} has {len(given)} values, but there are {axes} spatial axes")
    return list(given) if len(given) == axes else [given[0]] * axes


def read_geometry(
    w: Sequence[int],
    stride: Size,
    padding: Size | str,
    dilation: Size,
    groups: int,
    output_padding: Size | None = None,
) -> Geometry:
    """`w` is the filter's shape. With an output padding it is transposed."""
    axes = len(w) - 2
    steps, spacings = each_axis("stride", stride, axes), each_axis("dilation", dilation, axes)
    if not isinstance(padding, str):
        before = after = each_axis("padding", padding, axes)
    elif padding == "valid" and output_padding is None:
        before = after = [0] * axes
    elif padding == "same" and output_padding is None and max(steps) == 1:
        totals = [spacings[axis] * (w[axis + 2] - 1) for axis in range(axes)]
        before, after = [total // 2 for total in totals], [total - total // 2 for total in totals]
    else:
        raise InvalidError(
            f"padding is {padding!r}; it must be numbers or, unless transposed, 'valid' or at stride 1 'same'"
        )
    extra = [0] * axes if output_padding is None else each_axis("output_padding", output_padding, axes)
    return steps, before, after, spacings, output_padding is not None, extra, groups


def core_geometry(geometry: Sequence[Any]) -> _core.Geometry:
    stride, pad_before, pad_after, dilation, transposed, output_padding, groups = geometry
    return _core.Geometry(stride, pad_before, pad_after, dilation, transposed, output_padding, groups, False)


def check_ranks(axes: int, x: Sequence[int], w: Sequence[int]) -> None:
    if len(w) != axes + 2 or len(x) not in (axes + 1, axes + 2):
        raise InvalidError(
            f"conv{axes}d: the input has shape {tuple(x)} and the weight {tuple(w)}; "
            f"the weight must have {axes + 2} axes, and the input as many or, unbatched, {axes + 1}"
        )


def output_shape(x: Sequence[int], w: Sequence[int], *geometry: Any) -> list[int]:
    """As wk_conv_output_shape, but that sizes may be symbolic."""
    stride, pad_before, pad_after, dilation, transposed, output_padding, groups = geometry
    if len(x) != len(w) or len(x) != len(stride) + 2 or min(stride) < 1:
        raise InvalidError(
            f"conv: x has shape {tuple(x)}, w {tuple(w)} and the stride {stride}; they do not fit"
        )
    shape = [x[0], w[1] * groups if transposed else w[0]]
    for axis, step in enumerate(stride):
        reach = (w[axis + 2] - 1) * dilation[axis] + 1 - pad_before[axis] - pad_after[axis]
        length = x[axis + 2]
        shape.append(
            (length - 1) * step + reach + output_padding[axis] if transposed else (length - reach) // step + 1
        )
        if shape[-1] < 1:
            axes = core_geometry(geometry)
            _core.conv_output_shape([*map(int, x)], [*map(int, w)], axes)  # says why
    return shape


def are_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """As PyTorch judges it. Where both formats hold, as with one channel, the strides decide."""
    if len(shape) < 3 or strides[1] == 0:
        return False
    span = strides[1] * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < span:
            return False
        span = strides[axis] * shape[axis]
    return bool(strides[1] < span <= strides[0])


def is_channels_last(x: Tensor) -> bool:
    return are_channels_last(x.shape, x.stride())


def layer_gives_channels_last(x: Tensor, w: Tensor) -> bool:
    """PyTorch's rule, on which a model's view() may depend."""
    return x.dim() > 3 and (is_channels_last(x) or is_channels_last(w))


def image_strides(shape: Sequence[int], channels_last: bool) -> list[int]:
    spatial = range(len(shape) - 1, 1, -1)
    strides, span = [0] * len(shape), 1
    for axis in (1, *spatial, 0) if channels_last else (*spatial, 1, 0):
        strides[axis] = span
        span = span * (shape[axis] or 1)
    return strides


def empty_image(
    like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    return like.new_empty_strided(shape, image_strides(shape, channels_last), dtype=dtype)
