"""Measures a family's configurations, and fits the constants of its cost model to them.

`measure` needs a Hopper GPU. `fit` needs a library built with -DWK_FIT_MODEL and no GPU; it prints the
constants in the order of their source file. docs/performance.md has the commands."""

import argparse
import concurrent.futures
import contextlib
import ctypes
import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.python.binding import Device, Dtype, Effort, Error, Library, Math, Plan

from .layers import Layer
from .work import WORK, Work

SOURCES = Path(__file__).parents[1] / "src/cuda"
Vector = NDArray[np.float64]

EXTRA_WORK = {
    "exact-fp8": Work(Dtype.F8E4M3),
    "stem": Work(Dtype.F16, table="mixed", row="stem7x7"),
    "first": Work(Dtype.F16, table="mobilenet", row="conv1"),
    "odd": Work(Dtype.F16, table="mixed", row="odd_channels"),
    "nchw": Work(Dtype.F16, channels_first=True),
    "deepbench-s8": Work(Dtype.S8, table="deepbench"),
    "deepbench-nchw": Work(Dtype.F16, table="deepbench", channels_first=True),
    "deepbench-tf32": Work(Dtype.F32, math=Math.TF32, table="deepbench"),
}


@dataclasses.dataclass
class Model:
    """The files that hold its constants, and for each kind of work, every how-manieth layer is measured."""

    files: list[str]
    sample: dict[str, int]


MODELS = {
    "conv_wgmma": Model(
        ["families/wgmma_cost.c", "repacking.c"],
        {"f16": 1, "f16-n1": 2, "f16-n256": 3, "s8": 1, "s4": 1, "fused": 1, "exact-fp8": 4, "nchw": 2}
        | {"deepbench": 3, "mixed-nchw": 2, "patches": 1, "patches-nchw": 1, "stem": 1, "first": 1, "odd": 1},
    ),
    "conv_depthwise": Model(["families/conv_depthwise.c"], {"mixed": 1, "mobilenet": 1}),
    "conv_planar": Model(["families/conv_planar.c"], {"mixed-nchw": 1, "one-channel": 1, "short-filter": 1}),
    "conv_banded": Model(
        ["families/conv_banded.c", "families/direct_bricks.c"], {"mixed": 1, "mixed-nchw": 1, "mobilenet": 1}
    ),
    "conv_grouped": Model(["families/conv_grouped.c"], {"mixed": 1, "mixed-nchw": 1}),
    "conv_mma": Model(
        ["families/mma_cost.c"],
        {"f16": 1, "f16-n1": 2, "f16-n256": 6, "s8": 4, "s4": 8, "tf32": 8, "nchw": 4}
        | {"deepbench": 5, "mixed": 1, "mixed-nchw": 2},
    ),
    "conv_stem": Model(
        ["families/stem_search.c"],
        {"mixed": 1, "mixed-nchw": 1, "mobilenet": 1, "unet3d": 1, "deepbench": 1}
        | {"deepbench-s8": 3, "deepbench-nchw": 4, "deepbench-tf32": 4},
    ),
}


def plan(device: Device, kind: str, layer: Layer, pin: str, effort: Effort, candidates: int = 1) -> Plan:
    desc = (WORK | EXTRA_WORK)[kind].describe(device.library, layer, alpha=1)
    return device.plan_conv(desc, pin=pin, effort=effort, tune_candidates=candidates)


def problems_of(family: str) -> Iterator[tuple[str, Layer]]:
    for kind, step in MODELS[family].sample.items():
        yield from ((kind, layer) for layer in (WORK | EXTRA_WORK)[kind].layers()[::step])


def measure(device: Device, family: str, file: Path, candidates: int) -> None:
    def compile_ahead(kind: str, layer: Layer, pin: str) -> list[str]:
        with contextlib.suppress(Error), plan(device, kind, layer, pin, Effort.MODEL) as planned:
            return [one for one in planned.choices() if pin in one][:candidates]
        return []

    pin, problems = f"family={family}", []
    with concurrent.futures.ThreadPoolExecutor(3 * len(os.sched_getaffinity(0))) as threads:
        lists = {one: threads.submit(compile_ahead, *one, pin) for one in problems_of(family)}
        for problem, choices in lists.items():
            problems += [problem] * bool(choices.result())
            threads.map(functools.partial(compile_ahead, *problem), choices.result())
    with file.open("a") as out:
        for kind, layer in problems:
            with plan(device, kind, layer, pin, Effort.TUNE, candidates) as tuned:
                lines = re.findall(r"^timed: (\S+) us, .* us: (.*)$", tuned.explanation, re.MULTILINE)
                for line in re.findall(
                    r"^(?:wrong result|not compiled): .*", tuned.explanation, re.MULTILINE
                ):
                    print(f"{kind} {layer.name}: {line}")
            times = {choice: float(time) for time, choice in lines}
            print(json.dumps([kind, dataclasses.astuple(layer), times]), file=out, flush=True)


@dataclasses.dataclass
class Problem:
    plan: Plan
    times: dict[str, float]

    def log_times(self) -> tuple[Vector, Vector]:
        """Modelled and measured, of the choices that are still offered."""
        offered = self.plan.choices()
        pairs = [(offered[choice], time) for choice, time in self.times.items() if choice in offered]
        modelled, measured = np.log(pairs).T
        return modelled, measured

    def residuals(self) -> Vector:
        """What counts is the order among the fast choices; the level counts a little."""
        modelled, measured = self.log_times()
        loss = measured - measured.min()
        weights = 1 / (1 + 4 * loss)
        level = np.average(modelled - measured, weights=weights**2)
        regret = np.average(loss, weights=np.exp((modelled.min() - modelled) / 0.02))
        shape = (modelled - measured - level) * weights / np.linalg.norm(weights)
        return np.append(shape, [0.4 * level, 1.5 * regret])

    def regret(self) -> float:
        modelled, measured = self.log_times()
        return float(measured[modelled.argmin()] - measured.min())


def constants_of(device: Device, source: Path) -> "dict[str, ctypes.c_double]":
    """The library's own variables, by name."""
    symbol, body = re.findall(r"^} (wk_\w+_model) = {(.*?)^};", source.read_text(), re.MULTILINE | re.DOTALL)[
        0
    ]
    first = ctypes.addressof(ctypes.c_double.in_dll(device.library.c, symbol))
    names = re.findall(r"\.(\w+) = ", body)
    return {name: ctypes.c_double.from_address(first + 8 * index) for index, name in enumerate(names)}


def fit(device: Device, family: str, file: Path, rounds: int) -> None:
    files = {name: constants_of(device, SOURCES / name) for name in MODELS[family].files}
    constants = [constant for each in files.values() for constant in each.values()]
    problems = []
    for line in file.read_text().splitlines():
        kind, fields, times = json.loads(line)
        layer = Layer(*(tuple(one) if isinstance(one, list) else one for one in fields))  # type: ignore[arg-type]
        problems.append(Problem(plan(device, kind, layer, f"family={family}", Effort.REUSE), times))
    start = logs = np.log([constant.value for constant in constants])

    def residuals(at: Vector) -> Vector:
        for constant, value in zip(constants, np.exp(at), strict=True):
            constant.value = value
        return np.concatenate([*(problem.residuals() for problem in problems), 0.02 * (at - start)])

    # Gauss-Newton on the logarithms, which keeps the constants positive.
    for done in range(rounds + 1):
        now = residuals(logs)
        regret = np.exp(np.mean([problem.regret() for problem in problems]))
        print(f"error {now @ now:.4f}; the default takes {regret:.3f} times the best")
        if done < rounds:
            slopes = np.array([(residuals(logs + 1e-3 * unit) - now) / 1e-3 for unit in np.eye(len(logs))])
            step = np.linalg.lstsq(slopes.T, -now, rcond=None)[0]
            tries = [logs + size * step for size in (0, 0.1, 0.3, 1)]
            logs = min(tries, key=lambda at: float(np.linalg.norm(residuals(at))))
    for name, each in files.items():
        print(name, *(f"    .{field} = {constant.value:.3g}," for field, constant in each.items()), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python3 -m bench.model", description=__doc__)
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("family", choices=MODELS)
    parser.add_argument("file", type=Path, help="the measurements, a problem on each line")
    parser.add_argument("--candidates", type=int, default=60, help="measured for each problem")
    parser.add_argument("--rounds", type=int, default=5, help="of fitting")
    arguments = parser.parse_args()
    with Library().open("cuda") as opened:
        if arguments.action == "measure":
            measure(opened, arguments.family, arguments.file, arguments.candidates)
        else:
            fit(opened, arguments.family, arguments.file, arguments.rounds)
