"""Tensors on the host, in any type and layout, and device memory between guard bands."""

import functools
import math

import numpy as np

from support.python.binding import Dtype, tensor

FLOATS = ("f32", "f16", "bf16")
FP8 = ("f8e4m3", "f8e5m2")
INTEGERS = ("s32", "s8", "u8", "s4")
BITS = {"f32": 32, "f16": 16, "bf16": 16, "s32": 32, "s8": 8, "s4": 4, "u8": 8, "f8e4m3": 8, "f8e5m2": 8}
SUM_OUTPUT_TYPES = tuple(BITS)
BITS |= {"s64": 64, "bool": 8}
# One cell holds one element: the bits of a bf16 or an fp8, or an s4 widened to a byte.
CELLS = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": np.uint16,
    "s32": np.int32,
    "s8": np.int8,
    "s4": np.int8,
    "u8": np.uint8,
    "f8e4m3": np.uint8,
    "f8e5m2": np.uint8,
    "s64": np.int64,
    "bool": np.uint8,
}


def range_of(dtype):
    """The values of an integer type."""
    lowest = 0 if dtype == "u8" else -(2 ** (BITS[dtype] - 1))
    return range(lowest, lowest + 2 ** BITS[dtype])


@functools.cache
def fp8_values(dtype):
    """The value of each byte."""
    fraction_bits, bias, specials = {"f8e4m3": (3, 7, [np.nan]), "f8e5m2": (2, 15, [np.inf, *[np.nan] * 3])}[
        dtype
    ]
    exponent, fraction = np.divmod(np.arange(128 - len(specials)), 2**fraction_bits)
    finite = ((exponent > 0) + fraction / 2**fraction_bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([finite, specials, -finite, np.negative(specials)])


def to_cells(dtype, values):
    """The values must be ones that the type holds, except that floating-point types drop excess digits."""
    if dtype == "bf16":
        return (np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    if dtype in FP8:
        magnitudes = (
            np.searchsorted(fp8_values(dtype)[:128], np.abs(values), side="right") - 1
        )  # NaN sorts last
        return (magnitudes + 128 * np.signbit(values)).astype(np.uint8)
    return np.asarray(values).astype(CELLS[dtype])


def from_cells(dtype, cells):
    if dtype == "bf16":
        cells = (cells.astype(np.uint32) << 16).view(np.float32)
    return fp8_values(dtype)[cells] if dtype in FP8 else cells.astype(np.float64)


def strides_of(dtype, shape, layout, channel_axis=1):
    """`layout` is one of:

    last, first   without gaps, with the channels last or first in memory
    slice         some of the channels of a wider channels-last tensor
    window        a part of each image of a larger one
    unaligned     a slice whose pixels start at any address that an element may have
    broadcast     one image for the whole batch
    inner         axis 0 lies just outside the channels, as the heads of attention do
    """
    rank = len(shape)
    order = list(range(rank))
    if layout != "first" and rank > 1:
        order.append(order.pop(channel_axis))
    if layout == "inner":
        order.insert(-1, order.pop(0))
    strides, step = [0] * rank, 1
    for axis in reversed(order):
        length = max(shape[axis], 1)
        if axis == order[-1]:
            length += {"slice": 64, "unaligned": 1}.get(layout, 0)
            length += length % 2 if dtype == "s4" else 0
        elif layout == "window":
            length += 3
        strides[axis], step = step, step * length
    if layout == "broadcast":
        strides[0] = 0
    return strides


class HostTensor:
    """Starts as poison: NaN, or sevens in integers. The gaps in its layout stay that way."""

    def __init__(self, dtype, shape, layout="last", channel_axis=1, strides=None):
        self.dtype, self.shape = dtype, tuple(shape)
        self.strides = strides_of(dtype, shape, layout, channel_axis) if strides is None else list(strides)
        self.alignment = max(BITS[dtype] // 8, 1) if layout == "unaligned" else 16
        self.descriptor = tensor(Dtype[dtype.upper()], shape, self.strides, self.alignment)
        self.poison_byte = 0xFF if dtype in FLOATS + FP8 else 0x77

        # The nibble after an odd number of s4 channels belongs to the tensor.
        self.owned_shape = list(shape)
        if dtype == "s4":
            self.owned_shape[channel_axis] += shape[channel_axis] % 2
        last = sum((length - 1) * step for length, step in zip(self.owned_shape, self.strides, strict=True))
        self.extent = last + 1 if all(shape) else 0
        self.has_gaps = self.extent > math.prod(self.owned_shape)
        self.size = self.extent * BITS[dtype] // 8

    @functools.cached_property
    def bytes(self):
        return np.full(self.size, self.poison_byte, np.uint8)

    def _unpack(self, data):
        if self.dtype != "s4":
            return data.view(CELLS[self.dtype])
        return np.stack([data << 4, data], axis=-1).view(np.int8).ravel() >> 4

    def _pack(self, cells):
        data = cells.view(np.uint8)
        return data[0::2] & 15 | data[1::2] << 4 if self.dtype == "s4" else data

    def _elements(self, cells, shape):
        return np.lib.stride_tricks.as_strided(cells, shape, [step * cells.itemsize for step in self.strides])

    def assign(self, values):
        cells = self._unpack(self.bytes)
        self._elements(cells, self.shape)[...] = to_cells(self.dtype, values)
        self.bytes = self._pack(cells)

    def randomise(self, random, deviation=None, mean=0):
        """Normal values, or with no deviation given, integers from all of the type's range. Those of fp8 are
        whole, so that their sums are exact: the bound on other fp8 sums is too wide to show a lost term."""
        # A large tensor repeats after twice a prime number of elements, which no tile divides.
        count = min(math.prod(self.owned_shape), 2 * 100_003)
        if deviation is None:
            values = random.integers(range_of(self.dtype).start, range_of(self.dtype).stop, count)
        else:
            values = random.normal(mean, deviation, count)
        if self.dtype in FP8:
            values = np.rint(values)
        if self.has_gaps:
            self.assign(np.resize(values, self.shape))
        else:
            self.bytes = np.resize(self._pack(to_cells(self.dtype, values)), self.size)

    def values(self, data):
        """The elements of `data`, which is laid out as this tensor is."""
        return from_cells(self.dtype, self._elements(self._unpack(data), self.shape))

    def gaps_are_intact(self, data):
        if not self.has_gaps:
            return True
        ours, theirs = self._unpack(self.bytes), self._unpack(data.copy())
        self._elements(theirs, self.owned_shape)[...] = self._elements(ours, self.owned_shape)
        return np.array_equal(self._pack(theirs), self.bytes)


class Buffer:
    """Bytes on a device. Between guard bands, their address has the given alignment and no more. Without the
    bands the allocation is exact, so that the simulator and the sanitizers see even a stray read."""

    def __init__(self, device, name, data, *, poison=0xFF, alignment=16, guarded=True):
        self.device, self.name = device, name
        self.guard = np.full(4096 + alignment if guarded else 0, poison, np.uint8)
        whole = np.concatenate([self.guard, data, self.guard])
        self.whole_size = whole.size
        self.allocation = device.allocate(whole.size)
        self.address = self.allocation + self.guard.size
        device.upload(self.allocation, whole.ctypes.data, whole.size)

    def read(self):
        whole = np.empty(self.whole_size, np.uint8)
        self.device.download(whole.ctypes.data, self.allocation, whole.size)
        before, data, after = np.split(whole, [self.guard.size, whole.size - self.guard.size])
        assert np.array_equal(before, self.guard), f"memory before {self.name} was written"
        assert np.array_equal(after, self.guard), f"memory after {self.name} was written"
        return data

    def close(self):
        self.device.free(self.allocation)
