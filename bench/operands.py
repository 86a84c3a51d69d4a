"""Random operands that rotate through more memory than L2 holds, and what their outputs should be."""

import ctypes
import functools
import itertools
import math

import torch

from support.python.binding import Dtype

from .work import BITS, Layer, Shape, byte_count

DEVICE = "cuda"
ROTATED_BYTES = 200e6  # over three times Hopper's L2
POISON = 0x7F  # as bytes of a 16-bit number, NaN or 3e38
FLOATS = {Dtype.F16: torch.float16, Dtype.BF16: torch.bfloat16}
EXACT_TERMS = 1024  # f32 holds every sum of this many products of s8


class WrongOutputError(Exception):
    pass


def copies_of(layer: Layer, dtype: Dtype) -> int:
    return max(2, math.ceil(ROTATED_BYTES / layer.bytes_moved(dtype)))


def aligned(size: int) -> int:
    return -(-size // 1024) * 1024


def device_bytes(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=DEVICE)


class Pool:
    """Memory for the operands of any one of `layers`, made random once and then used by each in turn."""

    def __init__(self, layers: list[Layer], dtype: Dtype) -> None:
        def room(name: str) -> torch.Tensor:
            sizes = (copies_of(one, dtype) * aligned(byte_count(getattr(one, name), dtype)) for one in layers)
            return device_bytes(max(sizes))

        self.dtype = dtype
        self.x, self.w, self.y = room("x"), room("w"), room("y")
        for memory in (self.x, self.w):
            if dtype in FLOATS:
                memory.view(FLOATS[dtype]).normal_()
            else:
                memory.random_(0, 256)


def alpha_for(layer: Layer, dtype: Dtype) -> float:
    """For integers, the f32 scale at which only sums beyond three standard deviations saturate."""
    if dtype in FLOATS:
        return 1.0
    levels = 2 ** BITS[dtype]
    mean, deviation = layer.terms / 4, math.sqrt(layer.terms) * levels**2 / 12
    return ctypes.c_float((levels / 2 - 1) / (mean + 3 * deviation)).value


class Operands:
    """One layer's part of a pool. x[i], w[i] and y[i] are the bytes of copy i."""

    def __init__(self, pool: Pool, layer: Layer) -> None:
        self.layer, self.dtype = layer, pool.dtype
        self.copies = copies_of(layer, self.dtype)
        self.alpha = alpha_for(layer, self.dtype)
        self.x, self.w, self.y = (
            self._cut(pool.x, layer.x),
            self._cut(pool.w, layer.w),
            self._cut(pool.y, layer.y),
        )
        self.addresses = [
            (self.x[i].data_ptr(), self.w[i].data_ptr(), self.y[i].data_ptr()) for i in range(self.copies)
        ]

    def _cut(self, memory: torch.Tensor, shape: Shape) -> torch.Tensor:
        size = byte_count(shape, self.dtype)
        return memory[: self.copies * aligned(size)].view(self.copies, -1)[:, :size]

    def numbers(self, data: torch.Tensor, shape: Shape) -> torch.Tensor:
        """A view of one copy's bytes as elements, or for s4 an unpacked copy."""
        elements = data.view(FLOATS.get(self.dtype, torch.int8))
        if self.dtype == Dtype.S4:
            elements = torch.stack((((elements & 15) ^ 8) - 8, elements >> 4), dim=-1)
        return elements.view(shape)

    def _sums(self, copy: int) -> torch.Tensor:
        """By matrix products in true f32, a filter tap at a time, so that cuDNN has no part in it."""
        layer = self.layer
        (_, rows, columns, channels), (_, p, q, k) = layer.w, layer.y
        x, w = self.numbers(self.x[copy], layer.x).float(), self.numbers(self.w[copy], layer.w).float()
        x = torch.nn.functional.pad(x, (0, 0, layer.pad[1], layer.pad[1], layer.pad[0], layer.pad[0]))
        sums = torch.zeros(
            layer.y, dtype=torch.float32 if self.dtype in FLOATS else torch.int32, device=DEVICE
        )
        for r, s, c in itertools.product(range(rows), range(columns), range(0, channels, EXACT_TERMS)):
            shifted = x[:, r * layer.dilation[0] :: layer.stride[0], s * layer.dilation[1] :: layer.stride[1]]
            pixels = shifted[:, :p, :q, c : c + EXACT_TERMS].flatten(0, 2)
            sums.view(-1, k).add_((pixels @ w[:, r, s, c : c + EXACT_TERMS].T).to(sums.dtype))
        return sums

    @functools.cached_property
    def expected(self) -> dict[int, torch.Tensor]:
        """The outputs of the first and the last copy, in f32."""
        sums = {copy: self._sums(copy) for copy in (0, self.copies - 1)}
        if self.dtype in FLOATS:
            return sums
        limit = 2 ** (BITS[self.dtype] - 1)
        return {
            copy: (one.float() * self.alpha).round_().clamp_(-limit, limit - 1) for copy, one in sums.items()
        }

    def poison(self) -> None:
        for copy in self.expected:
            self.y[copy].fill_(POISON)

    def _tolerance(self, expected: torch.Tensor, peer: bool) -> torch.Tensor | float:
        """Ours: exact integers, or a unit in the last place and the error of summing in f32. The peer may
        round its own way, and keep partial sums in 16 bits."""
        if self.dtype not in FLOATS:
            return 1.0 if peer else 0.0
        epsilon, typical = torch.finfo(FLOATS[self.dtype]).eps, math.sqrt(self.layer.terms)
        return expected.abs().mul_(epsilon).add_(typical * (8 * epsilon if peer else 2**-11))

    def check(self, who: str, *, peer: bool) -> None:
        """Compares every element of the first and the last output."""
        for copy, expected in self.expected.items():
            found = self.numbers(self.y[copy], self.layer.y)
            right = (expected - found).abs_() <= self._tolerance(expected, peer)  # false for NaN
            if not right.all():
                first = int(right.flatten().to(torch.uint8).argmin())
                was, wanted = found.flatten()[first].item(), expected.flatten()[first].item()
                raise WrongOutputError(
                    f"{who}: {int((~right).sum())} of {right.numel()} elements of copy {copy} are wrong; "
                    f"element {first} is {was}, not {wanted}"
                )
