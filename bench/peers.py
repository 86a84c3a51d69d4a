"""cuDNN at its best: with its own search on."""

import collections
import concurrent.futures
import contextlib
import itertools
import os
from collections.abc import Iterator

import torch

from support.python.binding import Dtype, Math

from . import cudnn, cudnn_graph
from .layers import Layer
from .operands import DEVICE, Operands, Pool, WrongOutputError, alpha_for, device_bytes
from .timing import Replay, Side, race, rough_us

WORKSPACE_BYTES = 256 << 20
# How many proposals are taken from each of the graph API's heuristics.
HEURISTICS = {
    cudnn_graph.CUDNN_HEUR_MODE_A: 10,
    cudnn_graph.CUDNN_HEUR_MODE_B: 10,
    cudnn_graph.CUDNN_HEUR_MODE_FALLBACK: 4,
}


def as_torch_tensors(operands: Operands) -> list[list[torch.Tensor]]:
    """Every copy of x, of w and of y."""
    layer = operands.layer
    return [
        [operands.numbers(copy, shape).movedim(-1, 1) for copy in data]
        for data, shape in ((operands.x, layer.x), (operands.w, layer.w), (operands.y, layer.y))
    ]


def tried(side: Side) -> Side:
    try:
        side.call(0)
    except RuntimeError as error:
        raise cudnn.CudnnError(f"{side.name}: {error}") from error
    return side


def float_peer(operands: Operands) -> Side:
    """What F.conv2d calls under cudnn.benchmark, but writing to the same outputs as our side."""
    layer, (xs, ws, ys) = operands.layer, as_torch_tensors(operands)
    settings = {"groups": layer.groups, "benchmark": True, "deterministic": False}
    settings["allow_tf32"] = operands.dtype != Dtype.F32 or operands.pool.mode == Math.TF32

    def call(i: int) -> None:
        torch.cudnn_convolution(xs[i], ws[i], layer.pad, layer.stride, layer.dilation, **settings, out=ys[i])

    return tried(Side("cuDNN", call, operands, peer=True))


def pytorch_peer(operands: Operands) -> Side:
    """For channels-first depthwise layers, PyTorch has kernels of its own."""
    layer, (xs, ws, ys) = operands.layer, as_torch_tensors(operands)
    geometry = (layer.stride, layer.pad, layer.dilation, False, [0] * len(layer.pad), layer.groups)
    outputs: dict[int, torch.Tensor] = {}

    def call(i: int) -> None:
        outputs[i] = torch.convolution(xs[i], ws[i], None, *geometry)

    def collect() -> None:
        for i, output in outputs.items():
            ys[i].copy_(output)

    return tried(Side("PyTorch", call, operands, peer=True, collect=collect))


class Int8Peer:
    """For each layer, the fastest engine of the classic and the graph API that gives the right output."""

    def __init__(self, layers: list[Layer], compile_seconds: float) -> None:
        self.pool = Pool(layers, Dtype.S8)
        self.workspace = device_bytes(WORKSPACE_BYTES)
        self.session = cudnn.Session(
            torch.cuda.current_stream().cuda_stream, self.workspace.data_ptr(), WORKSPACE_BYTES
        )
        self.scales = {
            layer: torch.full((layer.w[0],), alpha_for(layer, Dtype.S8), dtype=torch.float32, device=DEVICE)
            for layer in layers
        }
        self.dropped: collections.Counter[str] = collections.Counter()  # by reason
        self.best_us: dict[Layer, dict[str, float]] = {}  # by API
        self.winners: dict[Layer, cudnn.Engine] = {}
        for layer, engines in self._build_engines(layers, compile_seconds).items():
            self._choose(layer, engines)

    @contextlib.contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except cudnn.CudnnError as error:
            self.dropped[f"{what}: {error}"] += 1
        except WrongOutputError as error:
            self.dropped[f"{what}: wrong output"] += 1
            print(f"  dropped {error}")

    def _proposals(self, layer: Layer) -> list[cudnn_graph.Proposal]:
        """Each one once: the first of every heuristic for both graphs, then the second, and so on."""
        lists = []
        for scales in (self.scales[layer].data_ptr(), None):
            with self._attempt("graph"):
                graph = cudnn_graph.Graph(self.session, layer, alpha_for(layer, Dtype.S8), scales)
                for mode, most in HEURISTICS.items():
                    with self._attempt(f"{graph.name}, heuristic {mode}"):
                        lists.append(graph.proposals(mode, most))
                if not any(one.graph is graph for found in lists for one in found):
                    self.dropped[f"{graph.name}: no heuristic proposed an engine"] += 1
        return list({one.name: one for rank in itertools.zip_longest(*lists) for one in rank if one}.values())

    def _build_engines(self, layers: list[Layer], compile_seconds: float) -> dict[Layer, list[cudnn.Engine]]:
        engines: dict[Layer, list[cudnn.Engine]] = {layer: [] for layer in layers}
        slow: list[tuple[int, Layer, cudnn_graph.Proposal]] = []
        for layer in layers:
            with self._attempt("classic"):
                engines[layer] += cudnn.classic_engines(self.session, layer, alpha_for(layer, Dtype.S8))
            ranks = itertools.count()
            for proposal in self._proposals(layer):
                if proposal.compiles:
                    slow.append((next(ranks), layer, proposal))
                    continue
                with self._attempt(proposal.graph.name):
                    engines[layer].append(proposal.build())

        # In order of rank, so that the deadline costs each layer its least promising engines. A thread's
        # first call to CUDA gives it the context that cuDNN needs.
        slow.sort(key=lambda entry: entry[0])
        with concurrent.futures.ThreadPoolExecutor(
            len(os.sched_getaffinity(0)), initializer=torch.cuda.synchronize
        ) as threads:
            futures = [threads.submit(proposal.build) for _, _, proposal in slow]
            concurrent.futures.wait(futures, timeout=compile_seconds)
            threads.shutdown(cancel_futures=True)
        for (_, layer, proposal), future in zip(slow, futures, strict=True):
            if future.cancelled():
                self.dropped[f"not compiled within {compile_seconds:g} s (see --cudnn-seconds)"] += 1
                continue
            with self._attempt(proposal.graph.name):
                engines[layer].append(future.result())
        return engines

    def _choose(self, layer: Layer, engines: list[cudnn.Engine]) -> None:
        operands = Operands(self.pool, layer)
        rough = []
        for engine in engines:
            with self._attempt(engine.api):
                rough.append((rough_us(side_of(engine, operands)), engine))
        rough.sort(key=lambda entry: entry[0])

        finalists: list[cudnn.Engine] = []
        replays: list[Replay] = []
        hopeless: dict[str, float] = {}  # by API, from its first engine that is right
        for took, engine in rough:
            if took <= hopeless.get(engine.api, took):
                with self._attempt(engine.api):
                    replays.append(Replay(side_of(engine, operands)))
                    finalists.append(engine)
                    hopeless.setdefault(engine.api, 2 * took + 100)

        self.best_us[layer] = {}
        for took, engine in sorted(zip(race(replays, 3), finalists, strict=True), key=lambda entry: entry[0]):
            self.winners.setdefault(layer, engine)
            self.best_us[layer].setdefault(engine.api, took)

    def side(self, layer: Layer) -> Side:
        if layer not in self.winners:
            raise cudnn.CudnnError("no int8 engine of cuDNN ran")
        return side_of(self.winners[layer], Operands(self.pool, layer))


def side_of(engine: cudnn.Engine, operands: Operands) -> Side:
    return Side(
        f"cuDNN {engine.api} {engine.name}", lambda i: engine.run(*operands.addresses[i]), operands, peer=True
    )
