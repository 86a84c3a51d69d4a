"""Convolutions that have broken or slowed other libraries, with the sizes of their public bug reports."""

import contextlib
import math

import numpy as np
import pytest

from cases import CHANNELS_FIRST, Case
from covering import settings_of
from numpy_conv import nearest
from support.python.binding import ConvArgs
from tensors import BITS, CELLS, from_cells, to_cells
from trials import conform

pytestmark = pytest.mark.conformance

FIRST = Case(**CHANNELS_FIRST, alpha=1)
STRIDED = FIRST.but(dtype="bf16", n=64, c=128, k=128, image=(513, 513), stride=2)
SMALL = {
    "few channels of int4": Case("s4", n=1, c=3, k=96, image=(227, 227), filter=11, stride=4),
    "few channels of int4, unstrided": Case("s4", n=1, c=3, k=96, image=(227, 227), filter=11),
    "dilated f32": FIRST.but(dtype="f32", n=32, image=(32, 32), pad=2, dilation=2),
    "patch embedding": Case(
        "bf16", n=8, c=3, k=96, image=(4, 28, 42), filter=(2, 14, 14), stride=(2, 14, 14)
    ),
}
LARGE = {
    "past 2^31 bytes": FIRST.but(dtype="bf16", n=1, c=16, k=16, image=(124, 1282, 722), filter=(1, 3, 3)),
    "past 2^32 bytes": FIRST.but(
        dtype="f32", n=25, c=1, k=10, image=(100, 375, 128), filter=(3, 3, 10), pad=(1, 1, 0)
    ),
    "past 2^31 elements in groups": FIRST.but(
        dtype="f32", n=50_000, c=8, k=16, groups=8, image=(1, 3840), filter=1
    ),
    "past 2^31 elements with a stride": STRIDED,
    "past 2^32 elements in one image": Case("s8", n=1, image=(8200, 8200), groups=64, pad=1, alpha=1),
    "past 2^31 pixels": Case("s8", n=33_000, c=1, k=1, image=(255, 257), pad=1, alpha=1),
    "one channel, large filter": FIRST.but(dtype="f32", n=75, c=1, k=1, image=(572, 572), filter=51),
    "short depthwise filter": FIRST.but(
        dtype="bf16", n=1, c=12288, k=12288, groups=12288, image=(16384,), filter=4
    ),
}
PERIOD = 100_003  # of x's values: a prime, so that an offset that is cut to 32 bits finds others


def shrunk(case):
    """The same kind of problem, for a device that is slow or small."""
    channels = {} if case.groups < 100 else dict.fromkeys(["c", "k", "groups"], 40)
    lengths = (min(length, 5) for length in case.y_shape[2:])
    return case.but(n=min(case.n, 2), **channels).with_output(*lengths)


@pytest.mark.parametrize("name", SMALL)
def test_small_traps(target, name):
    conform(target.device, shrunk(SMALL[name]) if target.name == "sim" else SMALL[name], budget=2**27)


def test_a_dilated_filter_leaves_four_of_eight_rows(target):
    case = Case(image=(8, 8), dilation=2)
    assert target.library.conv_output_shape(case.descriptor())[2:] == (4, 4)
    conform(target.device, case)


class LargeTrial(contextlib.ExitStack):
    """x repeats small whole numbers, so that the host can work out any output exactly without holding x."""

    def __init__(self, device, case):
        super().__init__()
        random = np.random.default_rng(0)
        self.device, self.case = device, case
        self.x, self.w, self.y = case.tensors().values()
        self.pattern, self.weights = (random.integers(-3, 4, shape) for shape in [PERIOD, self.w.shape])
        self.w.assign(self.weights)
        self.args = ConvArgs(
            x=self.allocate(self.x.size), w=self.allocate(self.w.size), y=self.allocate(self.y.size)
        )
        device.upload(self.args.w, self.w.bytes.ctypes.data, self.w.size)
        piece = np.tile(to_cells(case.dtype, self.pattern), 100)
        for start in range(0, self.x.size, piece.nbytes):
            device.upload(self.args.x + start, piece.ctypes.data, min(piece.nbytes, self.x.size - start))

    def allocate(self, size):
        address = self.device.allocate(size)
        self.callback(self.device.free, address)
        return address

    def sample(self):
        """Offsets in y: the first and the last, some beside each power of two, and some at random."""
        count = math.prod(self.y.shape)
        marks = [0, count, *(2**power for power in range(29, 33))]
        near = [mark + step for mark in marks for step in range(-20, 20) if 0 <= mark + step < count]
        return [*near, *np.random.default_rng(1).integers(count, size=200).tolist()]

    def expected(self, offset):
        case = self.case
        n, k, *place = (
            offset // step % length for step, length in zip(self.y.strides, self.y.shape, strict=True)
        )
        c, *taps = np.indices(self.w.shape[1:])
        geometry = zip(place, taps, *map(case.axes, ["stride", "dilation", "pad"]), strict=True)
        inputs = [at * stride + tap * dilation - pad for at, tap, stride, dilation, pad in geometry]
        inside = np.all(
            [(at >= 0) & (at < length) for at, length in zip(inputs, case.image, strict=True)], axis=0
        )
        index = [n, k // (case.k // case.groups) * len(c) + c, *inputs]
        offsets = sum(at * step for at, step in zip(index, self.x.strides, strict=True))
        return (self.pattern[offsets % PERIOD] * self.weights[k] * inside).sum()

    def check(self, plan):
        dtype, offsets = self.case.dtype, self.sample()
        size, cells = BITS[dtype] // 8, np.empty(len(offsets), CELLS[dtype])
        cells.view(np.uint8)[:] = self.y.poison_byte
        # Neighbours go in one copy, since each copy waits its turn on a GPU that other tests share.
        ends = np.flatnonzero(np.diff(offsets) != 1) + 1
        runs = list(zip(np.take(offsets, [0, *ends]).tolist(), np.split(cells, ends), strict=True))
        for offset, run in runs:
            self.device.upload(self.args.y + offset * size, run.ctypes.data, run.nbytes)
        workspace = self.device.allocate(plan.workspace_bytes)
        try:
            plan.run(self.args, workspace)
            for offset, run in runs:
                self.device.download(run.ctypes.data, self.args.y + offset * size, run.nbytes)
        finally:
            self.device.free(workspace)
        expected = nearest(dtype, [self.expected(offset) for offset in offsets])
        np.testing.assert_array_equal(from_cells(dtype, cells), expected, err_msg=plan.choice)


@pytest.mark.parametrize("name", LARGE)
def test_large_traps(target, name):
    """At full size on a GPU, where each family that takes the problem runs its best choice."""
    device, case = target.device, LARGE[name] if target.name == "gpu" else shrunk(LARGE[name])
    with device.plan_conv(case.descriptor()) as plan:
        best = {settings_of(choice)["family"]: choice for choice in reversed(plan.choices())}
        pins = best.values() if target.name == "gpu" else [plan.choice]
    with LargeTrial(device, case) as trial:
        for pin in pins:
            with device.plan_conv(case.descriptor(), pin=pin) as plan:
                trial.check(plan)


@pytest.mark.parametrize("name", LARGE)
def test_large_traps_are_planned_at_full_size(simulated_chip, name):
    with simulated_chip(90, processors=132).plan_conv(LARGE[name].descriptor()) as plan:
        if LARGE[name].c == LARGE[name].k == LARGE[name].groups:
            assert plan.family not in ("conv_wgmma", "conv_mma", "conv_simt"), "a padded product of matrices"


def test_passing_two_billion_elements_changes_no_choice(simulated_chip):
    device = simulated_chip(90, processors=132)
    with (
        device.plan_conv(STRIDED.descriptor()) as past,
        device.plan_conv(STRIDED.but(n=63).descriptor()) as under,
    ):
        assert past.choice == under.choice
