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
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.python.binding import Device, Dtype, Effort, Error, Gradient, Library, Math, Plan

from .layers import Layer
from .product_work import PRODUCT_WORK, GemmWork, GradientWork, describe_product
from .work import WORK, Work

SOURCES = Path(__file__).parents[1] / "src/cuda"
Vector = NDArray[np.float64]

weight_gradient = functools.partial(GradientWork, gradient=Gradient.WEIGHT_GRADIENT)

EXTRA_WORK = {
    "exact-fp8": Work(Dtype.F8E4M3),
    "stem": Work(Dtype.F16, table="mixed", row="stem7x7"),
    "first": Work(Dtype.F16, table="mobilenet", row="conv1"),
    "odd": Work(Dtype.F16, table="mixed", row="odd_channels"),
    "nchw": Work(Dtype.F16, channels_first=True),
    "depthwise-nchw": Work(Dtype.F16, table="depthwise", channels_first=True),
    "deepbench-s8": Work(Dtype.S8, table="deepbench"),
    "deepbench-nchw": Work(Dtype.F16, table="deepbench", channels_first=True),
    "deepbench-tf32": Work(Dtype.F32, math=Math.TF32, table="deepbench"),
    "wgrad-n256": weight_gradient(Dtype.F16, 256),
    "wgrad-nchw": weight_gradient(Dtype.F16, table="mixed", channels_first=True),
    "wgrad-deepbench": weight_gradient(Dtype.F16, table="deepbench"),
    "wgrad-mobilenet": weight_gradient(Dtype.F16, table="mobilenet"),
    "wgrad-depthwise": weight_gradient(Dtype.F16, table="depthwise"),
    "wgrad-depthwise-nchw": weight_gradient(Dtype.F16, table="depthwise", channels_first=True),
    "wgrad-mobilenet-f32": weight_gradient(Dtype.F32, table="mobilenet"),
}
ALL_WORK = WORK | PRODUCT_WORK | EXTRA_WORK


@dataclasses.dataclass
class Model:
    """The tables of its constants, each of which is wk_NAME_model in a file of src/cuda. For each kind of
    work, every how-manieth layer is measured, unless the family is modelled to take over `slack` times the
    best time."""

    tables: list[str]
    sample: dict[str, int]
    slack: float = math.inf


MODELS = {
    "conv_wgmma": Model(
        ["wgmma", "repack"],
        {"f16": 1, "f16-n1": 2, "f16-n256": 3, "s8": 1, "s4": 1, "fused": 1, "exact-fp8": 4, "nchw": 2}
        | {"deepbench": 3, "mixed-nchw": 2, "patches": 1, "patches-nchw": 1, "stem": 1, "first": 1, "odd": 1}
        | {"vit": 1, "vit-nchw": 1},
    ),
    "conv_depthwise": Model(["depthwise"], {"mixed": 1, "mobilenet": 1}),
    "conv_planar": Model(["planar"], {"mixed-nchw": 1, "one-channel": 1, "short-filter": 1}),
    "conv_line": Model(["line"], {"short-filter": 1, "dgrad-short": 1, "depthwise-nchw": 1}),
    "conv_banded": Model(["banded", "bricks"], {"mixed": 1, "mixed-nchw": 1, "mobilenet": 1}),
    "conv_grouped": Model(["grouped"], {"mixed": 1, "mixed-nchw": 1}),
    "conv_mma": Model(
        ["mma"],
        {"f16": 1, "f16-n1": 2, "f16-n256": 6, "s8": 4, "s4": 8, "tf32": 8, "nchw": 4}
        | {"deepbench": 5, "mixed": 1, "mixed-nchw": 2},
    ),
    "conv_stem": Model(
        ["stem"],
        {"mixed": 1, "mixed-nchw": 1, "mobilenet": 1, "unet3d": 1, "deepbench": 1}
        | {"deepbench-s8": 3, "deepbench-nchw": 4, "deepbench-tf32": 4},
    ),
    "conv_simt": Model(["simt"], {"f32": 1, "dilated-f32": 1, "dgrad-f32": 3}),
    # The other weight gradients share its second kernel, so it is fitted before them.
    "weight_gradient_wgmma": Model(
        ["wgmma_gradient", "gradient_adding"],
        {"wgrad": 1, "wgrad-tf32": 2, "wgrad-n256": 5, "wgrad-mixed": 1, "wgrad-deepbench": 6},
        slack=3,
    ),
    "weight_gradient_mma": Model(
        ["mma_gradient", "scattering"],
        {"wgrad": 2, "wgrad-tf32": 4, "wgrad-mixed": 1, "wgrad-nchw": 3, "wgrad-patches": 1},
        slack=3,
    ),
    "weight_gradient_patch": Model(
        ["patch_gradient"], {"wgrad-mixed": 1, "wgrad-nchw": 1, "wgrad-mobilenet": 2}, slack=3
    ),
    "weight_gradient_banded": Model(
        ["banded_gradient"],
        {
            "wgrad-mixed": 1,
            "wgrad-nchw": 1,
            "wgrad-mobilenet": 2,
            "wgrad-depthwise": 1,
            "wgrad-depthwise-nchw": 2,
        },
        slack=3,
    ),
    "weight_gradient_direct": Model(
        ["direct_gradient"],
        {"wgrad-mixed": 1, "wgrad-nchw": 1, "wgrad-mobilenet": 1, "wgrad-mobilenet-f32": 1, "wgrad-short": 1},
        slack=3,
    ),
    "weight_gradient_simt": Model(["simt_gradient"], {"wgrad-f32": 1, "wgrad-dilated": 1}),
}


def plan(device: Device, kind: str, layer: Layer, pin: str, effort: Effort, candidates: int = 1) -> Plan:
    work, library = ALL_WORK[kind], device.library
    is_product = isinstance(work, GradientWork | GemmWork)
    desc = describe_product(library, work, layer) if is_product else work.describe(library, layer, alpha=1)
    return device.plan(desc, pin=pin, effort=effort, tune_candidates=candidates)


def choices_of(planned: Plan) -> dict[str, float]:
    """As the tuner names them, without the way of dividing the problem."""
    return {choice.removeprefix("parts=whole "): time for choice, time in planned.choices().items()}


def problems_of(family: str) -> Iterator[tuple[str, Layer]]:
    for kind, step in MODELS[family].sample.items():
        yield from ((kind, layer) for layer in ALL_WORK[kind].layers()[::step])


def measure(device: Device, family: str, file: Path, candidates: int) -> None:
    def compile_ahead(kind: str, layer: Layer, pin: str) -> list[str]:
        with contextlib.suppress(Error), plan(device, kind, layer, pin, Effort.MODEL) as planned:
            choices = choices_of(planned)
            own = [one for one in choices if pin in one][:candidates]
            if own and choices[own[0]] <= MODELS[family].slack * min(choices.values()):
                return own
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

    def __post_init__(self) -> None:
        self.modelled = {
            choice: time for choice, time in choices_of(self.plan).items() if choice in self.times
        }

    def log_times(self) -> tuple[Vector, Vector]:
        """Modelled and measured. Some families offer only the stages or splits that are modelled best, so a
        choice can vanish as the constants move. It then keeps its latest time."""
        offered = choices_of(self.plan)
        self.modelled = {choice: offered.get(choice, time) for choice, time in self.modelled.items()}
        modelled, measured = np.log([(time, self.times[choice]) for choice, time in self.modelled.items()]).T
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


def find_table(name: str) -> tuple[Path, list[str]]:
    """Its file, and the names of its constants, which are in the order of their struct."""
    for source in SOURCES.rglob("*.c"):
        if found := re.search(
            rf" wk_{name}_model = {{(.*?)^}};", source.read_text(), re.MULTILINE | re.DOTALL
        ):
            return source, re.findall(r"\.([\w.]+) = ", found[1])
    raise LookupError(f"no file in {SOURCES} defines wk_{name}_model")


def constants_of(device: Device, table: str) -> "dict[str, ctypes.c_double]":
    """The library's own variables, by name."""
    first = ctypes.addressof(ctypes.c_double.in_dll(device.library.c, f"wk_{table}_model"))
    names = find_table(table)[1]
    return {name: ctypes.c_double.from_address(first + 8 * index) for index, name in enumerate(names)}


def fit(device: Device, family: str, file: Path, rounds: int) -> None:
    tables = {name: constants_of(device, name) for name in MODELS[family].tables}
    constants = [constant for each in tables.values() for constant in each.values()]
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
    for name, each in tables.items():
        print(f"wk_{name}_model, in {find_table(name)[0].relative_to(SOURCES)}")
        print(*(f"    .{field} = {constant.value:.3g}," for field, constant in each.items()), sep="\n")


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
