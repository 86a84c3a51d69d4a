"""Runs a case on a device and checks everything that the run could have changed."""

import contextlib

import numpy as np
import pytest

from cases import Case, assert_right
from support.python.binding import Error, Status
from tensors import Buffer


class Trial(contextlib.ExitStack):
    """A case's operands on a device, until the end of a `with` block."""

    def __init__(self, device, case, operands=None, *, guarded=True):
        super().__init__()
        self.device, self.case, self.guarded = device, case, guarded
        self.operands = operands or case.operands()
        self.buffers = {}
        addresses = {
            name: self.place(name, tensor.bytes, poison=tensor.poison_byte, alignment=tensor.alignment)
            for name, tensor in self.operands.items()
        }
        self.args = case.args(**addresses)

    def place(self, name, data, **options):
        buffer = self.buffers[name] = Buffer(self.device, name, data, guarded=self.guarded, **options)
        self.callback(buffer.close)
        return buffer.address

    def scratch(self, name, size):
        return self.place(name, np.full(size, 0xFF, np.uint8)) if size else 0

    def prepare(self, plan):
        """Packs the filter if the case asks for that, and gives a workspace."""
        if self.case.packed:
            self.args.w = self.scratch("the packed filter", plan.packed_filter_bytes)
            plan.pack_filter(self.buffers["w"].address, self.args.w)
        return self.scratch("the workspace", plan.workspace_bytes)

    def run(self, plan):
        plan.run(self.args, self.prepare(plan))
        return self.result()

    def result(self):
        """The bytes of y. Nothing else may have changed, but for scratch memory."""
        self.device.synchronize()
        contents = {name: buffer.read() for name, buffer in self.buffers.items()}
        for name in self.operands.keys() - {"y"}:
            assert np.array_equal(contents[name], self.operands[name].bytes), f"{name} was written"
        return contents["y"]

    def assert_right(self, **options):
        assert_right(self.case, self.operands, self.result(), **options)

    def assert_untouched(self):
        assert np.array_equal(self.result(), self.operands["y"].bytes), "y was written"


def check(device, case, plan, *, budget=2**30, **values):
    """Runs a plan with and without guard bands, and gives the bytes of y. `values` replace random data."""
    operands = case.operands(**values)
    try:
        with Trial(device, case, operands) as trial:
            result = trial.run(plan)
        assert_right(case, operands, result, budget)
        with Trial(device, case, operands, guarded=False) as trial:
            assert np.array_equal(trial.run(plan), result), "a second run gave other bits"
    except (AssertionError, Error) as failure:
        raise AssertionError(f"{failure}\n{case}\npin={plan.choice!r}") from failure
    return result


def try_plan(device, case, **options):
    """A plan, or None if no kernel has the pinned settings. Without a pin, no device may refuse a case."""
    try:
        return device.plan(case.descriptor(), **options)
    except Error as error:
        if error.status == Status.ERR_UNSUPPORTED and "pin" in options:
            return None
        raise AssertionError(f"{error}\n{case}\n{options}") from error


def conform(device, case, **options):
    """The default plan is right. Gives the bytes of y."""
    with try_plan(device, case) as plan:
        return check(device, case, plan, **options)


def planned(device, case, **options):
    """A plan that has been seen to work. Only its description is left."""
    with device.plan(case.descriptor(), **options) as plan:
        check(device, case, plan)
        return plan


def outputs(device, case, **values):
    """y as numbers, once the reference has agreed with it."""
    return case.tensors()["y"].values(conform(device, case, **values))


def epilogue_of(device, sums, **settings):
    """y for each of `sums`, which an identity filter hands to the epilogue in every channel."""
    values = {
        name.removesuffix("_values"): settings.pop(name) for name in list(settings) if "_values" in name
    }
    case = Case(n=1, c=32, k=32, image=(1, len(sums)), filter=1, **settings)
    x = np.zeros((1, 32, 1, len(sums)))
    x[0, 0, 0] = sums
    w = np.zeros((32, 32, 1, 1))
    w[:, 0] = 1
    y = outputs(device, case, x=x, w=w, **values)[0, :, 0]
    np.testing.assert_array_equal(y, np.broadcast_to(y[0], y.shape))
    return y[0]


@contextlib.contextmanager
def refused(status, pattern):
    """The block must end in this status, with a message that matches."""
    with pytest.raises(Error, match=pattern) as caught:
        yield
    assert caught.value.status == status, caught.value
