"""The CPU back end beside PyTorch, with equal threads, on the same warm operands."""

import ctypes
import math
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from support.python.binding import (
    Args,
    ConvArgs,
    ConvGradientArgs,
    Desc,
    Device,
    Error,
    GemmArgs,
    Library,
)

from .layers import Layer, Shape
from .operands import WrongOutputError
from .product_work import GradientWork, Product, describe_product
from .report import Results, Row
from .work import Work

ROUNDS = 5
TURN_SECONDS = 0.004
SETTLING_SECONDS = 0.02  # PyTorch's idle threads spin for some milliseconds
TOLERANCE = 2**-14  # of a typical output; f32 in any order meets it, and tf32 would not
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass
class Contest:
    desc: Desc
    args: Args
    result: torch.Tensor  # where ours goes
    peers: list[Callable[[], torch.Tensor]]  # the fastest counts; they keep the operands alive


def channels_last(shape: Shape) -> torch.Tensor:
    return torch.randn(shape).movedim(-1, 1)


def convolution(library: Library, work: Work, layer: Layer) -> Contest:
    x, w, y = map(channels_last, (layer.x, layer.w, layer.y))
    geometry = (layer.stride, layer.pad, layer.dilation, False, [0] * len(layer.pad), layer.groups)
    if not isinstance(work, GradientWork):
        # For some layers PyTorch prefers a matrix product of its own, so oneDNN is also called by name.
        peers = [
            lambda: torch.convolution(x, w, None, *geometry),
            lambda: torch.mkldnn_convolution(
                x, w, None, layer.pad, layer.stride, layer.dilation, layer.groups
            ),
        ]
        args = ConvArgs(x=x.data_ptr(), w=w.data_ptr(), y=y.data_ptr())
        return Contest(work.describe(library, layer, 1), args, y, peers)

    which = work.gradient - 1
    wanted, result = [index == which for index in range(3)], torch.empty_like((x, w)[which])
    return Contest(
        describe_product(library, work, layer),
        ConvGradientArgs(x=x.data_ptr(), w=w.data_ptr(), dy=y.data_ptr(), result=result.data_ptr()),
        result,
        [lambda: torch.ops.aten.convolution_backward.default(y, x, w, None, *geometry, wanted)[which]],
    )


def matrix_product(library: Library, work: Work, layer: Product) -> Contest:
    m, n, k = layer.sizes
    a = torch.randn(k, m).T if layer.trans_a else torch.randn(m, k)
    b = torch.randn(n, k).T if layer.trans_b else torch.randn(k, n)
    ours, theirs = torch.empty(m, n), torch.empty(m, n)
    args = GemmArgs(a=a.data_ptr(), b=b.data_ptr(), y=ours.data_ptr())
    return Contest(describe_product(library, work, layer), args, ours, [lambda: torch.mm(a, b, out=theirs)])


def check(found: torch.Tensor, expected: torch.Tensor) -> None:
    worst, typical = float((found - expected).abs_().max()), float(expected.norm()) / expected.numel() ** 0.5
    if not worst <= TOLERANCE * typical:
        raise WrongOutputError(f"it differs from PyTorch by {worst}, where a typical output is {typical}")


@dataclass
class CpuBench:
    device: Device
    threads: int
    results: Results

    def turn(self, call: Callable[[], object]) -> float:
        """Microseconds for a call. One thread goes by its own clock, which other programs disturb less."""
        clock = time.thread_time if self.threads == 1 else time.perf_counter
        started = clock()
        call()  # wakes the threads and warms the caches
        calls = math.ceil(TURN_SECONDS / max(clock() - started, 1e-5))
        started = clock()
        for _ in range(calls):
            call()
        return (clock() - started) / calls * 1e6

    def measure(self, work: Work, layer: Layer) -> Row:
        library = self.device.library
        contest = (
            matrix_product(library, work, layer)
            if isinstance(layer, Product)
            else convolution(library, work, layer)
        )
        with self.device.plan(contest.desc) as plan:
            if work.packed:
                packed = torch.empty(plan.packed_filter_bytes, dtype=torch.uint8)
                plan.pack_filter(contest.args.w, packed.data_ptr())
                contest.args.w = packed.data_ptr()
            contest.result.fill_(torch.nan)
            plan.run(contest.args)
            for peer in contest.peers:
                check(contest.result, peer())
            rounds = []
            for _ in range(ROUNDS):
                time.sleep(SETTLING_SECONDS * (self.threads > 1))
                rounds.append([*map(self.turn, [lambda: plan.run(contest.args), *contest.peers])])
        ours, *peers = map(statistics.median, zip(*rounds, strict=True))
        choice = plan.choice
        return Row(
            layer.name, str(layer), None, min(peers), None, ours, None, work.peer.value, choice, choice, 0
        )

    def run(self, name: str, work: Work, layers: list[Layer]) -> None:
        print(f"The peer is {work.peer.value}.\n{'microseconds':40}     peer     ours  ratio GFLOP/s  choice")
        rows = self.results.rows[name] = []
        for layer in layers:
            try:
                row = self.measure(work, layer)
            except (Error, WrongOutputError) as error:
                self.results.fail(name, f"{layer.name}: {error}")
                continue
            rows.append(row)
            rate = 2 * math.prod(layer.y) * layer.terms / row.ours_us / 1e3
            figures = f"{row.peer_us:8.0f} {row.ours_us:8.0f} {row.ratio:6.2f} {rate:7.1f}"
            print(f"{row.layer:13}{row.shape:27} {figures}  {row.choice}")


def keep_freed_memory() -> None:
    """PyTorch allocates each result. Without this it would pay for page faults on the large ones."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def start(threads: int, results: Results) -> CpuBench:
    os.environ["WARPKNIT_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    keep_freed_memory()
    device = Library().open("cpu")
    results.machine |= {
        "cpu": device.info().model.decode(),
        "threads": str(threads),
        "torch": str(torch.__version__),
    }
    return CpuBench(device, threads, results)
