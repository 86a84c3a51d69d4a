"""Makes the benchmark's report from files that `python3 -m bench --json` wrote: one HTML page that needs
nothing else, and its headline chart as an SVG file of the same name."""

import argparse
import itertools
import json
import math
import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.python.binding import Dtype, Gradient, Math

from .case_report import COPY, CaseRow, verdict
from .charts import FONT, PALETTE, WIDTH, Bar, Point, ratio_chart, roofline, times
from .cpu_work import CPU_WORK
from .files import write_whole
from .layers import BITS, F32_OPERATIONS_PER_US, OPERATIONS_PER_US, bytes_per_us
from .markup import Markup, tag
from .product_work import PRODUCT_GROUPS, PRODUCT_WORK
from .report import HOST, Results, Row
from .work import GROUPS, WORK

ALL_WORK = WORK | PRODUCT_WORK | CPU_WORK
GROUP_OF = {name: group for group, members in (GROUPS | PRODUCT_GROUPS).items() for name in members}
FOLDED_ROWS = 40  # a longer table starts closed

# Fixed beforehand, so that it shows losses as well. A section with several peers stands against the best.
HEADLINE = {
    "f16": "Convolution, f16, batch 32",
    "f16-n1": "Convolution, f16, batch 1",
    "f16-n256": "Convolution, f16, batch 256",
    "s8": "Convolution, int8",
    "s4": "Convolution, int4 (against int8)",
    "tf32": "Convolution, tf32",
    "f32": "Convolution, exact f32",
    "mixed": "Common and awkward layers",
    "mixed-nchw": "The same, channels first",
    "deepbench": "DeepBench convolutions",
    "mobilenet": "MobileNet",
    "dgrad": "Data gradient, f16",
    "wgrad": "Weight gradient, f16",
    "gemm-bf16": "Large matrix products, bf16",
    "gemm-deep": "DeepBench matrix products",
    "attention": "Attention",
    "map": "Maps and transposes",
    "reduce": "Reductions, histograms and pooling",
    "rows": "Softmax and norms",
}

HEADLINE_KEY = "The peer's time over ours. A bar is a table's geometric mean, and its line spans the rows."
ROOFLINE_KEY = "A point is one of our rows, with its operands counted once, under Hopper's measured ceilings."
TABLES_KEY = "The peer's time over ours. A green mark is a row's target. Point at a row for its kernel."

META = """<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
STYLE = f"""
body {{ font: 15px/1.5 {FONT}; color: #1c2430; background: #f3f5f8; }}
body {{ max-width: {WIDTH}px; margin: 32px auto; }}
h1 {{ margin-bottom: 0; }}
h2 {{ margin: 36px 0 4px; }}
p {{ margin: 4px 0 12px; color: #4d5866; }}
svg {{ max-width: 100%; display: block; }}
details, table {{ background: #fff; border-radius: 6px; margin: 10px 0; }}
summary {{ padding: 10px 16px; cursor: pointer; }}
table {{ width: 100%; border-spacing: 0; padding: 8px 0; font-size: 13px; }}
td, th {{ padding: 3px 16px; text-align: right; }}
td:first-child, th:first-child {{ text-align: left; white-space: pre; }}
li {{ overflow-wrap: anywhere; }}
.panels {{ display: flex; flex-wrap: wrap; gap: 12px; }}
.goal, .bar {{ color: #23754b; }}
.MISSED {{ color: #b8480f; }}
"""


@dataclass(frozen=True)
class Table:
    section: str
    peer: str
    bars: list[Bar]
    expected_rows: int = 0
    mean_target: float | None = None

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(bar.ratio for bar in self.bars)

    @property
    def spread(self) -> tuple[float, float]:
        return min(bar.ratio for bar in self.bars), max(bar.ratio for bar in self.bars)

    @property
    def count(self) -> str:
        rows = len(self.bars)
        if rows < self.expected_rows:
            return f"{rows} of {self.expected_rows} rows"
        return f"{rows} rows" if rows > 1 else "1 row"


def read_results(paths: Sequence[Path]) -> Results:
    """A later file's sections replace an earlier one's. Raises ValueError, naming the file."""
    results = Results()
    for path in paths:
        try:
            add_document(results, json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"{path} cannot be used ({type(error).__name__}: {error})") from error
    return results


def add_document(results: Results, document: dict[str, Any]) -> None:
    if document["schema"] != 1:
        raise ValueError(f"its schema is {document['schema']}; it must be 1")
    gpus = {machine["gpu"] for machine in (results.machine, document["machine"]) if "gpu" in machine}
    if len(gpus) > 1:
        raise ValueError(f"one report cannot hold both {' and '.join(sorted(gpus))}")
    results.machine |= document["machine"]
    results.host |= {name: float(value) for name, value in document["host"].items()}
    results.rows |= {name: [Row(**row) for row in rows] for name, rows in document["rows"].items()}
    results.cases |= {
        name: [CaseRow(**row) for row in rows] for name, rows in document.get("cases", {}).items()
    }
    kept = {name: reasons for name, reasons in results.failures.items() if name not in document["seconds"]}
    results.failures = kept | document["failures"]
    results.notes += document["notes"]
    list(tables(results))  # fails on a time that is no positive number


def peer_name(section: str, row: Row) -> str:
    work = ALL_WORK.get(section)
    return work.peer.value if work and section not in PRODUCT_WORK else row.peer


def timed_bar(name: str, row: Row | CaseRow, peer_us: float, target: float | None) -> Bar:
    if not (0 < row.ours_us < math.inf and 0 < peer_us < math.inf):
        raise ValueError(f"the times of {name} are {row.ours_us} and {peer_us}; they must be positive")
    remark = " / ".join(f"{us:.{int(us < 1000)}f}" for us in (peer_us, row.ours_us)) + " µs"
    return Bar(
        name, row.shape, peer_us / row.ours_us, remark, f"{name} {row.shape}\n{row.choice}", target=target
    )


def tables(results: Results) -> Iterator[Table]:
    for section, rows in results.rows.items():
        work = ALL_WORK.get(section)
        targets = {name: bar for name, (bar, _) in work.row_targets.items()} if work else {}
        least = work.worst_bar if work else None
        if bars := [timed_bar(row.layer, row, row.peer_us, targets.get(row.layer, least)) for row in rows]:
            yield Table(
                section,
                peer_name(section, rows[0]),
                bars,
                len(work.layers()) if work else 0,
                work.bar if work else None,
            )
    for section, cases in results.cases.items():
        for peer in dict.fromkeys(peer for row in cases for peer in row.peer_us):
            timed = [(row, row.targets.get(peer, [None])[0]) for row in cases if peer in row.peer_us]
            bars = [timed_bar(row.name, row, row.peer_us[peer], target) for row, target in timed]
            yield Table(section, peer, bars, len(cases))


def headline(results: Results) -> Markup | None:
    # A section's last table stays: the best peer among those that were timed on most of its rows.
    ranked = sorted(tables(results), key=lambda one: (2 * len(one.bars) > one.expected_rows, -one.mean))
    shown = {one.section: one for one in ranked if one.peer != COPY}
    bars = [
        Bar(title, "", one.mean, f"{one.peer}, {one.count}", spread=one.spread)
        for section, title in HEADLINE.items()
        if (one := shown.get(section))
    ]
    title = f"How many times faster warpknit is, on {results.machine.get('gpu', 'a GPU')}"
    return ratio_chart(bars, title, HEADLINE_KEY) if bars else None


def ceiling(dtype: Dtype, mode: Math) -> tuple[str, float]:
    """Its name, and its operations a second."""
    if dtype == Dtype.F32 and mode != Math.TF32:
        return "Exact f32", F32_OPERATIONS_PER_US * 1e6
    names = {32: "tf32", 16: "f16 and bf16"}
    return names.get(BITS[dtype], "8 and 4 bits"), OPERATIONS_PER_US[BITS[dtype]] * 1e6


def point(section: str, name: str, operations: float, moved: float, microseconds: float) -> Point:
    rate = operations / microseconds * 1e6
    hint = f"{section}: {name}, {rate / 1e12:.3g} TOP/s, {moved / microseconds / 1e6:.3g} TB/s"
    return Point(hint, GROUP_OF.get(section, section), operations / moved, rate)


def points(results: Results) -> Iterator[tuple[tuple[str, float], Point]]:
    """Of the rows that multiply, each with its ceiling."""
    for section, rows in results.rows.items():
        work = ALL_WORK.get(section)
        if not work or section in CPU_WORK or getattr(work, "gradient", None) == Gradient.BIAS_GRADIENT:
            continue
        layers = {(layer.name, str(layer)): layer for layer in work.layers()}
        for row in rows:
            if layer := layers.get((row.layer, row.shape)):
                operations, moved = 2 * math.prod(layer.y) * layer.terms, layer.bytes_needed(work.dtype)
                yield (
                    ceiling(work.dtype, work.math),
                    point(section, row.layer, operations, moved, row.ours_us),
                )
    for section, cases in results.cases.items():
        for case in cases:
            dtype = Dtype.__members__.get(case.shape.partition(" ")[0].upper())
            if case.flops and case.bytes_moved and dtype in BITS:
                yield (
                    ceiling(dtype, Math.DEFAULT),
                    point(section, case.name, case.flops, case.bytes_moved, case.ours_us),
                )


def rooflines(results: Results) -> list[Markup]:
    panels: dict[tuple[str, float], list[Point]] = {}
    for key, one in points(results):
        panels.setdefault(key, []).append(one)
    if not panels:
        return []
    groups = dict.fromkeys(one.group for panel in panels.values() for one in panel)
    colours = dict(zip(groups, itertools.cycle(PALETTE)))
    bandwidth = bytes_per_us(results.machine.get("gpu", "")) * 1e6
    legend = [
        tag("span", f"● {group}", style=f"color: {colour}; margin-right: 16px")
        for group, colour in colours.items()
    ]
    charts = [roofline(name, panel, peak, bandwidth, colours) for (name, peak), panel in panels.items()]
    return [
        tag("h2", "Roofline"),
        tag("p", ROOFLINE_KEY),
        tag("p", *legend),
        tag("div", *charts, class_="panels"),
    ]


def details(table: Table) -> Markup:
    words = f" against {table.peer}: mean {times(table.mean)}, worst {times(table.spread[0])}, {table.count}"
    if table.mean_target:
        words += f"; the mean's bar is {times(table.mean_target)}"
    state = {"open": ""} if len(table.bars) <= FOLDED_ROWS else {}
    return tag("details", tag("summary", tag("b", table.section), words), ratio_chart(table.bars), **state)


def host_table(results: Results) -> Markup:
    rows = [tag("tr", *(tag("th", word) for word in ("Less is better", "Measured", "Bar", "Goal", "Meets")))]
    for key, (what, bar, goal) in HOST.items():
        if (value := results.host.get(key)) is not None:
            met = verdict(value <= bar, value <= goal)
            figures = (tag("td", f"{figure:.3g}") for figure in (value, bar, goal))
            rows.append(tag("tr", tag("td", what), *figures, tag("td", met, class_=met)))
    return tag("table", *rows)


def listed(heading: str, items: Sequence[str]) -> list[Markup]:
    return [tag("h2", heading), tag("ul", *(tag("li", item) for item in items))] if items else []


def page(results: Results) -> str:
    failures = [f"{name}: {reason}" for name, reasons in results.failures.items() for reason in reasons]
    body = [
        tag("h1", "warpknit benchmarks"),
        tag("p", ", ".join(f"{name} {value}" for name, value in results.machine.items())),
        headline(results) or "",
        *listed("Failures", failures),
        *rooflines(results),
    ]
    if results.host:
        body += [tag("h2", "On the host"), host_table(results)]
    if shown := list(tables(results)):
        body += [tag("h2", "Tables"), tag("p", TABLES_KEY), *map(details, shown)]
    body += listed("Notes", results.notes)
    head = tag("head", Markup(META), tag("title", "warpknit benchmarks"), tag("style", Markup(STYLE)))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def html_path(text: str) -> Path:
    path = Path(text)
    if path.suffix != ".html" or path.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text} must be a .html file in a folder that can be written")
    return path


def write_report(results: Results, path: Path) -> None:
    write_whole(path, page(results))
    print(f"wrote {path}")
    if chart := headline(results):
        write_whole(path.with_suffix(".svg"), chart + "\n")
        print(f"wrote {path.with_suffix('.svg')}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.page", description=__doc__)
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE.json",
        help="of one GPU; later sections replace earlier ones",
    )
    parser.add_argument("--html", type=html_path, required=True, metavar="FILE.html")
    arguments = parser.parse_args()
    try:
        results = read_results(arguments.files)
    except ValueError as error:
        parser.error(str(error))
    write_report(results, arguments.html)


if __name__ == "__main__":
    main()
