"""The operands of a gradient or a matrix product, what its result should be, and its peer."""

import functools
from collections.abc import Callable

import torch

from support.python.binding import Args, ConvGradientArgs, Dtype, GemmArgs, Gradient, Math

from .layers import Layer
from .operands import FLOATS, POISON, Operands, Pool, WrongOutputError
from .peers import as_torch_tensors, tried
from .product_work import GemmWork, Product
from .timing import Side

Multiply = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
TYPES = {**FLOATS, Dtype.S8: torch.int8, Dtype.S32: torch.int32}
TF32_DROPPED_BITS = 13


class ResultOperands(Operands):
    """Operands whose result need not be y. A subclass gives `results`, with one for each copy."""

    results: list[torch.Tensor]

    def args(self, copy: int) -> Args:
        raise NotImplementedError

    def peer(self) -> Side:
        raise NotImplementedError

    def poison(self) -> None:
        for copy in self.expected:
            self.results[copy].fill_(torch.nan if self.results[copy].is_floating_point() else POISON)

    def _collecting(self, name: str, compute: Callable[[int], torch.Tensor]) -> Side:
        """For a peer that allocates its own result."""
        outputs: dict[int, torch.Tensor] = {}

        def call(i: int) -> None:
            outputs[i] = compute(i)

        def collect() -> None:
            for i in self.expected.keys() & outputs.keys():
                self.results[i].copy_(outputs[i])

        return tried(Side(name, call, self, peer=True, collect=collect))

    def _share_of_typical(self, peer: bool) -> float:
        """What a sum may be off by. The expected values are summed in f32 too."""
        if self.dtype == Dtype.F8E4M3:
            return 2**-4 if self.pool.mode == Math.FAST_ACCUMULATE else 2**-7
        return 2**-4 if peer else 2**-8 if self.pool.mode == Math.TF32 else 2**-10

    def check(self, who: str, *, peer: bool) -> None:
        for copy, expected in self.expected.items():
            found = self.results[copy]
            if found.is_floating_point():
                typical = float(expected.norm()) / expected.numel() ** 0.5
                tolerance = (
                    expected.abs()
                    .mul_(torch.finfo(found.dtype).eps)
                    .add_(typical * self._share_of_typical(peer))
                )
                right = (expected - found).abs_() <= tolerance  # false for NaN
            else:
                right = expected == found
            if not right.all():
                count, worst = (
                    f"{int((~right).sum())} of {right.numel()}",
                    float((expected - found).abs().max()),
                )
                raise WrongOutputError(f"{who}: {count} elements of copy {copy} are wrong, by up to {worst}")


class GradientOperands(ResultOperands):
    def __init__(self, pool: Pool, layer: Layer, gradient: Gradient) -> None:
        super().__init__(pool, layer)
        self.gradient = gradient
        for memory in (self.x, self.w, self.y):  # an earlier layer's results lie anywhere in them
            memory.view(FLOATS[self.dtype]).normal_()
            if pool.mode == Math.TF32:  # so that only the sums are rounded
                memory.view(torch.int32).bitwise_and_(-1 << TF32_DROPPED_BITS)
        self.xs, self.ws, self.dys = as_torch_tensors(self)
        biases = list(self.ws[0].new_empty(self.copies, -(-layer.w[0] // 8) * 8)[:, : layer.w[0]])
        self.results = [self.xs, self.ws, biases][gradient - 1]

    def args(self, copy: int) -> Args:
        x, w, dy = self.addresses[copy]
        return ConvGradientArgs(x=x, w=w, dy=dy, result=self.results[copy].data_ptr())

    def _by_torch(self, x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
        layer, which = self.layer, self.gradient - 1
        if self.gradient == Gradient.BIAS_GRADIENT:
            return dy.sum([0, *range(2, dy.dim())])
        geometry = (layer.stride, layer.pad, layer.dilation, False, [0] * len(layer.pad), layer.groups)
        wanted = [index == which for index in range(3)]
        result: torch.Tensor = torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)[which]
        return result

    def _output(self, copy: int) -> torch.Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            return self._by_torch(*(tensors[copy].float() for tensors in (self.xs, self.ws, self.dys)))

    def peer(self) -> Side:
        torch.backends.cudnn.allow_tf32 = self.pool.mode == Math.TF32
        name = "PyTorch's sum" if self.gradient == Gradient.BIAS_GRADIENT else "cuDNN"
        return self._collecting(name, lambda i: self._by_torch(self.xs[i], self.ws[i], self.dys[i]))


@functools.cache
def triton_product() -> Multiply:
    options: dict[str, str | int | bool] = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    compiled: Multiply = torch.compile(lambda a, b: a @ b, dynamic=False, options=options)
    return compiled


class GemmOperands(ResultOperands):
    def __init__(self, pool: Pool, layer: Product, work: GemmWork) -> None:
        super().__init__(pool, layer)
        self.work = work
        m, n, k = layer.sizes

        def matrices(memory: torch.Tensor, rows: int, columns: int, transposed: bool) -> list[torch.Tensor]:
            flat = (copy.view(TYPES[self.dtype]) for copy in memory)
            return [one.view(columns, rows).T if transposed else one.view(rows, columns) for one in flat]

        self.a, self.b = matrices(self.x, m, k, layer.trans_a), matrices(self.w, k, n, layer.trans_b)
        self.results = matrices(self.y, m, n, False)
        if work.out:
            self.results = [torch.empty_like(y, dtype=TYPES[work.out]) for y in self.results]

    def args(self, copy: int) -> Args:
        return GemmArgs(a=self.a[copy].data_ptr(), b=self.b[copy].data_ptr(), y=self.results[copy].data_ptr())

    def _output(self, copy: int) -> torch.Tensor:
        kind = torch.float32 if self.dtype in FLOATS else torch.float64
        return self.a[copy].to(kind) @ self.b[copy].to(kind)

    def _share_of_typical(self, peer: bool) -> float:
        return 2**-14 if self.dtype == Dtype.F32 else super()._share_of_typical(peer)  # tf32 must not pass

    def peer(self) -> Side:
        a, b, y = self.a, self.b, self.results
        if self.work.triton:
            return self._collecting("Triton", lambda i: triton_product()(a[i], b[i]))
        one, fast = y[0].new_ones((), dtype=torch.float32), self.pool.mode == Math.FAST_ACCUMULATE

        def call(i: int) -> None:
            if self.dtype == Dtype.S8:
                torch._int_mm(a[i], b[i], out=y[i])
            elif self.dtype == Dtype.F8E4M3:
                torch._scaled_mm(a[i], b[i], one, one, out_dtype=y[i].dtype, use_fast_accum=fast, out=y[i])
            else:
                torch.mm(a[i], b[i], out=y[i])

        return tried(Side("cuBLASLt" if self.work.out else "cuBLAS", call, self, peer=True))
