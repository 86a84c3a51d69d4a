"""Problems for softmax, the norms and their gradients, and their check against the reference."""

import ctypes
import functools
from dataclasses import dataclass, field

import numpy as np

from cases import Report
from operations import describe, run
from support.python import header
from targets import BUILD
from tensors import HostTensor

KINDS = ["softmax", "log_softmax", "layer", "rms"]
GRADIENTS = [f"{kind}_gradient" for kind in KINDS]
CHECK_ALL = 2**63 - 1


@functools.cache
def reference_library():
    return ctypes.CDLL(str(BUILD / "libwarpknit_reference.so"))


@dataclass
class Rows:
    """The dictionaries go by the fields of the operation's arguments."""

    kind: str
    shape: tuple
    axis: int = -1
    dtype: str = "f32"
    layout: str = "first"  # of the tensors that have x's shape
    dtypes: dict = field(default_factory=dict)
    layouts: dict = field(default_factory=dict)
    shapes: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)  # in place of random ones
    without: tuple = ()
    in_place: bool = False
    epsilon: float = 1e-5

    @property
    def is_gradient(self):
        return self.kind.endswith("gradient")

    @property
    def operation(self):
        return ("softmax" if "softmax" in self.kind else "norm") + "_gradient" * self.is_gradient

    @property
    def roles(self):
        """The inputs and the outputs."""
        statistics = ["mean", "inverse_deviation"]
        return {
            "softmax": (["x"], ["y"]),
            "softmax_gradient": (["y", "dy"], ["dx"]),
            "norm": (["x", "scale", "bias"], ["y", *statistics]),
            "norm_gradient": (["x", "scale", *statistics, "dy"], ["dx", "dscale", "dbias"]),
        }[self.operation]

    def tensor(self, name):
        first = self.axis % max(len(self.shape), 1)
        dtype, shape, layout = self.dtype, self.shape, self.layout
        if name in ("mean", "inverse_deviation"):
            dtype, shape, layout = "f32", shape[:first], "first"
        elif name.endswith(("scale", "bias")):
            shape, layout = shape[first:], "first"
        layout = self.layouts.get(name, layout)
        given = {"layout": layout} if isinstance(layout, str) else {"strides": layout}
        return HostTensor(self.dtypes.get(name, dtype), self.shapes.get(name, shape), **given)

    def tensors(self):
        inputs, outputs = (
            {name: self.tensor(name) for name in names if name not in self.without} for names in self.roles
        )
        if self.in_place:
            outputs[next(iter(outputs))] = inputs["dy" if self.is_gradient else "x"]
        return inputs, outputs

    def describe(self, tensors):
        gradients = {name: tensors.pop(name) for name in ("dy", "dx", "dscale", "dbias") if name in tensors}
        if "softmax" in self.kind:
            forward = describe(header.SoftmaxDesc, **tensors, axis=self.axis, logarithm="log" in self.kind)
            return (
                describe(header.SoftmaxGradientDesc, softmax=forward, **gradients)
                if self.is_gradient
                else forward
            )
        forward = describe(
            header.NormDesc, **tensors, axis=self.axis, kind=int("rms" in self.kind), epsilon=self.epsilon
        )
        return describe(header.NormGradientDesc, norm=forward, **gradients) if self.is_gradient else forward

    def plan(self, device, **options):
        inputs, outputs = self.tensors()
        return device.plan(self.describe(inputs | outputs), **options)

    def fill(self, inputs):
        """The data is off centre, so that an element that is lost or made up moves every sum."""
        random = np.random.default_rng(self.shape)
        for name, one in inputs.items():
            if name in self.values:
                one.assign(self.values[name])
            elif one.size:
                one.randomise(random, 1, -2)


def wrong_elements(case, inputs, outputs, results, budget=CHECK_ALL):
    """What the reference finds in `results`, which has the values of each output."""
    held = {name: case.tensor(name) for name in outputs}
    for name, one in held.items():
        one.assign(results[name])
    desc, args_type = case.describe(inputs | held), header.OPERATIONS[case.operation][1]
    args = args_type(**{name: one.bytes.ctypes.data for name, one in (inputs | held).items()})
    reports = (Report * 3)()
    getattr(reference_library(), f"ref_{case.operation}_check")(
        ctypes.byref(desc), ctypes.byref(args), ctypes.c_int64(budget), reports
    )
    found = dict(zip(case.roles[1], reports, strict=False))
    assert all(found[name].checked == results[name].size for name in outputs) or budget != CHECK_ALL
    return {
        name: f"{one.wrong}, first {one.got} at {one.index[:]}, not {one.lowest} to {one.highest}"
        for name, one in found.items()
        if one.wrong
    }


def check(device, case, budget=CHECK_ALL, **options):
    """Runs the case, holds it against the reference, and gives the values of each output."""
    inputs, outputs = case.tensors()
    case.fill(inputs)
    results = run(device, case.describe(inputs | outputs), inputs, outputs, **options)
    assert not (wrong := wrong_elements(case, inputs, outputs, results, budget)), (wrong, case, options)
    return results
