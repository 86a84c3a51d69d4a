"""Measures configurations of conv_wgmma, and fits the constants of its cost model to them.

`measure` needs a Hopper GPU. `fit` needs a library built with -DWK_FIT_MODEL and no GPU; it prints the
constants in the order of src/cuda/families/wgmma_cost.c. docs/performance.md has the commands."""

import argparse
import ctypes
import dataclasses
import json
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from support.python.binding import Device, Dtype, Effort, Error, Library, Plan, conv_desc

from .layers import TABLES, Layer, logical, read_layers

CANDIDATES = 150
SOURCE = Path(__file__).parents[1] / "src/cuda/families/wgmma_cost.c"
Vector = NDArray[np.float64]


def plan(device: Device, dtype: Dtype, layer: Layer, effort: Effort) -> Plan:
    x, w, y = (device.library.channels_last(dtype, logical(one)) for one in (layer.x, layer.w, layer.y))
    stride, dilation = (*layer.stride, 1), (*layer.dilation, 1)
    desc = conv_desc(
        x,
        w,
        y,
        stride=stride,
        dilation=dilation,
        pad_before=layer.pad,
        pad_after=layer.pad,
        filter_is_packed=dtype == Dtype.S4,
    )
    return device.plan_conv(desc, pin="family=conv_wgmma", effort=effort, tune_candidates=CANDIDATES)


def measure(device: Device, file: Path) -> None:
    layers = read_layers(TABLES / "cutlass09.csv")
    problems = [(Dtype.F16, layer.at_batch(batch)) for batch in (1, 256) for layer in layers]
    problems += [(dtype, layer) for dtype in (Dtype.F16, Dtype.S8, Dtype.S4) for layer in layers]
    problems += [(Dtype.F16, layer) for layer in read_layers(TABLES / "deepbench.csv")[::3]]
    with file.open("a") as out:
        for dtype, layer in problems:
            try:
                with plan(device, dtype, layer, Effort.TUNE) as tuned:
                    lines = re.findall(r"^timed: (\S+) us, .* us: (.*)$", tuned.explanation, re.MULTILINE)
            except Error as error:
                print(f"{layer}: {error}")
                continue
            times = {choice: float(time) for time, choice in lines}
            print(json.dumps([dtype.name, dataclasses.astuple(layer), times]), file=out, flush=True)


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


def fit(device: Device, file: Path, rounds: int) -> None:
    names = re.findall(r"^    \.(\w+) = ", SOURCE.read_text(), re.MULTILINE)
    constants = (ctypes.c_double * len(names)).in_dll(device.library.c, "wk_wgmma_model")
    problems = []
    for line in file.read_text().splitlines():
        dtype, fields, times = json.loads(line)
        layer = Layer(*(tuple(one) if isinstance(one, list) else one for one in fields))  # type: ignore[arg-type]
        problems.append(Problem(plan(device, Dtype[dtype], layer, Effort.REUSE), times))
    start = logs = np.log(constants[:])

    def residuals(at: Vector) -> Vector:
        constants[:] = np.exp(at).tolist()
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
    for name, value in zip(names, np.exp(logs), strict=True):
        print(f"    .{name} = {value:.3g},")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python3 -m bench.model", description=__doc__)
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("file", type=Path, help="the measurements, a problem on each line")
    parser.add_argument("--rounds", type=int, default=5, help="of fitting")
    arguments = parser.parse_args()
    with Library().open("cuda") as opened:
        if arguments.action == "measure":
            measure(opened, arguments.file)
        else:
            fit(opened, arguments.file, arguments.rounds)
