"""Reductions, pooling and histograms to try. Each result is held against both NumPy and the reference."""

import ctypes
import itertools
import math
from dataclasses import dataclass

import numpy as np

import operations
from cases import Report
from operations import ARGS_OF, describe
from support.python.header import HistogramDesc, PoolDesc, PoolKind, ReduceDesc, ReduceOp
from targets import BUILD
from tensors import FLOATS, HostTensor, range_of

EPSILONS = {"f32": 2**-19, "f16": 2**-10, "bf16": 2**-7}


class Trial:
    """A subclass has a name, a shape, a dtype and a layout, and outputs(), settings() and by_numpy(x)."""

    def x(self):
        return HostTensor(self.dtype, self.shape, self.layout)

    def descriptor(self):
        return describe(self.desc_type, x=self.x(), **self.outputs(), **self.settings())

    def data(self):
        """Whole numbers, which sum exactly and often tie."""
        reach = (
            range(-40, 41)
            if self.dtype in FLOATS
            else range(3)
            if self.dtype == "bool"
            else range_of(self.dtype)
        )
        return np.random.default_rng(self.shape).integers(reach.start, reach.stop, self.shape)

    def choices(self, device, **options):
        with device.plan(self.descriptor(), **options) as plan:
            return list(plan.choices())

    def wrong_by_reference(self, x, results, budget=2**63 - 1):
        outputs, reports = self.outputs(), (Report * 2)()
        for name, values in results.items():
            outputs[name].assign(values)
        args = ARGS_OF[self.desc_type](
            **{name: one.bytes.ctypes.data for name, one in (outputs | {"x": x}).items()}
        )
        check = getattr(ctypes.CDLL(str(BUILD / "libwarpknit_reference.so")), f"ref_{self.name}_check")
        check(
            ctypes.byref(self.descriptor()),
            ctypes.byref(args),
            *[ctypes.c_int64(budget)][: self.name != "histogram"],
            reports,
        )
        assert all(report.checked > 0 or report.elements == 0 for report in reports)
        return [
            f"{one.wrong} wrong; {one.index[:]} is {one.got}, not {one.expected}"
            for one in reports
            if one.wrong
        ]

    def run(self, device, values, budget=2**63 - 1, **options):
        """Gives x as it was held, and the results, which the reference has passed."""
        x = self.x()
        x.assign(values)
        results = operations.run(device, self.descriptor(), {"x": x}, self.outputs(), **options)
        assert self.wrong_by_reference(x, results, budget) == [], (self, options)
        return x.values(x.bytes), results

    def check(self, device, values=None, **options):
        x, results = self.run(device, self.data() if values is None else values, **options)
        with np.errstate(all="ignore"):
            expected = self.by_numpy(x != 0 if self.dtype == "bool" else x)
        for name, output in self.outputs().items():
            epsilon = EPSILONS.get(output.dtype, 0)
            atol = 2**-19 * np.abs(x[np.isfinite(x)]).max(initial=0) if epsilon else 0
            np.testing.assert_allclose(
                results[name],
                np.asarray(expected[name], np.float64),
                epsilon,
                atol,
                err_msg=f"{name} of {self} {options}",
            )
        return results


@dataclass(frozen=True)
class Reduce(Trial):
    shape: tuple
    axes: tuple
    op: str = "sum"  # or "moments", for the mean with the variance
    dtype: str = "f32"
    layout: str = "first"
    out: str | None = None
    out_layout: str = "first"
    keep: bool = False
    correction: int = 0
    last: bool = False

    name, desc_type = "reduce", ReduceDesc

    def kept(self):
        return [
            axis for axis in range(len(self.shape)) if not {axis, axis - len(self.shape)} & set(self.axes)
        ]

    def outputs(self):
        kept = self.kept()
        shape = [
            size if axis in kept else 1 for axis, size in enumerate(self.shape) if self.keep or axis in kept
        ]
        y = HostTensor(self.out or ("s64" if self.op == "argmax" else self.dtype), shape, self.out_layout)
        return {"y": y} | ({"variance": HostTensor("f32", shape, "first")} if self.op == "moments" else {})

    def settings(self):
        op = ReduceOp["MEAN" if self.op == "moments" else self.op.upper()]
        return {
            "op": op,
            "axis_count": len(self.axes),
            "axes": self.axes,
            "correction": self.correction,
            "last_of_ties": self.last,
        }

    def by_numpy(self, x):
        kept = self.kept()
        count = math.prod(size for axis, size in enumerate(self.shape) if axis not in kept)
        rows = (
            np.moveaxis(x, kept, range(len(kept)))
            .reshape(*self.outputs()["y"].shape, count)
            .astype(np.float64)
        )
        ends = {"bool": (0, 1), "s8": (-128, 127), "u8": (0, 255)}.get(self.dtype, (-np.inf, np.inf))
        mean = rows.sum(-1) / count
        y = {
            "sum": lambda: rows.sum(-1),
            "sum_of_magnitudes": lambda: np.abs(rows).sum(-1),
            "min": lambda: rows.min(-1, initial=ends[1]),
            "max": lambda: rows.max(-1, initial=ends[0]),
            "argmax": lambda: count - 1 - rows[..., ::-1].argmax(-1) if self.last else rows.argmax(-1),
        }.get(self.op, lambda: mean)()
        return {
            "y": y,
            "variance": np.square(rows - mean[..., None]).sum(-1) / max(count - self.correction, 0),
        }


@dataclass(frozen=True)
class Pool(Trial):
    shape: tuple
    window: int | tuple | None  # None for global pooling
    stride: int | tuple = 1
    pad: int | tuple = 0
    kind: str = "max"
    dtype: str = "f32"
    layout: str = "last"
    dilation: int | tuple = 1
    pad_after: int | tuple | None = None
    ceil: bool = False
    count_padding: bool = False
    indices: str | None = None
    out: str | None = None
    out_layout: str | None = None

    name, desc_type = "pool", PoolDesc

    def geometry(self):
        given = {
            "window": self.window or self.shape[2:],
            "stride": self.stride,
            "dilation": self.dilation,
            "pad_before": self.pad,
            "pad_after": self.pad if self.pad_after is None else self.pad_after,
        }
        return {
            name: tuple(np.broadcast_to(value, len(self.shape) - 2).tolist()) for name, value in given.items()
        }

    def starts(self):
        """Of the windows along each axis."""
        for size, window, stride, dilation, before, after in zip(
            self.shape[2:], *self.geometry().values(), strict=True
        ):
            starts = range(-before, size + after - (window - 1) * dilation + self.ceil * (stride - 1), stride)
            yield starts[:-1] if self.ceil and starts[-1] >= size else starts

    def outputs(self):
        shape, layout = (*self.shape[:2], *map(len, self.starts())), self.out_layout or self.layout
        dtypes = {"y": self.out or self.dtype, "indices": self.indices}
        return {name: HostTensor(dtype, shape, layout) for name, dtype in dtypes.items() if dtype}

    def settings(self):
        flags = {"is_global": not self.window, "ceil_mode": self.ceil, "count_padding": self.count_padding}
        return {"kind": PoolKind[self.kind.upper()], **flags, **(self.geometry() if self.window else {})}

    def by_numpy(self, x):
        geometry, sizes, shape = self.geometry(), np.array(self.shape[2:]), self.outputs()["y"].shape
        corners = np.stack(np.meshgrid(*self.starts(), indexing="ij"), -1)
        best = np.full(shape, -np.inf if self.dtype in FLOATS else range_of(self.dtype).start, np.float64)
        sums, counts, where = np.zeros(shape), np.zeros(shape), np.full(shape, -1)
        for tap in itertools.product(*map(range, geometry["window"])):
            places = corners + np.multiply(tap, geometry["dilation"])
            inside = ((places >= 0) & (places < sizes)).all(-1)
            index = np.ravel_multi_index(np.moveaxis(places, -1, 0), sizes, mode="clip")
            terms = x.reshape(*shape[:2], sizes.prod())[:, :, index]
            wins = inside & ((terms > best) | np.isnan(terms) | (where < 0))
            best, where = np.where(wins, terms, best), np.where(wins, index, where)
            sums += np.where(inside, terms, 0)
            counts += (places < sizes + geometry["pad_after"]).all(-1) if self.count_padding else inside
        return {"y": best if self.kind == "max" else sums / counts, "indices": where}


@dataclass(frozen=True)
class Histogram(Trial):
    shape: tuple
    bins: int
    lowest: float = -30
    highest: float = 33
    dtype: str = "f32"
    layout: str = "first"
    gap: int = 0  # between the counts

    name, desc_type = "histogram", HistogramDesc

    def outputs(self):
        return {"y": HostTensor("s64", (self.bins,), strides=[1 + self.gap])}

    def settings(self):
        return {"lowest": self.lowest, "highest": self.highest}

    def by_numpy(self, x):
        x, lowest, highest = x.astype(np.float32).ravel(), np.float32(self.lowest), np.float32(self.highest)
        positions = (x[(x >= lowest) & (x <= highest)] - lowest) * np.float32(self.bins) / (highest - lowest)
        return {"y": np.bincount(np.minimum(positions.astype(np.int64), self.bins - 1), minlength=self.bins)}


def pin_for(target, pin):
    return None if target.name == "cpu" else pin


def with_specials(values):
    """Some rows get infinities, some NaNs, and most stay finite."""
    values, random = values.astype(np.float64), np.random.default_rng(1)
    for special in (np.inf, -np.inf, np.nan):
        places = random.choice(values.size // 2 - 2, 3)
        values.flat[[*places, places[0] + 2]] = special
    values.flat[-values.size // 4 :] = -np.inf
    return values
