"""Which views may share a buffer. faults/limits.c tries each pair of operands of each operation."""

import contextlib
import ctypes

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from cases import Case
from operations import describe
from support.python.binding import Dtype, Status, conv_desc, tensor
from support.python.header import ConvArgs, MapArgs, MapDesc, Tensor
from tensors import Buffer
from trials import Trial, refused

TYPES = {"uint8": Dtype.U8, "float16": Dtype.F16, "int32": Dtype.S32}


def layout_of(view, alignment=None):
    strides = [stride // view.itemsize for stride in view.strides]
    return tensor(TYPES[view.dtype.name], view.shape, strides, alignment or view.itemsize)


def copy(device, source, source_address, target, target_address):
    desc = describe(MapDesc, inputs=(ctypes.POINTER(Tensor) * 6)(ctypes.pointer(source)), y=target)
    device.run(desc, MapArgs(inputs=(source_address,), y=target_address))


def random_slice(random, memory, shape):
    """Of a random type, with steps and with its axes in a random order."""
    whole = memory.view(random.choice(list(TYPES))).reshape(8, 8, -1).transpose(random.permutation(3))
    steps = random.integers(1, 3, 3)
    starts = [random.integers(8 - (length - 1) * step) for length, step in zip(shape, steps, strict=True)]
    return whole[tuple(map(slice, starts, [None] * 3, steps))][tuple(map(slice, shape))]


def test_a_copy_is_refused_just_if_numpy_finds_a_shared_byte(cpu):
    random, memory = np.random.default_rng(0), np.zeros(8 * 8 * 32, np.uint8)
    outcomes = []
    for turn in range(3000):
        shape = random.integers(1, 5, 3)
        a, y = (random_slice(random, memory, shape) for _ in range(2))
        if turn % 2:  # any strides at all, in an input
            a = as_strided(memory[random.integers(500) :], shape, random.integers(0, 150, 3))
        in_place = a.__array_interface__["data"] == y.__array_interface__["data"] and a.itemsize == y.itemsize
        shares = np.shares_memory(a, y)
        if in_place or not np.may_share_memory(a, y):
            continue
        with refused(Status.ERR_INVALID, "y overlaps a") if shares else contextlib.nullcontext():
            copy(cpu.device, layout_of(a), a.ctypes.data, layout_of(y), y.ctypes.data)
        outcomes.append(shares)
    assert min(outcomes.count(True), outcomes.count(False)) > 200


@pytest.mark.parametrize(("first_byte", "shares"), [(0, True), (1, True), (2, False), (3, False), (4, True)])
def test_the_spare_nibble_of_s4_belongs_to_its_tensor(cpu, first_byte, shares):
    a, y = tensor(Dtype.S4, (4, 3), (8, 1), 1), tensor(Dtype.U8, (4, 3), (4, 32), 1)
    memory = np.zeros(128, np.uint8)
    with refused(Status.ERR_INVALID, "y overlaps a") if shares else contextlib.nullcontext():
        copy(cpu.device, a, memory.ctypes.data, y, memory.ctypes.data + first_byte)


def test_a_search_that_would_take_long_ends_in_a_refusal(cpu):
    """The two do not meet, but only trying each row shows it. Nothing is read, so there is no memory."""
    rows = 2**20
    a, y = (tensor(Dtype.U8, (rows,), (stride,), 1) for stride in (2**22 + 1, 2**22 + 3))
    with refused(Status.ERR_INVALID, "y may overlap a"):
        copy(cpu.device, a, 2**50, y, 2**50 + 1)


@pytest.mark.parametrize("first_output", [32, 24])
def test_a_convolution_between_slices_of_one_tensors_channels(target, first_output):
    random = np.random.default_rng(0)
    pixels = random.integers(-2, 3, (2, 3, 5, 64)).astype(np.float16)
    w = random.integers(-2, 3, (32, 1, 1, 32)).astype(np.float16)
    half, weights = (layout_of(each.transpose(0, 3, 1, 2), 16) for each in (pixels[..., :32], w))
    shares = first_output < 32
    with (
        contextlib.closing(Buffer(target.device, "pixels", pixels.view(np.uint8).ravel())) as both,
        contextlib.closing(Buffer(target.device, "w", w.view(np.uint8).ravel())) as filter_,
    ):
        args = ConvArgs(x=both.address, w=filter_.address, y=both.address + 2 * first_output)
        with refused(Status.ERR_INVALID, "y overlaps x") if shares else contextlib.nullcontext():
            target.device.run(conv_desc(half, weights, half), args)
        if not shares:
            pixels[..., 32:] = pixels[..., :32] @ w[:, 0, 0].T
        assert np.array_equal(both.read().view(np.float16), pixels.ravel())


def test_a_workspace_over_a_view_with_gaps(sim):
    case = Case("s4", x_layout="slice")
    with (
        Trial(sim.device, case) as trial,
        sim.device.plan(case.descriptor(), pin="family=conv_wgmma") as plan,
    ):
        trial.prepare(plan)
        with refused(Status.ERR_INVALID, "workspace overlaps"):
            plan.run(trial.args, trial.args.x)
        trial.assert_untouched()


def test_the_one_call_form_refuses_before_it_compiles(sim, afresh, tmp_path):
    device, row = afresh(sim, WARPKNIT_CACHE=tmp_path / "cache").device, tensor(Dtype.F16, (8,), (1,), 2)
    with refused(Status.ERR_INVALID, "y overlaps a"):
        copy(device, row, 4096, row, 4098)
    assert not list(tmp_path.glob("cache/*"))
