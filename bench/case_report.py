"""The sections for operations that are not sums of products: their names, their rows and their summary."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

# A section is the module bench/cases_NAME.py, whose cases(small) lists its rows.
CASE_GROUPS = {"memory": ["map", "reduce", "rows"], "attention": ["attention"]}
CASE_SECTIONS = [name for group in CASE_GROUPS.values() for name in group]

COPY, EAGER, TRITON = "copy", "PyTorch", "Triton"  # the copy moves as many bytes as the operation must
Targets = Mapping[str, tuple[float, float]]  # by peer, the bar and the goal for its time over ours

CASE_HEADING = f"{'microseconds':62}   tuned  default      rate  each peer's time over ours"


def verdict(meets_bar: bool, meets_goal: bool) -> str:
    return "MISSED" if not meets_bar else "goal" if meets_goal else "bar"


@dataclass
class CaseRow:
    name: str
    shape: str
    bytes_moved: int
    flops: float
    tuned_us: float | None
    default_us: float
    peer_us: dict[str, float]
    targets: Targets
    choice: str
    default_choice: str
    workspace_bytes: int

    @property
    def ours_us(self) -> float:
        return self.tuned_us or self.default_us

    def ratio(self, peer: str) -> float:
        return self.peer_us[peer] / self.ours_us

    def __str__(self) -> str:
        tuned = f"{self.tuned_us:8.1f}" if self.tuned_us else "-".rjust(8)
        rate = (
            f"{self.flops / self.ours_us / 1e6:4.0f} TF/s"
            if self.flops
            else f"{self.bytes_moved / self.ours_us / 1e6:4.2f} TB/s"
        )
        ratios = ", ".join(f"{peer} {self.ratio(peer):.2f}" for peer in self.peer_us)
        return f"{self.name:31} {self.shape:30}{tuned} {self.default_us:8.1f} {rate}  {ratios}  {self.choice}"


def peer_line(peer: str, target: tuple[float, float] | None, rows: list[CaseRow]) -> str:
    """Every row must meet the target, so one that lacks the peer leaves no verdict."""
    timed = [row for row in rows if peer in row.peer_us]
    line = f"  {peer:16}{len(timed):3} of {len(rows):<3}"
    if not timed:
        return line
    worst = min(timed, key=lambda row: row.ratio(peer))
    least, mean = worst.ratio(peer), statistics.geometric_mean(row.ratio(peer) for row in timed)
    line += f"{mean:6.2f} {least:6.2f} {worst.name:31} "
    if target:
        met = verdict(least >= target[0], least >= target[1]) if len(timed) == len(rows) else "-"
        line += f"{f'{target[0]:g}/{target[1]:g}':11}{met}"
    return line.rstrip()


def case_lines(name: str, rows: list[CaseRow]) -> list[str]:
    """A line for each peer and target: the geometric mean of its time over ours, and the worst row."""
    groups: dict[tuple[str, tuple[float, float] | None], list[CaseRow]] = {}
    for row in rows:
        for peer in dict.fromkeys([*row.targets, *row.peer_us]):
            groups.setdefault((peer, row.targets.get(peer)), []).append(row)
    heading = f"{name:18}rows        mean  worst {'':32}bar/goal"
    if defaults := [row.default_us / row.tuned_us for row in rows if row.tuned_us]:
        heading += (
            f"   (default plans take {statistics.geometric_mean(defaults):.3f} of the tuned ones' time)"
        )
    return [heading, *(peer_line(*key, its_rows) for key, its_rows in groups.items())]
