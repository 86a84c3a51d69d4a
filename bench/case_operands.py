"""The rotating operands of a case, and what its outputs should be."""

import math

import torch

from . import operands
from .case import Case, Compute, Tensors
from .operands import POISON, WrongOutputError
from .timing import Side

MOST_COPIES = 256  # so a case of under a megabyte finds some of its data in L2, on every side
PEER_TOLERANCE = 2**-4  # a peer may work in 16 bits


def widened(values: torch.Tensor) -> torch.Tensor:
    if not values.is_floating_point():
        return values
    return values.double() if values.element_size() >= 4 else values.float()


def bytes_of(values: torch.Tensor) -> int:
    """An element that is broadcast counts once."""
    sizes = (size for size, stride in zip(values.shape, values.stride(), strict=True) if stride)
    return int(math.prod(sizes) * values.element_size())


class CaseOperands:
    def __init__(self, case: Case) -> None:
        self.case, self.inputs = case, [case.inputs()]
        like = case.eager(self.inputs[0])
        self.outputs = [{name: torch.empty_like(one) for name, one in like.items()}]
        self.bytes_moved = sum(map(bytes_of, self.ours(0).values()))
        self.copies = min(max(2, math.ceil(operands.ROTATED_BYTES / self.bytes_moved)), MOST_COPIES)
        for _ in range(1, self.copies):
            self.inputs.append(case.inputs())
            self.outputs.append({name: torch.empty_like(one) for name, one in like.items()})
        self.expected = {copy: self._expected(self.inputs[copy]) for copy in (0, self.copies - 1)}

    def ours(self, copy: int) -> Tensors:
        both = self.inputs[copy] | self.outputs[copy]
        return {name: one for name, one in both.items() if not name.startswith("_")}

    def _expected(self, inputs: Tensors) -> Tensors:
        if self.case.expected:
            return self.case.expected(inputs)
        return self.case.eager({name: widened(one) for name, one in inputs.items()})

    def poison(self) -> None:
        for copy in self.expected:
            for one in self.outputs[copy].values():
                one.fill_(torch.nan if one.is_floating_point() else POISON)

    def _right(self, found: torch.Tensor, expected: torch.Tensor, peer: bool) -> torch.Tensor:
        if not found.is_floating_point():
            return (found.long() - expected.long()).abs_() <= self.case.off_by
        expected, number = widened(expected.detach()), torch.finfo(found.dtype)
        typical = float(expected.nan_to_num(0, 0, 0).norm()) / expected.numel() ** 0.5
        if (axis := self.case.varies_along) is not None:
            others = [other for other in range(expected.dim()) if other != axis]
            typical = expected.square().mean(others, keepdim=True).sqrt_().clamp_(min=typical)
        share = max(self.case.tolerance, PEER_TOLERANCE * peer)
        tolerance = expected.abs().clamp_(min=number.tiny).mul_(number.eps).add_(typical * share)
        found = found.to(expected.dtype)
        return torch.where(expected.isfinite(), (expected - found).abs_() <= tolerance, expected == found)

    def check(self, who: str, *, peer: bool) -> None:
        for copy, outputs in self.expected.items():
            for name, expected in outputs.items():
                right = self._right(self.outputs[copy][name], expected, peer)
                if not right.all():
                    count = f"{int((~right).sum())} of {right.numel()}"
                    raise WrongOutputError(f"{who}: {count} elements of {name} in copy {copy} are wrong")

    def peer(self, name: str, compute: Compute) -> Side:
        results: dict[int, Tensors] = {}

        def call(copy: int) -> None:
            results[copy] = compute(self.inputs[copy])

        def collect() -> None:
            for copy, expected in self.expected.items():
                for field, values in (expected | results[copy]).items():
                    self.outputs[copy][field].copy_(values.detach())

        return Side(name, call, self, peer=True, collect=collect)


class CopyOperands:
    """For a plain copy that moves as many bytes as a case does."""

    def __init__(self, case: CaseOperands) -> None:
        self.copies = case.copies
        shape = (self.copies, operands.aligned(case.bytes_moved // 2) // 4)
        self.source = torch.randn(shape, device=operands.DEVICE)
        self.target = torch.empty_like(self.source)

    def poison(self) -> None:
        self.target.fill_(torch.nan)

    def check(self, who: str, *, peer: bool) -> None:
        if not torch.equal(self.source, self.target):
            raise WrongOutputError(f"{who} did not copy")

    def sides(self) -> list[Side]:
        """The driver's copy and a kernel's, of which the faster counts."""

        def by_driver(copy: int) -> None:
            self.target[copy].copy_(self.source[copy])

        def by_kernel(copy: int) -> None:
            torch.mul(self.source[copy], 1.0, out=self.target[copy])

        return [Side(call.__name__, call, self, peer=True) for call in (by_driver, by_kernel)]
