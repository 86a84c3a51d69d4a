"""What is measured: the layers, the types and batches, and the targets for each."""

import csv
import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

from support.python.binding import Dtype

BITS = {Dtype.F16: 16, Dtype.BF16: 16, Dtype.S8: 8, Dtype.S4: 4}

Shape = tuple[int, int, int, int]


@dataclass(frozen=True)
class Layer:
    """A dense 2D convolution. Its shapes are in memory order: NHWC, KRSC and NPQK."""

    name: str
    x: Shape
    w: Shape
    stride: tuple[int, int]
    pad: tuple[int, int]
    dilation: tuple[int, int]

    @property
    def y(self) -> Shape:
        p, q = (
            (self.x[i + 1] + 2 * self.pad[i] - self.dilation[i] * (self.w[i + 1] - 1) - 1) // self.stride[i]
            + 1
            for i in range(2)
        )
        return self.x[0], p, q, self.w[0]

    @property
    def terms(self) -> int:
        return math.prod(self.w[1:])

    def at_batch(self, batch: int) -> "Layer":
        return dataclasses.replace(self, x=(batch, *self.x[1:]))

    def bytes_moved(self, dtype: Dtype) -> int:
        return sum(byte_count(shape, dtype) for shape in (self.x, self.w, self.y))

    def floor_us(self, dtype: Dtype, gpu: str) -> float:
        """The least time at Hopper's measured ceilings. Integers multiply at twice the 16-bit rate."""
        operations_per_us = 798e6 * (1 if BITS[dtype] == 16 else 2)
        bytes_per_us = 4.3e6 if "H200" in gpu else 3.0e6
        return max(
            2 * math.prod(self.y) * self.terms / operations_per_us, self.bytes_moved(dtype) / bytes_per_us
        )

    def __str__(self) -> str:
        return f"{self.x[1]}x{self.x[2]} {self.x[3]}>{self.w[0]} {self.w[1]}x{self.w[2]}"


def byte_count(shape: Shape, dtype: Dtype) -> int:
    return math.prod(shape) * BITS[dtype] // 8


def logical(shape: Shape) -> Shape:
    """From NHWC to the (N, C, H, W) in which libraries take a shape."""
    return shape[0], shape[3], shape[1], shape[2]


def read_layers(table: Path = Path(__file__).parent / "shapes" / "cutlass09.csv") -> list[Layer]:
    def layer(row: dict[str, str]) -> Layer:
        n, h, w, c, k, r, s = (int(row[column]) for column in "nhwckrs")
        stride, pad, dilation = ((int(row[f"{a}_h"]), int(row[f"{a}_w"])) for a in ("stride", "pad", "dil"))
        return Layer(row["name"], (n, h, w, c), (k, r, s, c), stride, pad, dilation)

    return [layer(row) for row in csv.DictReader(table.read_text().splitlines())]


@dataclass(frozen=True)
class Work:
    """Every layer at one type and batch. The targets are for cuDNN's time over ours."""

    dtype: Dtype
    batch: int
    bar: float | None = None
    goal: float | None = None
    worst_bar: float | None = None
    packed: bool = False  # the filter, ahead of time


WORK = {
    "f16": Work(Dtype.F16, 32, bar=1.2, goal=1.35, worst_bar=0.97),
    "bf16": Work(Dtype.BF16, 32, bar=1.2, goal=1.35, worst_bar=0.97),
    "f16-n1": Work(Dtype.F16, 1, bar=1.5, goal=2),
    "f16-n256": Work(Dtype.F16, 256, bar=1.05, goal=1.15),
    "s8": Work(Dtype.S8, 32, bar=1.4, goal=2),
    "s4": Work(Dtype.S4, 32, bar=1.3, goal=2, packed=True),
    "s4-unpacked": Work(Dtype.S4, 32),
}
