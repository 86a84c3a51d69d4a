"""Random operands that rotate through more memory than L2 holds, and what their outputs should be."""

import ctypes
import functools
import itertools
import math

import torch

from support.python.binding import Dtype, Math

from .layers import BITS, Layer, Shape, byte_count, logical

DEVICE = "cuda"
ROTATED_BYTES = 200e6  # over three times Hopper's L2
POISON = 0x7F  # as bytes of a floating-point number, NaN or 3e38
FLOATS = {
    Dtype.F32: torch.float32,
    Dtype.F16: torch.float16,
    Dtype.BF16: torch.bfloat16,
    Dtype.F8E4M3: torch.float8_e4m3fn,
}
EXACT_TERMS = 1024  # f32 holds every sum of this many products of s8
CHECKED_ELEMENTS = 2**30  # of a larger x or y, only the first and the last sample are checked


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

    def __init__(
        self, layers: list[Layer], dtype: Dtype, mode: Math = Math.DEFAULT, fused: bool = False
    ) -> None:
        def room(name: str) -> torch.Tensor:
            sizes = (copies_of(one, dtype) * aligned(byte_count(getattr(one, name), dtype)) for one in layers)
            return device_bytes(max(sizes))

        self.dtype, self.mode, self.fused = dtype, mode, fused
        self.x, self.w, self.y = room("x"), room("w"), room("y")
        self.addend = room("y") if fused else device_bytes(0)
        self.bias = torch.randn(max(layer.w[0] for layer in layers) if fused else 0, device=DEVICE)
        for memory in (self.x, self.w, self.addend):
            if dtype == Dtype.F8E4M3:
                memory.copy_(torch.randn(len(memory), device=DEVICE).to(FLOATS[dtype]).view(torch.uint8))
            elif dtype in FLOATS:
                memory.view(FLOATS[dtype]).normal_()
            else:
                memory.random_(0, 256)


def alpha_for(layer: Layer, dtype: Dtype) -> float:
    """For integers, the f32 scale at which only sums beyond three standard deviations saturate."""
    if dtype == Dtype.F8E4M3:
        return ctypes.c_float(layer.terms**-0.5).value
    if dtype in FLOATS:
        return 1.0
    levels = 2 ** BITS[dtype]
    mean, deviation = layer.terms / 4, math.sqrt(layer.terms) * levels**2 / 12
    return ctypes.c_float((levels / 2 - 1) / (mean + 3 * deviation)).value


class Operands:
    """One layer's part of a pool. x[i], w[i] and y[i] are the bytes of copy i."""

    def __init__(self, pool: Pool, layer: Layer) -> None:
        self.pool, self.layer, self.dtype = pool, layer, pool.dtype
        self.copies = copies_of(layer, self.dtype)
        self.alpha = alpha_for(layer, self.dtype)
        self.x, self.w, self.y = (
            self._cut(pool.x, layer.x),
            self._cut(pool.w, layer.w),
            self._cut(pool.y, layer.y),
        )
        self.addend = self._cut(pool.addend, layer.y) if pool.fused else None
        large = max(math.prod(layer.x), math.prod(layer.y)) > CHECKED_ELEMENTS
        self.checked = slice(None, None, max(1, layer.x[0] - 1) if large else 1)
        self.addresses = [
            (self.x[i].data_ptr(), self.w[i].data_ptr(), self.y[i].data_ptr()) for i in range(self.copies)
        ]

    def _cut(self, memory: torch.Tensor, shape: Shape) -> torch.Tensor:
        size = byte_count(shape, self.dtype)
        return memory[: self.copies * aligned(size)].view(self.copies, -1)[:, :size]

    def numbers(self, data: torch.Tensor, shape: Shape) -> torch.Tensor:
        """A view of one copy's bytes as elements, or for s4 an unpacked copy, with the channels last."""
        elements = data.view(FLOATS.get(self.dtype, torch.int8))
        if self.dtype == Dtype.S4:
            elements = torch.stack((((elements & 15) ^ 8) - 8, elements >> 4), dim=-1)
        return (
            elements.view(logical(shape)).movedim(1, -1)
            if self.layer.channels_first
            else elements.view(shape)
        )

    def _sums(self, copy: int) -> torch.Tensor:
        """By products in true f32, a filter tap at a time, so that cuDNN has no part in it."""
        layer, groups = self.layer, self.layer.groups
        x = self.numbers(self.x[copy], layer.x)[self.checked].float()
        x = torch.nn.functional.pad(x, (0, 0, *(pad for pad in layer.pad[::-1] for _ in range(2))))
        x = x.unflatten(-1, (groups, -1))
        w = self.numbers(self.w[copy], layer.w).float().unflatten(0, (groups, -1))
        kind = torch.float32 if self.dtype in FLOATS else torch.int32
        sums = torch.zeros((len(x), *layer.y[1:-1], *w.shape[:2]), dtype=kind, device=DEVICE)
        for *tap, c in itertools.product(*map(range, layer.w[1:-1]), range(0, layer.w[-1], EXACT_TERMS)):
            axes = zip(tap, layer.dilation, layer.stride, layer.y[1:-1], strict=True)
            window = (slice(at * gap, at * gap + size * step, step) for at, gap, step, size in axes)
            pixels = x[(slice(None), *window)][..., c : c + EXACT_TERMS]
            weights = w[(slice(None), slice(None), *tap)][..., c : c + EXACT_TERMS]
            if layer.w[-1] == 1 and self.dtype in FLOATS:
                sums.addcmul_(pixels, weights[..., 0])
            else:
                sums.add_(torch.einsum("...gc,gkc->...gk", pixels, weights).to(kind))
        return sums.flatten(-2)

    def _output(self, copy: int) -> torch.Tensor:
        values = self._sums(copy).float().mul_(self.alpha)
        if self.addend is not None:
            addend = self.numbers(self.addend[copy], self.layer.y)[self.checked]
            values.add_(self.pool.bias[: self.layer.w[0]]).add_(addend).relu_()
        limit = 2 ** (BITS[self.dtype] - 1)
        return values if self.dtype in FLOATS else values.round_().clamp_(-limit, limit - 1)

    @functools.cached_property
    def expected(self) -> dict[int, torch.Tensor]:
        """The outputs of the first and the last copy, in f32."""
        return {copy: self._output(copy) for copy in (0, self.copies - 1)}

    def poison(self) -> None:
        for copy in self.expected:
            self.y[copy].fill_(POISON)

    def _errors(self, peer: bool) -> tuple[float, float]:
        """What a floating-point output may be off by: a share of itself, and a share of a typical one.

        Ours get a unit in the last place and the error of summing in f32. The peer may keep partial sums in
        16 bits, and in channels-first or in f32 it may use Winograd's or Fourier's transform."""
        epsilon = torch.finfo(FLOATS[self.dtype]).eps
        if self.pool.mode == Math.FAST_ACCUMULATE:
            return epsilon, 2**-4
        if self.pool.mode == Math.TF32:
            return 2**-9, 2**-4 if peer else 2**-8
        if self.dtype == Dtype.F32:
            return epsilon, 2**-10 if peer else 2**-15  # neither lets tf32 pass
        if peer:
            return epsilon, 2**-4 if self.layer.channels_first else 8 * epsilon
        return epsilon, 2**-11

    def _tolerance(self, expected: torch.Tensor, peer: bool) -> torch.Tensor | float:
        if self.dtype not in FLOATS:
            return 1.0 if peer else 0.0  # the peer may round its own way
        of_itself, of_typical = self._errors(peer)
        return expected.abs().mul_(of_itself).add_(of_typical * self.alpha * math.sqrt(self.layer.terms))

    def check(self, who: str, *, peer: bool) -> None:
        """Compares the first and the last output."""
        for copy, expected in self.expected.items():
            found = self.numbers(self.y[copy], self.layer.y)[self.checked].float()
            right = (expected - found).abs_() <= self._tolerance(expected, peer)  # false for NaN
            if not right.all():
                first = int(right.flatten().to(torch.uint8).argmin())
                was, wanted = found.flatten()[first].item(), expected.flatten()[first].item()
                raise WrongOutputError(
                    f"{who}: {int((~right).sum())} of {right.numel()} elements of copy {copy} are wrong; "
                    f"element {first} is {was}, not {wanted}"
                )
