"""Describes an attention problem, runs either pass on a device and holds it against the reference."""

import ctypes
import dataclasses
import functools
import math

import numpy as np

import operations
from cases import Report
from support.python import header
from support.python.binding import Error
from targets import BUILD
from tensors import HostTensor

INPUTS = ("query", "key", "value", "mask")
GRADIENTS = ("dquery", "dkey", "dvalue")
# The axes from the slowest in memory to the fastest, and the elements that are left out after each row.
LAYOUTS = {
    "bhsd": ((0, 1, 2, 3), 0),
    "bshd": ((0, 2, 1, 3), 0),
    "sliced": ((0, 2, 1, 3), 24),
    "unaligned": ((0, 1, 2, 3), 1),
    "turned": ((0, 1, 3, 2), 0),
}


def laid_out(dtype, shape, layout):
    order, gap = LAYOUTS[layout]
    strides, step = [0] * len(shape), 1
    for axis in reversed([axis for axis in order if axis < len(shape)]):
        strides[axis], step = step, step * (max(shape[axis], 1) + (gap if step == 1 else 0))
    return HostTensor(dtype, shape, layout, strides=strides)


@dataclasses.dataclass(frozen=True)
class Attention:
    dtype: str = "bf16"
    batch: int = 1
    heads: int = 2
    key_heads: int | None = None  # as many as heads
    queries: int = 70
    keys: int = 90
    head_size: int = 64
    value_size: int | None = None  # the head size
    causal: bool = False
    mask: str | None = None  # its type
    mask_axes: str = "bhqk"  # its last axes, with 1 for one that is broadcast, as in "b11k" or "qk"
    scale: float | None = None
    layout: str = "bhsd"
    layouts: tuple = ()  # pairs of an operand's name and a layout of its own
    statistic: bool = True  # whether the forward pass gives log_sum_exp
    backward: bool = False

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    @property
    def outputs(self):
        return GRADIENTS if self.backward else ("y", "log_sum_exp")[: 1 + self.statistic]

    def shapes(self):
        lengths = {"b": self.batch, "h": self.heads, "q": self.queries, "k": self.keys, "1": 1}
        rows = (self.batch, self.heads, self.queries)
        columns = (self.batch, self.key_heads or self.heads, self.keys)
        value_size = self.value_size or self.head_size
        shapes = {"query": (*rows, self.head_size), "key": (*columns, self.head_size)}
        shapes |= {"value": (*columns, value_size), "y": (*rows, value_size)}
        if self.backward:
            shapes |= {f"d{name}": shape for name, shape in shapes.items()}
        if self.backward or self.statistic:
            shapes["log_sum_exp"] = rows
        if self.mask:
            shapes["mask"] = tuple(lengths[axis] for axis in self.mask_axes)
        return shapes

    def tensors(self):
        dtypes, layouts = {"mask": self.mask, "log_sum_exp": "f32"}, {"mask": "bhsd"} | dict(self.layouts)
        return {
            name: laid_out(dtypes.get(name, self.dtype), shape, layouts.get(name, self.layout))
            for name, shape in self.shapes().items()
        }

    def descriptor(self, tensors=None):
        tensors = tensors or self.tensors()
        forward = operations.describe(
            header.AttentionDesc,
            **{name: tensors.get(name) for name in (*INPUTS, "y", "log_sum_exp")},
            causal=self.causal,
            scale=None if self.scale is None else ctypes.pointer(ctypes.c_float(self.scale)),
        )
        if not self.backward:
            return forward
        more = {name: tensors[name] for name in ("dy", *GRADIENTS)}
        return operations.describe(header.AttentionGradientDesc, attention=forward, **more)

    def random_mask(self, random):
        """It hides a third of the scores, all of the second row, and most of the third from its start."""
        shape = self.shapes()["mask"]
        seen = random.random(shape) > 1 / 3
        if len(shape) > 1 and shape[-2] > 2:
            seen[..., 1, :] = False
            seen[..., 2, : shape[-1] * 2 // 3] = False
        if self.mask == "bool":
            return seen * random.integers(1, 256, shape)
        return np.where(seen, random.normal(0, 1, shape), -np.inf)

    def operands(self, device=None, **values):
        """Random, but for `values`. The scores spread widely, so a few keys decide each result and a lost
        one shows. A gradient's y and log_sum_exp come from NumPy, or if that is slow from `device`."""
        tensors = self.tensors()
        for name in tensors.keys() & {*INPUTS, "dy"}:
            random = np.random.default_rng([*name.encode(), *tensors[name].shape])
            if name in values or name == "mask":
                tensors[name].assign(values[name] if name in values else self.random_mask(random))
            else:
                tensors[name].randomise(random, 2.5 if name == "query" else 1)
        if self.backward:
            if self.batch * self.heads * self.queries * self.keys < 2**22:
                given = numpy_forward(self, **values_of(tensors, INPUTS))
            else:
                forward = {name: tensors[name] for name in self.but(backward=False, statistic=True).shapes()}
                given = run(device, self.but(backward=False, statistic=True), forward)
            for name in ("y", "log_sum_exp"):
                tensors[name].assign(values.get(name, given[name]))
        return tensors


def values_of(tensors, names):
    return {name: tensors[name].values(tensors[name].bytes) for name in names if name in tensors}


def numpy_scores(case, query, key, mask=None):
    key = np.repeat(key, query.shape[1] // max(key.shape[1], 1), axis=1)
    scores = (
        query @ key.swapaxes(2, 3) * (1 / math.sqrt(case.head_size) if case.scale is None else case.scale)
    )
    if mask is not None:
        scores = np.where(mask != 0, scores, -np.inf) if case.mask == "bool" else scores + mask
    return np.where(np.tri(case.queries, case.keys, dtype=bool), scores, -np.inf) if case.causal else scores


@np.errstate(all="ignore")
def numpy_forward(case, query, key, value, mask=None):
    scores = numpy_scores(case, query, key, mask)
    largest = scores.max(3, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(largest == -np.inf, 0, largest))
    total = weights.sum(3, keepdims=True)
    value = np.repeat(value, query.shape[1] // max(value.shape[1], 1), axis=1)
    return {
        "y": weights @ value / np.where(total == 0, 1, total),
        "log_sum_exp": (largest + np.log(total))[..., 0],
    }


@functools.cache
def reference_checker(operation):
    function = getattr(ctypes.CDLL(str(BUILD / "libwarpknit_reference.so")), f"ref_{operation}_check")
    desc, args, report = map(ctypes.POINTER, [*header.OPERATIONS[operation], Report])
    function.restype, function.argtypes = ctypes.c_bool, [desc, args, ctypes.c_int64, report]
    return function


def assert_right(case, operands, results, budget=2**28):
    """Holds each output's values against the reference: all, or a sample beyond `budget` multiplications."""
    fresh = case.tensors()
    tensors = operands | {name: fresh[name] for name in case.outputs}
    for name in case.outputs:
        tensors[name].assign(results[name])
    operation = "attention_gradient" if case.backward else "attention"
    args = header.OPERATIONS[operation][1](**{name: one.bytes.ctypes.data for name, one in tensors.items()})
    reports = (Report * 3)()
    assert reference_checker(operation)(case.descriptor(tensors), args, budget, reports)
    for name, report in zip(case.outputs, reports, strict=False):
        assert not report.wrong, (
            f"{report.wrong} of {report.checked} elements are wrong; {name}{report.index[:4]} is "
            f"{report.got}, not {report.expected} (from {report.lowest} to {report.highest} would pass)"
        )
        assert report.checked or not results[name].size


def run(device, case, operands, **options):
    inputs = {name: one for name, one in operands.items() if name not in case.outputs}
    outputs = {name: operands[name] for name in case.outputs}
    return operations.run(device, case.descriptor(operands), inputs, outputs, **options)


def check(device, case, pin=None, *, values=None, budget=2**28, **options):
    """Runs the case's pass, checks all that it could have changed, and gives the outputs by name.
    `values` replace random operands, and `options` are those of Device.plan."""
    try:
        operands = case.operands(device, **(values or {}))
        results = run(device, case, operands, pin=pin, **options)
        assert_right(case, operands, results, budget)
    except (AssertionError, Error) as failure:
        raise AssertionError(f"{failure}\n{case}\npin={pin!r} {options}") from failure
    return results


def choices(device, case, family, **options):
    """What a family offers for the case, the model's best first."""
    with device.plan(case.descriptor(), pin=f"family={family}", **options) as plan:
        return [choice for choice in plan.choices() if choice.startswith(f"family={family} ")]
