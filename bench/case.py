"""A row of the benchmarks for operations that are not sums of products. case_report.py has the sections."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from support.python import header
from support.python.binding import Args, Desc, Dtype, Tensor, tensor

from . import operands
from .case_report import COPY, EAGER, Targets

# By the fields of the operation's arguments. An input whose name starts with "_" is for the peers alone.
Tensors = dict[str, torch.Tensor]
Compute = Callable[[Tensors], Tensors]  # from the inputs to outputs of its own

STREAMING: Targets = {COPY: (0.9, 0.98), EAGER: (0.97, 1.0)}  # maps, sums, softmax and norms
GATHERING: Targets = {COPY: (0.8, 0.95), EAGER: (0.97, 1.0)}  # transposes, histograms, pooling, gradients
BESIDE_EAGER: Targets = {EAGER: (0.97, 1.0)}

DTYPES = {kind: dtype for dtype, kind in operands.FLOATS.items()} | {
    torch.float8_e5m2: Dtype.F8E5M2,
    torch.int8: Dtype.S8,
    torch.uint8: Dtype.U8,
    torch.int32: Dtype.S32,
    torch.int64: Dtype.S64,
    torch.bool: Dtype.BOOL,
}


class PeerMissingError(Exception):
    """A peer cannot run on this machine, which leaves the others to."""


@dataclass(frozen=True)
class Case:
    name: str
    shape: str  # for people
    inputs: Callable[[], Tensors]  # makes one random copy
    describe: Callable[[Tensors], Desc]  # from the inputs and the outputs
    eager: Compute  # our outputs get the types and the layouts of its outputs
    targets: Targets
    peers: Mapping[str, Compute] = field(default_factory=dict)  # the others; they may leave outputs out
    expected: Compute | None = None  # if not `eager` on inputs of twice the precision
    tolerance: float = 2**-14  # a share of a typical output, allowed on top of a unit in the last place
    varies_along: int | None = None  # an axis on which it is larger in some places, as under a causal mask
    off_by: int = 0  # what an integer output may be
    args: Callable[[dict[str, int]], Args] | None = None  # from addresses, if they are not simply its fields
    flops: float = 0  # where they matter more than the bytes, which leaves the copy out
    compiles: bool = True  # torch.compile gives a peer
    triton: Callable[[list[Tensors]], Compute] | None = None  # makes that from all copies, if not of `eager`


def normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=operands.DEVICE)


def label(dtype: torch.dtype, *shape: int) -> str:
    return f"{DTYPES[dtype].name.lower()} {'x'.join(map(str, shape))}"


def layout(values: torch.Tensor) -> Tensor:
    return tensor(DTYPES[values.dtype], values.shape, values.stride())


_Struct = TypeVar("_Struct", bound=header.Growable)


def described(desc_type: type[_Struct], **fields: object) -> _Struct:
    """A descriptor, of which a field may be one of PyTorch's tensors, one of ours or another descriptor."""

    def as_field(value: object) -> object:
        value = layout(value) if isinstance(value, torch.Tensor) else value
        return ctypes.pointer(value) if isinstance(value, ctypes.Structure) else value

    return desc_type(**{name: as_field(value) for name, value in fields.items()})
