"""Max, average and global pooling. The windows' pins are ROWS x COLUMNS x ACCESS."""

import dataclasses
import re

import numpy as np
import pytest

from operations import describe
from reduction_cases import Pool, pin_for, with_specials
from support.python.binding import Error, Status
from support.python.header import PoolDesc, PoolKind
from tensors import HostTensor

pytestmark = pytest.mark.conformance

PATHS = {
    "channels last": (Pool((2, 16, 9, 11), 3, 2, 1, dtype="f16"), "windows tile=2x1x8"),
    "with indices": (Pool((2, 4, 7, 9), 3, 2, 1, ceil=True, indices="s64"), "windows tile=1x2x4"),
    "channels first": (Pool((2, 3, 9, 24), 3, 2, 1, dtype="bf16", layout="first"), "windows tile=2x8x8"),
    "first, with indices": (
        Pool((1, 3, 6, 12), (2, 5), 1, (1, 2), layout="first", indices="s32"),
        "windows tile=2x4x4",
    ),
    "an odd width": (
        Pool((2, 3, 7, 13), 3, 2, 1, "average", "f16", "first", out="f32"),
        "windows tile=2x4x1",
    ),
    "counted padding": (
        Pool((1, 4, 8, 6), 3, 2, 1, "average", ceil=True, count_padding=True),
        "windows tile=1x2x4",
    ),
    "dilated in 3D": (
        Pool((2, 6, 5, 7, 8), (2, 3, 2), (1, 2, 3), (1, 2, 0), "average", dilation=2, pad_after=1),
        "windows tile=1x1x2",
    ),
    "indices in 3D": (
        Pool((1, 2, 4, 6, 7), 2, 1, 1, layout="first", dilation=(1, 2, 3), indices="s64"),
        "windows tile=1x1x1",
    ),
    "a large window": (Pool((1, 4, 9, 9), 13, 1, 6), "windows tile=1x1x4"),
    "a long window": (Pool((2, 2, 50), 19, 1, 9, layout="first", indices="s64"), "windows tile=1x4x1"),
    "bytes": (Pool((1, 32, 5, 6), 2, 1, 1, dtype="s8", out_layout="first"), "windows tile=1x1x16"),
    "unaligned": (Pool((2, 3, 5, 6), 3, 1, 1, dtype="u8", layout="unaligned"), "windows tile=2x2x1"),
    "windows of padding": (Pool((1, 2, 3, 3), 2, 1, 3, indices="s64"), "windows tile=1x1x2"),
    "a huge stride": (Pool((1, 2, 5), 3, 2**30, 2**30, "average", pad_after=0), "windows tile=1x1x2"),
    "overhanging the image": (Pool((1, 2, 2, 2), 3, 2, 0, "average", ceil=True), "windows tile=1x1x2"),
    "global average": (Pool((3, 16, 7, 7), None, kind="average", dtype="f16"), "reduction"),
    "global maximum": (Pool((3, 5, 6, 7), None, layout="first", indices="s64"), "reduction"),
    "windows by reduction": (
        Pool((2, 3, 13, 17), (5, 4), (4, 3), kind="average", layout="window", dilation=(1, 2)),
        "reduction",
    ),
}


def sanitizer_runs(device):
    for name in ["channels last", "first, with indices", "dilated in 3D"]:
        PATHS[name][0].check(device, pin=f"method={PATHS[name][1]}")


@pytest.mark.parametrize("name", PATHS)
def test_each_path(target, name):
    case, pin = PATHS[name][0], pin_for(target, f"method={PATHS[name][1]}")
    case.check(target.device, pin=pin)
    if case.dtype in ("s8", "u8"):
        case.check(target.device, np.full(case.shape, -128 * (case.dtype == "s8")), pin=pin)
    else:
        case.check(target.device, with_specials(case.data()), pin=pin)


@pytest.mark.parametrize(
    "case",
    [
        Pool((2, 4, 9, 11), (5, 9), (1, 2), (2, 4), dtype="f16"),
        Pool((1, 2, 3, 11, 9), (2, 8, 4), (1, 2, 1), 1, "max", "bf16", "first", ceil=True),
    ],
)
def test_maxima_in_a_pass_for_each_axis(cuda, case):
    for data in [case.data(), with_specials(case.data())]:
        case.check(cuda.device, data, pin="parts=axes")


def test_a_large_average_of_whole_numbers_is_rounded_once(cuda):
    Pool((2, 8, 24, 24), 13, 1, 6, "average", "f32").check(cuda.device)


@pytest.mark.parametrize("shape", [(0, 4, 5, 5), (2, 0, 5, 5)])
def test_nothing_to_do(target, shape):
    Pool(shape, 2).check(target.device)


def test_long_lines_and_many_channels_on_the_cpu(cpu):
    Pool((1, 300, 4), 2, indices="s64").check(cpu.device)
    Pool((1, 2, 700), 3, 2, 1, "average", layout="first").check(cpu.device)
    Pool((1, 2, 700), None, layout="first", indices="s64").check(cpu.device)


def test_batch_invariance(cuda):
    case = Pool((3, 4, 8, 8), 3, 2, kind="average")
    x, alone = np.random.default_rng(0).normal(size=case.shape), dataclasses.replace(case, shape=(1, 4, 8, 8))
    choices = case.choices(cuda.device, batch_invariant=True)
    assert all("method=windows" in choice for choice in choices)
    _, found = case.run(cuda.device, x, batch_invariant=True, pin=choices[-1])
    assert np.array_equal(found["y"][:1], alone.run(cuda.device, x[:1], batch_invariant=True)[1]["y"])


@pytest.mark.parametrize("name", ["with indices", "counted padding", "an odd width", "overhanging the image"])
@pytest.mark.pytorch
def test_the_expected_values_are_those_of_pytorch(name):
    torch, case = pytest.importorskip("torch"), PATHS[name][0]
    x, geometry = with_specials(case.data()), (case.window, case.stride, case.pad)
    with np.errstate(all="ignore"):
        ours, functions = case.by_numpy(x), torch.nn.functional
    if case.kind == "max":
        y, indices = functions.max_pool2d(
            torch.tensor(x), *geometry, ceil_mode=case.ceil, return_indices=True
        )
        assert np.array_equal(ours["indices"], indices)
    else:
        y = functions.avg_pool2d(torch.tensor(x), *geometry, case.ceil, case.count_padding)
    np.testing.assert_allclose(ours["y"], y)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": 2}, "kind is 2"),
        ({"x": HostTensor("f32", (2, 3))}, "x has rank 2; it must be 3, 4 or 5"),
        ({"x": HostTensor("f32", (2, 3, 0, 4))}, "x has a height of 0"),
        ({"window": (2, 0)}, "the window along the width is 0"),
        ({"pad_after": (-1, 0)}, "the trailing padding along the height is -1"),
        ({"window": (5, 2)}, "it spans 5 along the height, where the padded input has 4"),
        ({"stride": (2, 2)}, "2x3x2x2"),
        ({"x": HostTensor("u8", (2, 3, 4, 4))}, "y is f32; with an x of u8 it must be u8"),
        ({"x": HostTensor("u8", (2, 3, 4, 4)), "kind": PoolKind.AVERAGE}, "x is u8"),
        ({"indices": HostTensor("f32", (2, 3, 3, 3))}, "indices is f32; it must be s64 or s32"),
        ({"indices": HostTensor("s64", (2, 3, 3, 3)), "kind": PoolKind.AVERAGE}, "only max pooling"),
    ],
)
def test_refusals(cpu, fields, message):
    usual = {"x": HostTensor("f32", (2, 3, 4, 4)), "y": HostTensor("f32", (2, 3, 3, 3)), "window": (2, 2)}
    with pytest.raises(Error, match=re.escape(message)) as refusal:
        cpu.device.plan(describe(PoolDesc, **usual | fields))
    assert refusal.value.status == Status.ERR_INVALID


@pytest.mark.gpu
@pytest.mark.parametrize("name", PATHS)
def test_other_choices_and_an_older_target(gpu, name):
    case = PATHS[name][0]
    for choice in case.choices(gpu.device)[::6]:
        case.check(gpu.device, pin=choice)
    case.check(gpu.device, compute_capability=75)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize("kind", ["max", "average"])
def test_the_best_choices_at_full_size(gpu, layout, kind):
    case = Pool((8, 64, 112, 112), 3, 2, 1, kind, "f16", layout)
    values = np.random.default_rng(3).standard_normal(case.shape, np.float32)
    for choice in case.choices(gpu.device)[:3]:
        case.run(gpu.device, values, budget=2**26, pin=choice)
