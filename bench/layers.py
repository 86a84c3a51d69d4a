"""The sizes of a convolution, and the least time that it can take."""

import csv
import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

from support.python.binding import Dtype, Math

TABLES = Path(__file__).parent / "shapes"
BITS = {Dtype.F32: 32, Dtype.F16: 16, Dtype.BF16: 16, Dtype.F8E4M3: 8, Dtype.S8: 8, Dtype.S4: 4}
# Hopper's measured ceilings, by the bits of an element. That for 32 is tf32's.
OPERATIONS_PER_US = {32: 399e6, 16: 798e6, 8: 1596e6, 4: 1596e6}
F32_OPERATIONS_PER_US = 51e6

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """In 2D or 3D; a 1D one is one row high. Whatever the layout, its shapes have the channels last."""

    name: str
    x: Shape
    w: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    channels_first: bool = False

    @property
    def y(self) -> Shape:
        axes = zip(self.x[1:-1], self.w[1:-1], self.stride, self.pad, self.dilation, strict=True)
        image = ((size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes)
        return self.x[0], *image, self.w[0]

    @property
    def groups(self) -> int:
        return self.x[-1] // self.w[-1]

    @property
    def terms(self) -> int:
        return math.prod(self.w[1:])

    def at_batch(self, batch: int) -> "Layer":
        return dataclasses.replace(self, x=(batch, *self.x[1:]))

    def laid_out(self, *, channels_first: bool) -> "Layer":
        return dataclasses.replace(self, channels_first=channels_first)

    def as_product(self) -> "Layer":
        """The 1x1 layer that multiplies matrices of the same sizes."""
        rows, k = math.prod(self.y[:-1]), self.w[0]
        return Layer(self.name, (rows, 1, 1, self.terms), (k, 1, 1, self.terms), (1, 1), (0, 0), (1, 1))

    def bytes_moved(self, dtype: Dtype) -> int:
        return sum(byte_count(shape, dtype) for shape in (self.x, self.w, self.y))

    def bytes_needed(self, dtype: Dtype) -> float:
        """A stride that is wider than the filter leaves some of x unread."""
        read = math.prod(min(1, taps / step) for taps, step in zip(self.w[1:-1], self.stride, strict=True))
        return self.bytes_moved(dtype) - (1 - read) * byte_count(self.x, dtype)

    def floor_us(self, dtype: Dtype, gpu: str, mode: Math = Math.DEFAULT) -> float:
        exact = dtype == Dtype.F32 and mode != Math.TF32
        rate = F32_OPERATIONS_PER_US if exact else OPERATIONS_PER_US[BITS[dtype]]
        return max(2 * math.prod(self.y) * self.terms / rate, self.bytes_needed(dtype) / bytes_per_us(gpu))

    def __str__(self) -> str:
        image, taps = ("x".join(map(str, shape[1:-1])) for shape in (self.x, self.w))
        return f"{image} {self.x[-1]}>{self.w[0]} {taps}" + (f" g{self.groups}" if self.groups > 1 else "")


def bytes_per_us(gpu: str) -> float:
    return 4.3e6 if "H200" in gpu else 3.0e6


def byte_count(shape: Shape, dtype: Dtype) -> int:
    return math.prod(shape) * BITS[dtype] // 8


def logical(shape: Shape) -> Shape:
    """From NHWC to the (N, C, H, W) in which libraries take a shape."""
    return shape[0], shape[-1], *shape[1:-1]


def read_layers(table: Path = TABLES / "cutlass09.csv") -> list[Layer]:
    def layer(row: dict[str, str]) -> Layer:
        def sizes(*columns: str) -> Shape:
            return tuple(int(row[column]) for column in columns)

        image, taps = ("hw", "rs") if sizes("d", "t") == (1, 1) else ("dhw", "trs")
        stride, pad, dilation = (sizes(*(f"{a}_{axis}" for axis in image)) for a in ("stride", "pad", "dil"))
        w = (*sizes("k", *taps), int(row["c"]) // int(row["groups"]))
        return Layer(row["name"], sizes("n", *image, "c"), w, stride, pad, dilation)

    return [layer(row) for row in csv.DictReader(table.read_text().splitlines())]
