"""Our convolutions beside their peers, layer by layer."""

import concurrent.futures
import contextlib
import dataclasses
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

from support.python.binding import (
    ConvArgs,
    ConvDesc,
    Device,
    Dtype,
    Effort,
    Error,
    Library,
    Plan,
)

from . import cudnn
from .layers import Layer
from .operands import FLOATS, Operands, Pool, WrongOutputError, aligned, alpha_for, device_bytes
from .peers import Int8Peer, float_peer, pytorch_peer
from .report import Results, Row, row_heading
from .timing import Replay, Side, race
from .work import Peer, Work

ROUNDS, QUICK_ROUNDS = 9, 3
FAILURES = (Error, WrongOutputError, cudnn.CudnnError)  # of one layer, which leave the others to run

# Gives the side that a layer is held against, if it is not the floor. Its plan ends with the stack.
PeerMaker = Callable[[Operands, contextlib.ExitStack], Side | None]


def pool_for(work: Work, layers: list[Layer]) -> Pool:
    return Pool(layers, work.dtype, work.math, work.fused)


def our_side(name: str, plan: Plan, operands: Operands, packed: bool) -> Side:
    stream = torch.cuda.current_stream().cuda_stream
    workspace_bytes, filter_bytes = aligned(plan.workspace_bytes), aligned(plan.packed_filter_bytes) * packed
    memory = device_bytes(workspace_bytes + operands.copies * filter_bytes)
    arguments = [ConvArgs(x=x, w=w, y=y) for x, w, y in operands.addresses]
    if operands.addend is not None:
        for one, addend in zip(arguments, operands.addend, strict=True):
            one.bias, one.addend = operands.pool.bias.data_ptr(), addend.data_ptr()
    for i, one in enumerate(arguments if packed else []):
        address = memory.data_ptr() + workspace_bytes + i * filter_bytes
        plan.pack_filter(one.w, address, stream)
        one.w = address
    return Side(
        f"{name} ({plan.choice})", lambda i: plan.run(arguments[i], memory.data_ptr(), stream), operands
    )


@dataclass
class Bench:
    device: Device
    candidates: int  # for the tuner
    cudnn_seconds: float
    default_only: bool
    results: Results
    int8_peer: Int8Peer | None = None

    def tunes(self, work: Work) -> bool:
        return work.tuned and not self.default_only

    def describe(self, work: Work, layer: Layer) -> ConvDesc:
        return work.describe(self.device.library, layer, alpha_for(layer, work.dtype))

    def compile_ahead(self, work: Work, layers: list[Layer]) -> None:
        """The tuner would compile these a layer at a time, with most cores idle. Nothing depends on it: what
        fails here fails again where it is reported."""

        def plan(desc: ConvDesc, pin: str | None) -> list[str]:
            with contextlib.suppress(Error), self.device.plan_conv(desc, pin=pin) as planned:
                if pin == work.pin and self.tunes(work):
                    return [one for one in planned.choices() if (pin or "") in one][: self.candidates]
            return []

        # Many ask for the same kernel and only wait, hence more threads than cores.
        descs = [self.describe(work, layer) for layer in layers]
        with concurrent.futures.ThreadPoolExecutor(2 * len(os.sched_getaffinity(0))) as threads:
            for desc, pins in zip(descs, threads.map(plan, descs, [work.pin] * len(descs)), strict=True):
                for pin in pins:
                    threads.submit(plan, desc, pin)

    def find_int8_peer(self, layers: list[Layer]) -> Int8Peer:
        peer = Int8Peer(layers, self.cudnn_seconds)
        print("cuDNN's int8, the best microseconds of each API:")
        for layer, best in peer.best_us.items():
            times = (
                f"{api} {best[api]:.1f}" if api in best else f"{api} NONE RAN" for api in ("classic", "graph")
            )
            print(f"  {layer.name:8} {', '.join(times)}")
        for reason, count in peer.dropped.most_common(8):
            print(f"  {count} dropped, {reason}")
        for api in ("classic", "graph"):
            if lacking := sum(api not in best for best in peer.best_us.values()):
                self.results.notes.append(
                    f"no int8 engine of cuDNN's {api} API ran on {lacking} of {len(layers)} layers"
                )
        self.results.cudnn_int8_us = {layer.name: best for layer, best in peer.best_us.items()}
        return peer

    def plan(self, work: Work, layer: Layer, stack: contextlib.ExitStack, *, tune: bool) -> Plan:
        torch.cuda.synchronize()  # the tuner has a stream of its own, and needs the GPU to itself
        options = {"effort": Effort.TUNE if tune else Effort.MODEL, "tune_candidates": self.candidates}
        return stack.enter_context(self.device.plan_conv(self.describe(work, layer), pin=work.pin, **options))

    def our_plans(self, work: Work, layer: Layer, stack: contextlib.ExitStack) -> dict[str, Plan]:
        """The one that counts comes first."""
        plans = {"default": self.plan(work, layer, stack, tune=False)}
        if plans["default"].origin != "model":
            raise RuntimeError(f"the default plan of {layer.name} came from a {plans['default'].origin}")
        if self.tunes(work):
            plans = {"tuned": self.plan(work, layer, stack, tune=True), **plans}
        if not self.default_only:
            serial = re.sub(r"overlap=\d+", "overlap=0", next(iter(plans.values())).choice)
            plans["no overlap"] = self.plan(dataclasses.replace(work, pin=serial), layer, stack, tune=False)
        return plans

    def other_peers(self, operands: Operands) -> list[Replay]:
        """What might be faster than cuDNN in our layout. These set no bar, so a failure is only noted."""
        layer = operands.layer
        flipped = Operands(operands.pool, layer.laid_out(channels_first=not layer.channels_first))
        tries = [(float_peer, flipped)]
        if layer.groups > 1 and layer.w[-1] == 1:
            tries.append((pytorch_peer, operands if layer.channels_first else flipped))
        replays = []
        for make, its_operands in tries:
            try:
                replays.append(Replay(make(its_operands)))
            except FAILURES as error:
                self.results.notes.append(f"{layer.name} lacks a peer for the better layout: {error}")
        return replays

    def measure(self, work: Work, operands: Operands, make_peer: PeerMaker) -> Row:
        layer, gpu = operands.layer, torch.cuda.get_device_name()
        floor_us = layer.floor_us(work.dtype, gpu, work.math)
        both_layouts = work.both_layouts and not self.default_only
        with contextlib.ExitStack() as stack:
            peer, plans = make_peer(operands, stack), self.our_plans(work, layer, stack)
            sides = {"peer": peer} if peer else {}
            sides |= {name: our_side(name, plan, operands, work.packed) for name, plan in plans.items()}
            replays = [*map(Replay, sides.values()), *(self.other_peers(operands) if both_layouts else [])]
            times = race(replays, QUICK_ROUNDS if self.default_only else ROUNDS)
        named, others = dict(zip(sides, times, strict=False)), times[len(sides) :]
        counted = next(iter(plans.values()))
        return Row(
            layer=layer.name,
            shape=str(layer),
            floor_us=floor_us,
            peer_us=work.peer_us(layer, named.get("peer", floor_us), gpu),
            tuned_us=named.get("tuned"),
            default_us=named["default"],
            no_overlap_us=named.get("no overlap"),
            peer=peer.name if peer else work.peer.value,
            choice=counted.choice,
            default_choice=plans["default"].choice,
            workspace_bytes=counted.workspace_bytes,
            best_peer_us=min(named["peer"], *others) if others else None,
        )

    def own_peer(self, work: Work, layers: list[Layer]) -> PeerMaker:
        self.compile_ahead(work, layers)
        pool, by_name = pool_for(work, layers), {layer.name: layer for layer in layers}

        def make(operands: Operands, stack: contextlib.ExitStack) -> Side:
            layer = by_name[operands.layer.name]
            plan = self.plan(work, layer, stack, tune=self.tunes(work))
            return our_side("the peer", plan, Operands(pool, layer), work.packed)

        return make

    def prepare(self, work: Work, layers: list[Layer]) -> tuple[Pool, PeerMaker]:
        self.compile_ahead(work, layers)
        if own := work.of_peer(layers):
            return pool_for(work, layers), self.own_peer(*own)
        if work.peer == Peer.FLOOR:
            return pool_for(work, layers), lambda _operands, _stack: None
        if work.dtype in FLOATS:
            return pool_for(work, layers), lambda operands, _stack: float_peer(operands)
        int8_peer = self.int8_peer = self.int8_peer or self.find_int8_peer(layers)
        pool = int8_peer.pool if work.dtype == Dtype.S8 else pool_for(work, layers)
        return pool, lambda operands, _stack: int8_peer.side(operands.layer)

    def run(self, name: str, work: Work, layers: list[Layer]) -> None:
        torch.cuda.empty_cache()  # the tuner cannot allocate what PyTorch keeps from earlier sections
        pool, make_peer = self.prepare(work, layers)
        print(row_heading(work))
        rows = self.results.rows[name] = []
        for layer in layers:
            try:
                rows.append(self.measure(work, Operands(pool, layer), make_peer))
                print(rows[-1])
            except FAILURES as error:
                self.results.fail(name, f"{layer.name}: {error}")


def start(candidates: int, cudnn_seconds: float, default_only: bool, results: Results) -> Bench:
    device = Library().open("cuda:0")
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")  # for the expected outputs
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.version()  # loads it
    system = device.library.system_info()
    results.machine |= {
        "gpu": torch.cuda.get_device_name(),
        "driver": str(system.driver_version),
        "nvrtc": str(system.nvrtc_version),
        "torch": str(torch.__version__),
        "cudnn": cudnn.version(),
    }
    return Bench(device, candidates, cudnn_seconds, default_only, results)
