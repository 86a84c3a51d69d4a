"""A convolution as plain values, its operands, and the reference's verdict on a result.

Other operations derive from Case, and keep its names: x and w are the two factors, and y is the result."""

import ctypes
import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from support.python.binding import Activation, ConvArgs, Math, Mode, conv_desc
from support.python.header import MAX_RANK, OPERATIONS
from targets import BUILD, ROOT
from tensors import FLOATS, FP8, INTEGERS, HostTensor, range_of

INPUT_TYPES = ("f32", "f16", "bf16", "s8", "s4", "u8", *FP8)
TENSOR_CORE_TYPES = ("f16", "bf16", "s8", "s4")
ACTIVATIONS = tuple(activation.name.lower() for activation in Activation)
PARAMETERS = {"clamp": (-0.75, 2.5), "leaky_relu": (0.125,)}
CHANNELS_FIRST = {"x_layout": "first", "w_layout": "first", "y_layout": "first"}
DEVIATIONS = dict.fromkeys(FLOATS, 1) | dict.fromkeys(FP8, 2)  # of x and w; integers fill their range
ZERO_POINT_DEVIATION = 10  # about the middle of the type's range


@dataclass(frozen=True, repr=False)
class Case:
    """Geometry is one number for all axes or one for each. tensors.strides_of names the layouts."""

    dtype: str = "f16"
    n: int = 2
    c: int = 64
    k: int = 64
    image: tuple = (7, 9)
    filter: int | tuple = 3
    stride: int | tuple = 1
    dilation: int | tuple = 1
    pad: int | tuple = 0
    pad_after: int | tuple | None = None  # as pad
    groups: int = 1
    mirrored: bool = False
    out: str | None = None  # as dtype
    alpha: float | None = None  # one that keeps most outputs in range
    beta: float = 0.0
    bias: str | None = None  # its type
    packed: bool = False
    x_layout: str = "last"
    w_layout: str = "last"
    y_layout: str = "last"
    bias_layout: str = "last"  # and that of the scales and zero points
    addend_layout: str | None = None  # the addend is y itself
    w_dtype: str | None = None  # as dtype
    math: str = "default"
    x_zero_point: int = 0
    w_zero_points: str | None = None  # like the next two: "each" channel has its own, or there is "one"
    scales: str | None = None
    out_scales: str | None = None
    out_zero_point: int | None = None  # one that centres u8, or else 0
    activation: str = "identity"
    parameter: tuple | None = None  # as PARAMETERS
    expression: str | None = None  # the library gets it in place of the activation, which it must equal
    transposed: bool = False
    output_padding: int | tuple = 0

    checker = "ref_conv_check"

    def __repr__(self):
        """Short, and enough to make the case again."""
        pairs = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        changes = (f"{field.name}={value!r}" for field, value in pairs if value != field.default)
        return f"{type(self).__name__}({', '.join(changes)})"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def axes(self, name):
        value = self.pad if name == "pad_after" and self.pad_after is None else getattr(self, name)
        return value if isinstance(value, tuple) else (value,) * len(self.image)

    def _margins(self):
        """For each axis, the input length that gives one output, and the stride."""
        geometry = map(self.axes, ["filter", "dilation", "pad", "pad_after", "stride"])
        for taps, dilation, before, after, stride in zip(*geometry, strict=True):
            yield (taps - 1) * dilation + 1 - before - after, stride

    def with_output(self, *lengths):
        """The same, on an image that gives these output lengths."""
        axes = zip(lengths, self._margins(), strict=True)
        return self.but(image=tuple(least + (length - 1) * stride for length, (least, stride) in axes))

    @property
    def y_shape(self):
        axes = zip(self.image, self._margins(), strict=True)
        if self.transposed:
            lengths = np.add(
                [least + (length - 1) * stride for length, (least, stride) in axes],
                self.axes("output_padding"),
            )
            return (self.n, self.k, *map(int, lengths))
        return (self.n, self.k, *((length - least) // stride + 1 for length, (least, stride) in axes))

    @property
    def w_shape(self):
        outer, inner = (self.c, self.k) if self.transposed else (self.k, self.c)
        return (outer, inner // self.groups, *self.axes("filter"))

    @property
    def y_dtype(self):
        return self.out or self.dtype

    @property
    def filter_dtype(self):
        return self.w_dtype or self.dtype

    @property
    def terms(self):
        return self.c // self.groups * math.prod(self.axes("filter"))

    @property
    def sum_deviation(self):
        """The root mean square of a sum."""
        x_mean, terms = middle_of(self.dtype) - self.x_zero_point, max(self.terms, 1)
        w_mean = 2 * ZERO_POINT_DEVIATION if self.w_zero_points else middle_of(self.filter_dtype)
        square = (variance_of(self.dtype) + x_mean**2) * (variance_of(self.filter_dtype) + w_mean**2)
        return math.sqrt(terms * square + terms * (terms - 1) * (x_mean * w_mean) ** 2)

    @property
    def scale(self):
        """alpha. At 1 nearly every s4 and s8 output would saturate, and a wrong kernel would pass."""
        if self.alpha is not None:
            return self.alpha
        if self.y_dtype == "s32":
            return 1.0 if self.dtype in INTEGERS else 1000.0
        return {"s4": 2.3, "s8": 37.0, "u8": 37.0}.get(self.y_dtype, 1.7) / self.sum_deviation

    def layouts(self):
        """The type, shape and layout of each operand."""
        found = {
            "x": (self.dtype, (self.n, self.c, *self.image), self.x_layout),
            "w": (self.filter_dtype, self.w_shape, self.w_layout),
            "y": (self.y_dtype, self.y_shape, self.y_layout),
        }
        if self.bias:
            found["bias"] = (self.bias, (self.k,), self.bias_layout)
        if self.addend_layout:
            found["addend"] = (self.y_dtype, self.y_shape, self.addend_layout)
        for name, dtype in [("scale", "f32"), ("out_scale", "f32"), ("w_zero_point", self.filter_dtype)]:
            if kind := getattr(self, f"{name}s"):
                found[name] = (dtype, ({"each": self.k, "one": 1}[kind],), self.bias_layout)
        return found

    def tensors(self):
        return {name: HostTensor(*layout) for name, layout in self.layouts().items()}

    def geometry(self):
        """Arguments of conv_desc."""
        return {
            **{name: self.axes(name) for name in ["stride", "dilation", "pad_after", "output_padding"]},
            "pad_before": self.axes("pad"),
            "groups": self.groups,
            "mode": Mode.CONVOLUTION if self.mirrored else Mode.CORRELATION,
            "transposed": self.transposed,
            "filter_is_packed": self.packed,
        }

    def arithmetic(self):
        """Arguments of conv_desc and of gemm_desc."""
        centre = round(128 * (1 - self.beta)) if self.y_dtype == "u8" else 0
        return {
            "alpha": self.scale,
            "beta": self.beta,
            "math": Math[self.math.upper()],
            "out_zero_point": centre if self.out_zero_point is None else self.out_zero_point,
            "activation": Activation.IDENTITY if self.expression else Activation[self.activation.upper()],
            "parameter": self.parameter or PARAMETERS.get(self.activation, ()),
            "expression": self.expression,
        }

    def descriptors(self):
        return {name: tensor.descriptor for name, tensor in self.tensors().items()}

    def descriptor(self):
        return conv_desc(
            **self.descriptors(), **self.geometry(), **self.arithmetic(), x_zero_point=self.x_zero_point
        )

    def args(self, **addresses):
        return ConvArgs(**addresses)

    def operands(self, **values):
        """Random tensors, or ones with the given values. What the run must not read stays poison."""
        tensors = self.tensors()
        y_deviation = abs(self.scale) * self.sum_deviation
        spreads = {
            "x": [DEVIATIONS.get(self.dtype)],
            "w": [DEVIATIONS.get(self.filter_dtype)],
            "bias": [self.sum_deviation / 3 if self.bias == "s32" else min(y_deviation / 3, 10_000)],
            "scale": [0.2, 0.8],
            "out_scale": [0.2, 0.8],
            "w_zero_point": [ZERO_POINT_DEVIATION, middle_of(self.filter_dtype)],
        }
        if self.beta:
            fills_range = self.y_dtype in ("s8", "u8", "s4")
            spreads["addend" if self.addend_layout else "y"] = [None if fills_range else y_deviation]
        for name, tensor in tensors.items():
            if name in values:
                tensor.assign(values[name])
            elif name in spreads:
                tensor.randomise(np.random.default_rng([*name.encode(), *tensor.shape]), *spreads[name])
        return tensors


def benchmark_layers(dtype):
    """The layers of bench/shapes/cutlass09.csv, by name."""
    rows = np.genfromtxt(
        ROOT / "bench/shapes/cutlass09.csv", None, delimiter=",", names=True, encoding="utf-8"
    )
    columns = {
        "image": ["h", "w"],
        "filter": ["r", "s"],
        "stride": ["stride_h", "stride_w"],
        "pad": ["pad_h", "pad_w"],
        "dilation": ["dil_h", "dil_w"],
    }
    return {
        str(row["name"]): Case(
            dtype,
            **{name: int(row[name]) for name in ["n", "c", "k", "groups"]},
            **{name: row[pair].item() for name, pair in columns.items()},
        )
        for row in rows
    }


def middle_of(dtype):
    return (range_of(dtype)[0] + range_of(dtype)[-1]) / 2 if dtype in INTEGERS else 0


def variance_of(dtype):
    return len(range_of(dtype)) ** 2 / 12 if dtype in INTEGERS else DEVIATIONS[dtype] ** 2


class Report(ctypes.Structure):
    """ref_report, of support/reference/reference.h."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ["elements", "checked", "wrong", "saturated"]),
        ("index", ctypes.c_int64 * MAX_RANK),
        *((name, ctypes.c_double) for name in ["got", "expected", "lowest", "highest"]),
    )


@functools.cache
def reference_checker(name="ref_conv_check"):
    function = getattr(ctypes.CDLL(str(BUILD / "libwarpknit_reference.so")), name)
    desc, args, report = map(
        ctypes.POINTER, [*OPERATIONS[name.removeprefix("ref_").removesuffix("_check")], Report]
    )
    function.restype, function.argtypes = ctypes.c_bool, [desc, args, ctypes.c_void_p, ctypes.c_int64, report]
    return function


def assert_right(case, operands, result, budget=2**30):
    """Holds the bytes of y against the reference: all, or a sample beyond `budget` multiplications."""
    args = case.args(**{name: tensor.bytes.ctypes.data for name, tensor in operands.items()})
    report = Report()
    assert reference_checker(case.checker)(
        case.but(expression=None).descriptor(), args, result.ctypes.data, budget, report
    )
    assert not report.wrong, (
        f"{report.wrong} of {report.checked} elements are wrong; y{report.index[: len(case.y_shape)]} is "
        f"{report.got}, not {report.expected} (from {report.lowest} to {report.highest} would pass)"
    )
    assert report.checked or not all(case.y_shape)
    assert operands["y"].gaps_are_intact(result), "a gap in y was written"
    if case.alpha is None:
        assert report.saturated <= report.checked / 4 + 8, (
            "too many outputs saturate to tell right from wrong"
        )
