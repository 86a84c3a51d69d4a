"""Our convolutions beside cuDNN's, layer by layer."""

import concurrent.futures
import contextlib
import os
import re
from dataclasses import dataclass

import torch

from support.python.binding import ConvArgs, ConvDesc, Device, Dtype, Effort, Error, Library, Plan, conv_desc

from . import cudnn
from .operands import FLOATS, Operands, Pool, WrongOutputError, aligned, alpha_for, device_bytes
from .peers import Int8Peer, float_peer
from .report import ROW_HEADING, Results, Row
from .timing import Replay, Side, race
from .work import Layer, Work, logical

ROUNDS = 9


def our_side(name: str, plan: Plan, operands: Operands, packed: bool) -> Side:
    stream = torch.cuda.current_stream().cuda_stream
    workspace_bytes, filter_bytes = aligned(plan.workspace_bytes), aligned(plan.packed_filter_bytes) * packed
    memory = device_bytes(workspace_bytes + operands.copies * filter_bytes)
    arguments = [ConvArgs(x=x, w=w, y=y) for x, w, y in operands.addresses]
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
    layers: list[Layer]
    candidates: int  # for the tuner
    cudnn_seconds: float
    results: Results
    int8_peer: Int8Peer | None = None

    def describe(self, work: Work, layer: Layer) -> ConvDesc:
        x, w, y = (
            self.device.library.channels_last(work.dtype, logical(one)) for one in (layer.x, layer.w, layer.y)
        )
        return conv_desc(
            x,
            w,
            y,
            stride=(*layer.stride, 1),
            dilation=(*layer.dilation, 1),
            pad_before=layer.pad,
            pad_after=layer.pad,
            alpha=alpha_for(layer, work.dtype),
            filter_is_packed=work.packed,
        )

    def compile_ahead(self, descs: list[ConvDesc]) -> None:
        """The tuner would compile these a layer at a time, with most cores idle. Nothing depends on it: what
        fails here fails again where it is reported."""

        def plan(desc: ConvDesc, pin: str | None) -> list[str]:
            with contextlib.suppress(Error), self.device.plan_conv(desc, pin=pin) as planned:
                return [] if pin else list(planned.choices())[: self.candidates]
            return []

        # Many ask for the same kernel and only wait, hence more threads than cores.
        with concurrent.futures.ThreadPoolExecutor(2 * len(os.sched_getaffinity(0))) as threads:
            for desc, pins in zip(descs, threads.map(plan, descs, [None] * len(descs)), strict=True):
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

    def measure(self, work: Work, operands: Operands, peer: Side) -> Row:
        layer, desc = operands.layer, self.describe(work, operands.layer)
        torch.cuda.synchronize()  # the tuner has a stream of its own, and needs the GPU to itself
        with contextlib.ExitStack() as plans:
            default = plans.enter_context(self.device.plan_conv(desc, effort=Effort.MODEL))
            tuned = plans.enter_context(
                self.device.plan_conv(desc, effort=Effort.TUNE, tune_candidates=self.candidates)
            )
            serial = plans.enter_context(
                self.device.plan_conv(desc, pin=re.sub(r"overlap=\d+", "overlap=0", tuned.choice))
            )
            if default.origin != "model":
                raise RuntimeError(f"the default plan of {layer.name} came from a {default.origin}")
            ours = {"tuned": tuned, "default": default, "no overlap": serial}
            sides = [peer, *(our_side(name, plan, operands, work.packed) for name, plan in ours.items())]
            peer_us, tuned_us, default_us, no_overlap_us = race([Replay(side) for side in sides], ROUNDS)
        return Row(
            layer=layer.name,
            shape=str(layer),
            floor_us=layer.floor_us(work.dtype, torch.cuda.get_device_name()),
            peer_us=peer_us,
            tuned_us=tuned_us,
            default_us=default_us,
            no_overlap_us=no_overlap_us,
            peer=peer.name,
            choice=tuned.choice,
            default_choice=default.choice,
            workspace_bytes=tuned.workspace_bytes,
        )

    def run(self, name: str, work: Work) -> None:
        layers = [layer.at_batch(work.batch) for layer in self.layers]
        self.compile_ahead([self.describe(work, layer) for layer in layers])
        int8_peer = None
        if work.dtype not in FLOATS:
            int8_peer = self.int8_peer = self.int8_peer or self.find_int8_peer(layers)
        pool = int8_peer.pool if int8_peer and work.dtype == Dtype.S8 else Pool(layers, work.dtype)

        print(ROW_HEADING)
        rows = self.results.rows[name] = []
        for layer in layers:
            try:
                operands = Operands(pool, layer)
                rows.append(
                    self.measure(work, operands, int8_peer.side(layer) if int8_peer else float_peer(operands))
                )
                print(rows[-1])
            except (Error, WrongOutputError, cudnn.CudnnError) as error:
                self.results.fail(name, f"{layer.name}: {error}")


def start(layers: list[Layer], candidates: int, cudnn_seconds: float, results: Results) -> Bench:
    device = Library().open("cuda:0")
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")  # for the expected outputs
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    torch.backends.cudnn.version()  # loads it
    system = device.library.system_info()
    results.machine = {
        "gpu": torch.cuda.get_device_name(),
        "driver": str(system.driver_version),
        "nvrtc": str(system.nvrtc_version),
        "torch": str(torch.__version__),
        "cudnn": cudnn.version(),
    }
    return Bench(device, layers, candidates, cudnn_seconds, results)
