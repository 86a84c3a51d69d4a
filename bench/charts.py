"""Bars of ratios, and a roofline, as SVG that needs no style sheet."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .markup import Markup, tag

INK, FAINT, GRID, FASTER, SLOWER, TARGET = "#1c2430", "#66707d", "#e3e7ec", "#2b6fbb", "#d9622b", "#2c8a5a"
PALETTE = (FASTER, SLOWER, TARGET, "#8a56b8", "#b8930f", "#1b9aaa", "#c2457f", FAINT)
FONT = "system-ui, Helvetica, Arial, sans-serif"
WIDTH, ROW_HEIGHT = 880, 22


@dataclass(frozen=True)
class Bar:
    label: str
    detail: str
    ratio: float
    remark: str
    hint: str = ""  # for whoever points at it
    spread: tuple[float, float] | None = None
    target: float | None = None


@dataclass(frozen=True)
class Point:
    hint: str
    group: str
    operations_per_byte: float
    operations_per_s: float


@dataclass(frozen=True)
class LogAxis:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        return self.start + (self.end - self.start) * math.log(value / self.low, self.high / self.low)

    def ticks(self, base: float) -> list[float]:
        first, last = (math.log(value, base) for value in (self.low, self.high))
        powers = range(math.floor(first), math.ceil(last) + 1)
        steps = (1, 2, 5) if base == 10 and last - first < 2.5 else (1,)
        values = (step * base**power for power in powers for step in steps)
        return [value for value in values if self.low <= value <= self.high]


def text(words: str, x: float, y: float, fill: str = INK, **more: object) -> Markup:
    return tag("text", words, x=x, y=y, fill=fill, **more)


def line(x1: float, y1: float, x2: float, y2: float, stroke: str = GRID, **more: object) -> Markup:
    return tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **more)


def picture(width: int, height: int, description: str, parts: Sequence[Markup]) -> Markup:
    """It has its own background, so that it can be read on a dark page too."""
    frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width} {height}", "width": width}
    background = tag("rect", width=width, height=height, rx=6, fill="#fff")
    return tag(
        "svg", background, *parts, role="img", aria_label=description, font_family=FONT, font_size=12, **frame
    )


def shortened(words: str, length: int) -> str:
    return words if len(words) <= length else words[: length - 1] + "…"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1}f}\N{MULTIPLICATION SIGN}"


def bar_row(bar: Bar, axis: LogAxis, y: float, is_headline: bool) -> Markup:
    left, right = sorted((axis(1), axis(bar.ratio)))
    colour = FASTER if bar.ratio >= 1 else SLOWER
    parts = [
        tag("title", bar.hint or bar.label),
        text(shortened(bar.label, 42 if is_headline else 23), 16, y + 4),
        text(shortened(bar.detail, 28), 176, y + 4, FAINT),
        tag("rect", x=left, y=y - 7, width=max(right - left, 1), height=14, rx=2, fill=colour),
        text(times(bar.ratio), 726, y + 4, colour, text_anchor="end", font_weight="bold"),
        text(shortened(bar.remark, 22), WIDTH - 16, y + 4, FAINT, text_anchor="end"),
    ]
    if bar.spread:
        worst, best = map(axis, bar.spread)
        parts += [line(worst, y, best, y, INK), *(line(x, y - 3, x, y + 3, INK) for x in (worst, best))]
    if bar.target:
        parts.append(line(axis(bar.target), y - 10, axis(bar.target), y + 10, TARGET, stroke_width=2))
    return tag("g", *parts)


def ratio_chart(bars: Sequence[Bar], title: str = "", subtitle: str = "") -> Markup:
    """Bars start at 1 on a logarithmic axis, so that twice as slow looks as long as twice as fast."""
    values = [value for bar in bars for value in (bar.ratio, bar.target or 1, *(bar.spread or ()))]
    axis = LogAxis(min(*values, 0.8) / 1.05, max(*values, 2) * 1.05, 300 if title else 376, 672)
    top = 80 if title else 24
    bottom = top + ROW_HEIGHT * len(bars)
    parts = [text(title, 16, 28, font_size=17, font_weight="bold"), text(subtitle, 16, 48, FAINT)]
    for tick in axis.ticks(2 ** math.ceil(math.log2(axis.high / axis.low) / 7)):
        label = f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}"
        parts.append(line(axis(tick), top, axis(tick), bottom, FAINT if tick == 1 else GRID))
        parts.append(
            text(f"{label}\N{MULTIPLICATION SIGN}", axis(tick), top - 6, FAINT, text_anchor="middle")
        )
    parts += [bar_row(bar, axis, top + ROW_HEIGHT * (i + 0.5), bool(title)) for i, bar in enumerate(bars)]
    return picture(WIDTH, bottom + 12, title or "ratios of times", parts)


def roofline(
    title: str, points: Sequence[Point], peak: float, bytes_per_s: float, colours: Mapping[str, str]
) -> Markup:
    width, height, ridge = WIDTH // 2 - 6, 330, peak / bytes_per_s
    across, up = [one.operations_per_byte for one in points], [one.operations_per_s for one in points]
    x = LogAxis(min(*across, ridge / 8) / 1.5, max(*across, ridge * 4) * 1.5, 56, width - 14)
    y = LogAxis(min(*up, x.low * bytes_per_s) / 1.5, max(*up, peak) * 2, height - 44, 38)
    parts = [text(title, 12, 22, font_size=14, font_weight="bold")]
    for tick in x.ticks(10):
        parts.append(line(x(tick), y.start, x(tick), y.end))
        parts.append(text(f"{tick:g}", x(tick), y.start + 15, FAINT, text_anchor="middle"))
    for tick in y.ticks(10):
        parts.append(line(x.start, y(tick), x.end, y(tick)))
        parts.append(text(f"{tick / 1e12:g}", x.start - 5, y(tick) + 4, FAINT, text_anchor="end"))
    sideways = f"translate(16 {(y.start + y.end) / 2}) rotate(-90)"
    ceilings = f"{bytes_per_s / 1e12:.1f} TB/s, {peak / 1e12:.0f} TOP/s"
    parts += [
        line(x.start, y.start, x.end, y.start, FAINT),
        text("operations a byte", (x.start + x.end) / 2, height - 10, FAINT, text_anchor="middle"),
        text("TOP/s", 0, 0, FAINT, text_anchor="middle", transform=sideways),
        line(x.start, y(x.low * bytes_per_s), x(ridge), y(peak), INK, stroke_width=2),
        line(x(ridge), y(peak), x.end, y(peak), INK, stroke_width=2),
        text(ceilings, x.end, y(peak) - 8, text_anchor="end"),
    ]
    for one in points:
        place = {"cx": x(one.operations_per_byte), "cy": y(one.operations_per_s), "r": 3.2}
        parts.append(
            tag("circle", tag("title", one.hint), fill=colours[one.group], fill_opacity=0.7, **place)
        )
    return picture(width, height, f"roofline: {title}", parts)
