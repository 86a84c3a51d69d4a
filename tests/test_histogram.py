"""The histogram. The pins are SLICES x THREADS x TURNS."""

import dataclasses
import re

import numpy as np
import pytest

from operations import describe
from reduction_cases import Histogram, pin_for, with_specials
from support.python.binding import Dtype, Error, Status, tensor
from support.python.header import HistogramArgs, HistogramDesc
from tensors import Buffer, HostTensor

pytestmark = pytest.mark.conformance

SMALL = "tile=1x128x2"
PATHS = {
    "a tail": (Histogram((5003,), 21), f"{SMALL} split_k=2"),
    "one copy": (Histogram((5003,), 300, gap=1), f"{SMALL} copies=1"),
    "cached": (Histogram((5003,), 3 * 4096, lowest=-30, highest=30), f"{SMALL} copies=0 split_k=2"),
    "too many bins": (Histogram((3001,), 70_000), SMALL),
    "slices": (Histogram((3001,), 70_001, -30, 40, "bf16"), "tile=3x128x2 split_k=2"),
    "a window": (Histogram((3, 8, 5, 7), 1, dtype="f16", layout="window"), SMALL),
    "unaligned": (Histogram((9, 11), 63, dtype="f16", layout="unaligned"), None),
}


def sanitizer_runs(device):
    for name in ["a tail", "cached"]:
        PATHS[name][0].check(device, pin=PATHS[name][1])


@pytest.mark.parametrize("name", PATHS)
def test_each_path(target, name):
    case, pin = PATHS[name][0], pin_for(target, PATHS[name][1])
    case.check(target.device, with_specials(case.data()), pin=pin)
    assert case.check(target.device, np.zeros(case.shape), pin=pin)["y"].max() == np.prod(case.shape)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (3,)])
def test_few_elements(target, shape):
    Histogram(shape, 5).check(target.device, pin=pin_for(target, SMALL))


def around_the_edges(case):
    edges = np.linspace(np.float32(case.lowest), np.float32(case.highest), case.bins + 1, dtype=np.float64)
    return (
        (edges.astype(np.float32).view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32))
        .view(np.float32)
        .ravel()
    )


RANGES = [
    (0, 0.7),
    (-3.3, 9.1),
    (1e-43, 3e-41),
    (-1e-30, 7e-31),
    (-1e35, 2e35),
    (1e6, 1e6 + 50),
    (0, 2 - 2**-23),
]


@pytest.mark.parametrize("ends", RANGES)
def test_values_at_the_edges_follow_the_formula(target, ends):
    case = Histogram((7 * 1000,), 999, *ends)
    case.check(target.device, around_the_edges(case), pin=pin_for(target, f"{SMALL} split_k=1"))


@pytest.mark.parametrize("ends", RANGES[:2])
@pytest.mark.pytorch
def test_the_formula_is_that_of_pytorch(ends):
    torch, case = pytest.importorskip("torch"), Histogram((7 * 1000,), 999, *ends)
    x = around_the_edges(case)
    assert np.array_equal(case.by_numpy(x)["y"], torch.histc(torch.tensor(x), case.bins, *ends))


def test_the_cpu_shares_the_work(cpu, afresh):
    device, case = afresh(cpu, WARPKNIT_THREADS=3).device, Histogram((300_001,), 50)
    assert case.choices(device)[0].endswith("split_k=3")
    case.check(device)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x": HostTensor("s8", (9,))}, "x is s8"),
        ({"y": HostTensor("s32", (4,))}, "y is s32; it must be s64"),
        ({"y": HostTensor("s64", (4, 1))}, "y has rank 2"),
        ({"y": HostTensor("s64", (0,))}, "y has 0 bins"),
        ({"highest": 0}, "lowest is 0 and highest is 0; lowest must be less"),
        ({"lowest": np.nan}, "lowest is nan"),
        ({"highest": 1e38}, "must be finite"),
    ],
)
def test_refusals(cpu, fields, message):
    with pytest.raises(Error, match=re.escape(message)) as refusal:
        cpu.device.plan(
            describe(HistogramDesc, **{"x": HostTensor("f32", (9,)), "y": HostTensor("s64", (4,))} | fields)
        )
    assert refusal.value.status == Status.ERR_INVALID


@pytest.mark.gpu
@pytest.mark.parametrize("bins", [256, 50_000, 2**20])
def test_the_best_choices_at_full_size(gpu, bins):
    case = Histogram((2**23 + 1,), bins, -3.3, 4)
    values = np.maximum(np.random.default_rng(0).standard_normal(case.shape, np.float32), -0.5)
    for choice in case.choices(gpu.device)[:2]:
        case.check(gpu.device, values, pin=choice)
    dataclasses.replace(case, dtype="f16").check(gpu.device, values, compute_capability=75)


@pytest.mark.gpu
def test_a_count_past_2_to_the_32(gpu):
    rows, row = 2**20 + 3, np.full(4104, 0.75, np.float16)
    x, y = Buffer(gpu.device, "x", row.view(np.uint8)), Buffer(gpu.device, "y", np.ones(16, np.uint8))
    desc = describe(HistogramDesc, x=tensor(Dtype.F16, (rows, len(row)), (0, 1)), y=HostTensor("s64", (2,)))
    gpu.device.run(desc, HistogramArgs(x=x.address, y=y.address))
    assert y.read().view(np.int64).tolist() == [0, rows * len(row)]
    x.close()
    y.close()
