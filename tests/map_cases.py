"""Describes an elementwise map, runs it on a device and holds it against the reference."""

import ctypes
import dataclasses
import functools
import math

import numpy as np

import operations
from cases import Report
from support.python.header import Activation, MapArgs, MapDesc, MapOp, Tensor
from targets import BUILD
from tensors import BITS, FLOATS, FP8, HostTensor


@dataclasses.dataclass(frozen=True)
class Laid:
    """A tensor. `order` has its axes from the slowest in memory to the fastest; `gap` elements follow each
    row. Without a shape it has y's."""

    dtype: str
    shape: tuple | None = None
    order: tuple | None = None
    gap: int = 0
    step: int = 1
    aligned: bool = True


class Watched(HostTensor):
    def __init__(self, laid, shape):
        shape = shape if laid.shape is None else laid.shape
        order = laid.order or range(len(shape))
        strides, step = [0] * len(shape), laid.step
        for axis in reversed(order):
            strides[axis], step = step, step * (max(shape[axis], 1) + laid.gap * (axis == order[-1]))
            step += step % 2 * (laid.dtype == "s4")
        layout = "first" if laid.aligned else "unaligned"
        super().__init__(laid.dtype, shape, layout, order[-1] if shape else 0, strides)

    def values(self, data):
        self.result = data
        return super().values(data)

    def fill(self, random):
        """Any bits in the narrow integers, and otherwise values that tell the types' ranges apart."""
        values = random.normal(0, 4, self.shape)
        if self.dtype in FLOATS + FP8:
            self.assign(values)
        elif BITS[self.dtype] > 8:
            self.assign(values * 8)
        else:
            self.bytes = random.integers(0, 3 if self.dtype == "bool" else 256, self.size, np.uint8)
        return self

    def spare_nibbles(self, data):
        (axis,) = np.flatnonzero(np.subtract(self.owned_shape, self.shape))
        return self._elements(self._unpack(data), self.owned_shape).take(-1, axis)


def args_of(y, out_scale=None, **inputs):
    return MapArgs(inputs=tuple(inputs.values()), y=y, out_scale=out_scale)


@functools.cache
def reference():
    function = ctypes.CDLL(str(BUILD / "libwarpknit_reference.so")).ref_map_check
    desc, args, report = map(ctypes.POINTER, [MapDesc, MapArgs, Report])
    function.restype, function.argtypes = ctypes.c_bool, [desc, args, ctypes.c_int64, report]
    return function


class Map:
    """`settings` are fields of the descriptor. A type's name stands for a plain tensor of y's shape."""

    def __init__(self, shape, y, *inputs, op="copy", activation="identity", out_scale=None, **settings):
        self.shape, self.y = shape, y
        self.read = dict(zip("abcdef", inputs, strict=False)) | (
            {"out_scale": out_scale} if out_scale else {}
        )
        op = "expression" if "expression" in settings else op
        self.settings = settings | {"op": MapOp[op.upper()], "activation": Activation[activation.upper()]}

    def __repr__(self):
        return f"Map({self.shape}, {self.y}, {self.read}, {self.settings})"

    def tensor(self, laid):
        return Watched(Laid(laid) if isinstance(laid, str) else laid, self.shape)

    def descriptor(self):
        inputs = [
            ctypes.pointer(self.tensor(one).descriptor) for name, one in self.read.items() if len(name) == 1
        ]
        scale = self.read.get("out_scale")
        return operations.describe(
            MapDesc,
            inputs=(ctypes.POINTER(Tensor) * 6)(*inputs),
            y=self.tensor(self.y),
            out_scale=scale and self.tensor(scale),
            **self.settings,
        )

    def inputs(self, **values):
        """Random, but for those that are given."""
        random = np.random.default_rng(0)
        made = {name: self.tensor(one).fill(random) for name, one in self.read.items()}
        for name, given in values.items():
            made[name].assign(given)
        return made

    def report(self, inputs, result, budget=2**40):
        addresses = {name: one.bytes.ctypes.data for name, one in inputs.items()}
        report = Report()
        assert reference()(self.descriptor(), args_of(result.ctypes.data, **addresses), budget, report)
        return report

    def run(self, device, inputs=None, in_place=None, **options):
        """Gives y's values, and leaves its bytes in `result`."""
        inputs = inputs or self.inputs()
        y = inputs[in_place] if in_place else self.tensor(self.y)
        values = operations.run(device, self.descriptor(), inputs, {"y": y}, args_of, **options)["y"]
        self.result = y.result
        if y.owned_shape != list(y.shape):
            assert not y.spare_nibbles(self.result).any()
        return values

    def check(self, device, inputs=None, budget=2**40, **options):
        inputs = inputs or self.inputs()
        values = self.run(device, inputs, **options)
        report = self.report(inputs, self.result, budget)
        assert not report.wrong, (
            f"{report.wrong} of {report.checked} elements are wrong; y{report.index[: len(self.shape)]} is "
            f"{report.got}, not {report.expected}, in {self} with {options}"
        )
        assert report.checked >= min(math.prod(self.shape), 1000)
        return values

    def choices(self, device, **options):
        with device.plan(self.descriptor(), **options) as plan:
            return list(plan.choices())
