"""The results of a run, and their summary beside the targets."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from .case_report import CaseRow, case_lines, verdict
from .work import WORK, Peer, Work

# What is measured on the host: its description, the bar and the goal. Less is better.
HOST = {
    "run_above_bare_us": ("host time of a run above cuLaunchKernel, us", 2, 0.5),
    "launcher_above_bare_us": ("host time of WK_LAUNCH above cuLaunchKernel, us", 1, 0.3),
    "first_plan_s": ("first plan, empty cache, s", 1, 0.4),
    "slowest_cold_plan_s": ("  the slowest of four kinds of layer", 1, 0.4),
    "reuse_median_ms": ("new image size with reuse, median, ms", 0.5, 0.1),
    "reuse_worst_ms": ("  the worst", 0.5, 0.1),
    "reuse_compiled": ("  sizes that had to compile", 0, 0),
    "library_mb": ("libwarpknit.so, MB", 3, 3),
    "pipeline_transfers_over_slowest": ("pipeline over its slowest stage: transfers", 1.15, 1.15),
    "pipeline_balanced_over_slowest": ("  with three like stages", 1.15, 1.15),
    "pipeline_kernel_over_slowest": ("  where the kernel is slowest", 1.15, 1.15),
    "pipeline_pageable_over_slowest": ("  from pageable memory", 1.15, 1.15),
}
DEFAULT_BAR, DEFAULT_GOAL = 1.10, 1.03  # the default plan's time over the tuned one's


def row_heading(work: Work) -> str:
    return (
        f"The peer is {work.peer.value}. Best is the ratio to its better layout, where both are timed.\n"
        f"{'microseconds':40}   floor    peer   tuned default  no-PDL  ratio   best  choice"
    )


def figure(value: float | None, width: int, places: int) -> str:
    return "-".rjust(width) if value is None else f"{value:{width}.{places}f}"


@dataclass
class Row:
    """What was not measured is None."""

    layer: str
    shape: str
    floor_us: float | None
    peer_us: float
    tuned_us: float | None
    default_us: float
    no_overlap_us: float | None  # the plan that counts, without programmatic dependent launch
    peer: str
    choice: str
    default_choice: str
    workspace_bytes: int
    best_peer_us: float | None = None  # in either layout

    @property
    def ours_us(self) -> float:
        return self.tuned_us or self.default_us

    @property
    def ratio(self) -> float:
        return self.peer_us / self.ours_us

    def __str__(self) -> str:
        times = (self.floor_us, self.peer_us, self.tuned_us, self.default_us, self.no_overlap_us)
        ratios = (self.ratio, self.best_peer_us and self.best_peer_us / self.ours_us)
        figures = [*(figure(one, 7, 1) for one in times), *(figure(one, 6, 2) for one in ratios)]
        return f"{self.layer:13}{self.shape:27} {' '.join(figures)}  {self.choice}"


@dataclass
class Results:
    machine: dict[str, str] = field(default_factory=dict)
    host: dict[str, float] = field(default_factory=dict)
    rows: dict[str, list[Row]] = field(default_factory=dict)  # by section, as are the next three
    cases: dict[str, list[CaseRow]] = field(default_factory=dict)
    failures: dict[str, list[str]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    cudnn_int8_us: dict[str, dict[str, float]] = field(default_factory=dict)  # by layer and API
    notes: list[str] = field(default_factory=list)

    def fail(self, section: str, reason: str) -> None:
        self.failures.setdefault(section, []).append(reason)
        print(f"FAILED {reason}")


def mean_of(ratios: Iterable[float | None]) -> float | None:
    """Geometric, of those that were measured."""
    known = [ratio for ratio in ratios if ratio]
    return statistics.geometric_mean(known) if known else None


def pair(bar: float | None, goal: float | None) -> str:
    return "/".join(f"{target:.3g}" for target in (bar, goal) if target)


def speed_line(name: str, rows: list[Row]) -> str:
    """A section gets a verdict only if it has a row for each of its layers."""
    work, worst = WORK[name], min(rows, key=lambda row: row.ratio)
    mean = statistics.geometric_mean(row.ratio for row in rows)
    no_overlap = mean_of(row.no_overlap_us and row.peer_us / row.no_overlap_us for row in rows)
    best = mean_of(row.best_peer_us and row.best_peer_us / row.ours_us for row in rows)
    default = mean_of(row.tuned_us and row.default_us / row.tuned_us for row in rows)

    targets = pair(work.bar, work.goal)
    if work.worst_bar:
        targets += f", worst {pair(work.worst_bar, work.worst_goal)}"
    meets_bar = mean >= (work.bar or 0) and worst.ratio >= (work.worst_bar or 0)
    meets_goal = mean >= (work.goal or math.inf) and worst.ratio >= (work.worst_goal or 0)
    speed_verdict = verdict(meets_bar, meets_goal) if work.bar else ""
    default_verdict = verdict(default <= DEFAULT_BAR, default <= DEFAULT_GOAL) if default else "-"
    if len(rows) != len(work.layers()):
        speed_verdict = default_verdict = "-"
    return (
        f"{name:23}{len(rows):4} {mean:6.2f} {worst.ratio:6.2f} {worst.layer:13}{figure(no_overlap, 6, 2)} "
        f"{figure(best, 6, 2)}  {targets:23}{speed_verdict:7}{figure(default, 8, 3)} {default_verdict}"
    )


def section_lines(name: str, rows: list[Row]) -> list[str]:
    work, lines = WORK[name], [speed_line(name, rows)]
    if work.peer != Peer.CUDNN:
        lines.append(f"  against {work.peer.value}")
    for row in rows:
        if row.layer in work.row_targets:
            bar, goal = work.row_targets[row.layer]
            met = verdict(row.ratio >= bar, row.ratio >= goal)
            lines.append(f"  {row.layer:25} {row.ratio:6.2f}{'':36}{pair(bar, goal):23}{met}")
    return lines


def summary(results: Results) -> str:
    lines = [", ".join(f"{name} {value}" for name, value in results.machine.items())]
    if any(results.rows.values()):
        lines += [
            "The peer's time over ours, tuned where the last figure is given: geometric mean, worst layer,",
            "mean without dependent launch, and mean against the peer's better layout.",
            f"Last, the default plan's time over the tuned one's (bar/goal {DEFAULT_BAR}/{DEFAULT_GOAL}).",
            f"{'':21}layers   mean  worst {'':13}no-PDL   best  {'bar/goal':30} default",
        ]
    lines += [line for name, rows in results.rows.items() if rows for line in section_lines(name, rows)]
    lines += [line for name, rows in results.cases.items() if rows for line in case_lines(name, rows)]
    for key, (what, bar, goal) in HOST.items():
        if (value := results.host.get(key)) is not None:
            lines.append(
                f"{what:45}{value:8.3f}  {f'{bar:g}/{goal:g}':21}{verdict(value <= bar, value <= goal)}"
            )
    lines += [f"Note: {note}" for note in results.notes]
    lines += [
        f"FAILED {name} ({len(reasons)}): {reasons[0][:300]}" for name, reasons in results.failures.items()
    ]
    return "\n".join(lines)
