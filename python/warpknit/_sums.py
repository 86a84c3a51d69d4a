"""Convolutions, their gradients and matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import _core
from ._arrays import Array, Dtype, check_result_type, empty, framework_of, order_of
from ._errors import InvalidError
from ._settings import (
    MATHS,
    Epilogue,
    Math,
    Options,
    Padding,
    PerAxis,
    number_of,
    or_default,
    per_axis,
    read_epilogue,
    read_options,
    read_padding,
)


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """Of a convolution and its gradients. A transposed one has a filter of shape (C, K / groups, ...), and a
    mirrored one is a true convolution."""

    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    transposed: bool = False
    output_padding: PerAxis = 0
    mirrored: bool = False

    def _read(self, x: Array) -> _core.Geometry:
        axes = len(x.shape) - 2
        if not 1 <= axes <= 3:
            raise InvalidError(
                f"conv: an array has shape {tuple(x.shape)}; it must be (N, C) and 1 to 3 more axes"
            )
        return _core.Geometry(
            per_axis("stride", self.stride, axes),
            *read_padding(self.padding, axes),
            per_axis("dilation", self.dilation, axes),
            self.transposed,
            per_axis("output_padding", self.output_padding, axes),
            self.groups,
            self.mirrored,
        )


_DENSE = Geometry()


@dataclass(frozen=True, eq=False, repr=False)
class PackedFilter:
    """Opaque: only pack_filter makes one, and only conv reads it. It serves on its device and with this
    release alone, so do not store it."""

    _filter: Array
    _groups: int
    _data: Array


def pack_filter(w: Array, groups: int = 1) -> PackedFilter:
    """A constant filter in the form that its device reads fastest, to be given to conv in its place."""
    return PackedFilter(w, groups, _core.pack_filter(framework_of(w), w, groups))


def conv(
    x: Array,
    w: Array | PackedFilter,
    geometry: Geometry | None = None,
    epilogue: Epilogue | None = None,
    *,
    math: Math = "default",
    x_zero_point: int = 0,
    w_zero_point: Array = None,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """x is (N, C, spatial...) and w is (K, C / groups, spatial...), with any strides. The result lies in
    memory in x's order, and has x's type by default. Integers and 8-bit floats need `dtype` or `out`."""
    framework, packed, geometry = framework_of(x), None, or_default("geometry", geometry, _DENSE)
    axes, ending = geometry._read(x), read_epilogue(epilogue, out)
    if isinstance(w, PackedFilter):
        if w._groups != geometry.groups:
            raise InvalidError(f"conv: the filter was packed for {w._groups} groups, not {geometry.groups}")
        w, packed = w._filter, w._data
    if out is None:
        check_result_type("conv", x, dtype)
        out = empty(x, _core.conv_output_shape(x.shape, w.shape, axes), dtype, order_of(x))
    how = number_of("math", math, MATHS)
    _core.conv(
        framework, read_options(options), x, w, out, axes, ending, how, packed, x_zero_point, w_zero_point
    )
    return out


def _gradient(
    kind: int,
    dy: Array,
    other: Array,
    shape: Sequence[int] | None,
    geometry: Geometry | None,
    math: Math,
    dtype: Dtype,
    out: Array,
    accumulate: bool,
    options: Options | None,
) -> Array:
    if out is None and (shape is None or accumulate):
        raise InvalidError("conv_gradient: out is needed to accumulate, or where no shape is given")
    if out is None and shape is not None:
        check_result_type("conv_gradient", dy, dtype)
        out = empty(dy, shape, dtype, order_of(dy) if len(shape) == len(dy.shape) else None)
    axes, how = or_default("geometry", geometry, _DENSE)._read(dy), number_of("math", math, MATHS)
    _core.conv_gradient(
        framework_of(dy), read_options(options), kind, dy, other, out, axes, how, 1, accumulate
    )
    return out


def conv_data_gradient(
    dy: Array,
    w: Array,
    x_shape: Sequence[int] | None = None,
    geometry: Geometry | None = None,
    *,
    math: Math = "default",
    dtype: Dtype = None,
    out: Array = None,
    accumulate: bool = False,
    options: Options | None = None,
) -> Array:
    """The gradient of conv's x. With `accumulate` it is added to `out`."""
    return _gradient(1, dy, w, x_shape, geometry, math, dtype, out, accumulate, options)


def conv_weight_gradient(
    dy: Array,
    x: Array,
    w_shape: Sequence[int] | None = None,
    geometry: Geometry | None = None,
    *,
    math: Math = "default",
    dtype: Dtype = None,
    out: Array = None,
    accumulate: bool = False,
    options: Options | None = None,
) -> Array:
    """The gradient of conv's w. With `accumulate` it is added to `out`."""
    return _gradient(2, dy, x, w_shape, geometry, math, dtype, out, accumulate, options)


def conv_bias_gradient(
    dy: Array,
    *,
    dtype: Dtype = None,
    out: Array = None,
    accumulate: bool = False,
    options: Options | None = None,
) -> Array:
    """The gradient of conv's bias. With `accumulate` it is added to `out`."""
    return _gradient(3, dy, None, dy.shape[1:2], None, "default", dtype, out, accumulate, options)


def gemm(
    a: Array,
    b: Array,
    epilogue: Epilogue | None = None,
    *,
    math: Math = "default",
    a_zero_point: int = 0,
    b_zero_point: Array = None,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """a @ b, where both have at least two axes. The epilogue's channels are the result's columns.

    The result has a's type by default. Integers and 8-bit floats need `dtype` or `out`."""
    framework, ending = framework_of(a), read_epilogue(epilogue, out)
    if out is None:
        check_result_type("gemm", a, dtype)
        out = empty(a, _core.gemm_output_shape(a.shape, b.shape), dtype, s4_axis=-1)
    how = number_of("math", math, MATHS)
    _core.gemm(framework, read_options(options), a, b, out, ending, how, a_zero_point, b_zero_point)
    return out
