"""The results of a run, and their summary beside the targets."""

import statistics
from dataclasses import dataclass, field

from .work import WORK

# What is measured on the host: its description, the bar and the goal. Less is better.
HOST = {
    "run_above_bare_us": ("host time of a run above cuLaunchKernel, us", 2, 0.5),
    "first_plan_s": ("first plan, empty cache, s", 1, 0.4),
    "slowest_cold_plan_s": ("  the slowest of four kinds of layer", 1, 0.4),
    "reuse_median_ms": ("new image size with reuse, median, ms", 0.5, 0.1),
    "reuse_worst_ms": ("  the worst", 0.5, 0.1),
    "reuse_compiled": ("  sizes that had to compile", 0, 0),
    "library_mb": ("libwarpknit.so, MB", 3, 3),
}
DEFAULT_BAR, DEFAULT_GOAL = 1.10, 1.03  # the default plan's time over the tuned one's

ROW_HEADING = f"{'microseconds':28}  floor  cuDNN  tuned default no-PDL  ratio  choice"


@dataclass
class Row:
    layer: str
    shape: str
    floor_us: float
    peer_us: float
    tuned_us: float
    default_us: float
    no_overlap_us: float  # tuned, without programmatic dependent launch
    peer: str
    choice: str
    default_choice: str
    workspace_bytes: int

    @property
    def ratio(self) -> float:
        return self.peer_us / self.tuned_us

    def __str__(self) -> str:
        times = f"{self.floor_us:6.1f} {self.peer_us:6.1f} {self.tuned_us:6.1f} {self.default_us:7.1f}"
        times += f" {self.no_overlap_us:6.1f}"
        return f"{self.layer:8}{self.shape:20} {times} {self.ratio:6.2f}  {self.choice}"


@dataclass
class Results:
    machine: dict[str, str] = field(default_factory=dict)
    host: dict[str, float] = field(default_factory=dict)
    rows: dict[str, list[Row]] = field(default_factory=dict)  # by section, as are the next two
    failures: dict[str, list[str]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    cudnn_int8_us: dict[str, dict[str, float]] = field(default_factory=dict)  # by layer and API
    notes: list[str] = field(default_factory=list)

    def fail(self, section: str, reason: str) -> None:
        self.failures.setdefault(section, []).append(reason)
        print(f"FAILED {reason}")


def verdict(meets_bar: bool, meets_goal: bool) -> str:
    return "MISSED" if not meets_bar else "goal" if meets_goal else "bar"


def speed_line(name: str, rows: list[Row], complete: bool) -> str:
    work, worst = WORK[name], min(rows, key=lambda row: row.ratio)
    mean = statistics.geometric_mean(row.ratio for row in rows)
    no_overlap = statistics.geometric_mean(row.peer_us / row.no_overlap_us for row in rows)
    default = statistics.geometric_mean(row.default_us / row.tuned_us for row in rows)

    targets = speed_verdict = ""
    if work.bar and work.goal:
        targets = f"{work.bar:g}/{work.goal:g}" + (f", worst {work.worst_bar:g}" if work.worst_bar else "")
        speed_verdict = verdict(mean >= work.bar and worst.ratio >= (work.worst_bar or 0), mean >= work.goal)
    default_verdict = verdict(default <= DEFAULT_BAR, default <= DEFAULT_GOAL)
    if not complete:
        speed_verdict = default_verdict = "-"
    return (
        f"{name:12}{len(rows):6} {mean:6.2f} {worst.ratio:6.2f} {worst.layer:8}{no_overlap:6.2f}  "
        f"{targets:21}{speed_verdict:7}{default:8.3f} {default_verdict}"
    )


def summary(results: Results, layer_count: int) -> str:
    """A section gets a verdict only if it has a row for each of the table's `layer_count` layers."""
    lines = [", ".join(f"{name} {value}" for name, value in results.machine.items())]
    if any(results.rows.values()):
        lines += [
            "cuDNN's time over ours, tuned: geometric mean, worst layer, and mean without dependent launch.",
            f"Last, the default plan's time over the tuned one's (bar/goal {DEFAULT_BAR}/{DEFAULT_GOAL}).",
            f"{'':12}layers   mean  worst {'':8}no-PDL  {'bar/goal':28} default",
        ]
    lines += [speed_line(name, rows, len(rows) == layer_count) for name, rows in results.rows.items() if rows]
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
