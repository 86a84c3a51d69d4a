"""GPU time by graph replay, so that the host's cost stays out of the figures."""

import gc
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch

from .operands import Operands

Call = Callable[[int], None]  # launches the work on one copy of the operands into the current stream


class Rotation(Protocol):
    """Copies of some operands, and what their outputs should be."""

    copies: int

    def poison(self) -> None: ...

    def check(self, who: str, *, peer: bool) -> None: ...


@dataclass
class Side:
    """One way to compute a layer."""

    name: str
    call: Call
    operands: Rotation
    peer: bool = False
    collect: Callable[[], None] = lambda: None  # brings the outputs to the operands, if calls do not


class Replay:
    """A graph that goes through all of a side's copies, often enough to dwarf the cost of starting it."""

    def __init__(self, side: Side) -> None:
        operands = side.operands
        self.side = side  # owns memory that the graph uses
        side.call(0)  # searches, loads and allocates, none of which can be captured
        least_us = rough_us(side) / 4
        if isinstance(operands, Operands):
            least_us = max(operands.layer.floor_us(operands.dtype, "", operands.pool.mode), least_us)
        self.launches = operands.copies * max(1, int(min(64, 2000 / least_us)) // operands.copies)
        self.graph = torch.cuda.CUDAGraph()
        gc.disable()  # destroying an old graph meanwhile would spoil the capture
        self.graph.capture_begin(capture_error_mode="thread_local")
        try:
            for launch in range(self.launches):
                side.call(launch % operands.copies)
        finally:
            self.graph.capture_end()
            gc.enable()

        operands.poison()
        self.graph.replay()
        side.collect()
        operands.check(side.name, peer=side.peer)


def bracket(work: Callable[[], None]) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    work()  # keeps the queue full, so that the timed work does not wait for its launch
    start.record()
    work()
    end.record()
    return start, end


def race(replays: list[Replay], rounds: int) -> list[float]:
    """The median microseconds of a launch for each. They take turns, so that all see the same clocks."""
    events = [[bracket(replay.graph.replay) for replay in replays] for _ in range(rounds)]
    torch.cuda.synchronize()
    return [
        statistics.median(start.elapsed_time(end) for start, end in turns) * 1e3 / replay.launches
        for replay, turns in zip(replays, zip(*events, strict=True), strict=True)
    ]


def rough_us(side: Side) -> float:
    """One plain launch, host's cost and all: enough to tell a hopeless candidate."""
    start, end = bracket(lambda: side.call(0))
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3
