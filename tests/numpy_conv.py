"""Convolution in numpy alone: a second opinion, reached by slicing whole tensors instead of by indexing."""

import numpy as np

from tensors import FP8, range_of


def windows(x, taps, *, stride=1, dilation=1, pad=0, pad_after=None):
    """A view of the zero-padded x with the axes (N, C, outputs..., taps...)."""
    axes = tuple(range(2, x.ndim))
    geometry = (taps, stride, dilation, pad, pad if pad_after is None else pad_after)
    taps, stride, dilation, before, after = (np.broadcast_to(value, len(axes)) for value in geometry)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    dense = np.lib.stride_tricks.sliding_window_view(padded, (taps - 1) * dilation + 1, axes)
    return dense[(..., *(slice(None, None, step) for step in [*stride, *dilation]))]


def convolve(x, w, *, groups=1, mirrored=False, **geometry):
    """The sums of products, in the arrays' own type. Shapes are in logical order."""
    spatial = list(range(2, x.ndim))
    taps = [axis + len(spatial) for axis in spatial]
    inputs = np.split(windows(x, w.shape[2:], **geometry), groups, axis=1)
    filters = np.split(np.flip(w, spatial) if mirrored else w, groups)
    parts = [np.tensordot(a, b, ([1, *taps], [1, *spatial])) for a, b in zip(inputs, filters, strict=True)]
    return np.moveaxis(np.concatenate(parts, axis=-1), -1, 1)


def spread(narrow, w, shape, *, groups=1, mirrored=False, **geometry):
    """convolve's adjoint: each value of `narrow` adds a multiple of its filter to a tensor of this shape."""
    places = windows(np.arange(1, 1 + np.prod(shape)).reshape(shape), w.shape[2:], **geometry)
    places = places[(..., *map(slice, narrow.shape[2:]), *[slice(None)] * (w.ndim - 2))]
    w = np.flip(w, range(2, w.ndim)) if mirrored else w
    pairs = zip(np.split(narrow, groups, axis=1), np.split(w, groups), strict=True)
    products = [np.moveaxis(np.tensordot(a, b, (1, 0)), narrow.ndim - 1, 1) for a, b in pairs]
    sums = np.bincount(places.ravel(), np.concatenate(products, axis=1).ravel(), 1 + np.prod(shape))
    return sums[1:].reshape(shape)  # place 0 is the padding


def correlate_batches(wide, narrow, taps, *, groups=1, mirrored=False, **geometry):
    """The gradient of <convolve(wide, w), narrow> with respect to w."""
    over = [0, *range(2, wide.ndim)]
    seen = windows(wide, taps, **geometry)[(..., *map(slice, narrow.shape[2:]), *[slice(None)] * len(taps))]
    pairs = zip(np.split(narrow, groups, axis=1), np.split(seen, groups, axis=1), strict=True)
    gradient = np.concatenate([np.tensordot(a, b, (over, over)) for a, b in pairs])
    return np.flip(gradient, range(2, wide.ndim)) if mirrored else gradient


def nearest(dtype, values):
    """The nearest values of a type, such as "bf16", as doubles. Integers and fp8 saturate, and an integer
    has 0 for NaN."""
    values = np.asarray(values, np.float64)
    if dtype in FP8:
        digits, least_exponent, largest = {"f8e4m3": (4, -5, 448), "f8e5m2": (3, -13, 57344)}[dtype]
        values = values.clip(-largest, largest)
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1], least_exponent) - digits)
        return np.rint(values / step) * step
    if dtype == "bf16":
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1], -125) - 8)
        dtype, values = "f32", np.rint(values / step) * step
    if dtype[0] == "f":
        return values.astype(f"float{dtype[1:]}").astype(np.float64)
    return np.rint(np.nan_to_num(values)).clip(range_of(dtype)[0], range_of(dtype)[-1])
