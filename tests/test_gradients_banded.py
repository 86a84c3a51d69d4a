"""weight_gradient_banded, on the layouts and geometry that each take a path of their own."""

import numpy as np
import pytest

from cases import CHANNELS_FIRST
from covering import variety
from product_cases import GradientCase
from support.python.binding import Status
from trials import check, planned, refused

pytestmark = pytest.mark.conformance

FAMILY = "weight_gradient_banded"
DEPTHWISE = GradientCase(of="weight", n=3, c=24, k=24, groups=24, image=(19, 21), filter=7, pad=3)
FEW = DEPTHWISE.but(n=2, c=5, k=5, groups=5)
CASES = {
    "slices that start within strips": (DEPTHWISE.but(out="f32", beta=1), "tile=7x16x14 split_k=5"),
    "a filter in parts": (
        FEW.but(dtype="bf16", image=(9, 70), filter=(35, 19), pad=(17, 4), mirrored=True),
        "tile=18x8x64 tap_columns=10 split_k=2",
    ),
    "channels-first, an odd padding": (
        FEW.but(image=(11, 30), filter=(3, 8), pad=(0, 3), pad_after=(5, 4), **CHANNELS_FIRST),
        "tile=3x8x30 tap_columns=6 split_k=1",
    ),
    "3D, with empty slices": (
        FEW.but(image=(6, 5, 7), filter=(2, 5, 3), stride=(2, 1, 1), dilation=(3, 1, 1), pad=1),
        "tile=5x8x8 split_k=5",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_named_problems(cuda, name):
    case, pin = CASES[name]
    planned(cuda.device, case, pin=f"family={FAMILY} {pin}")


@pytest.mark.parametrize("name", CASES)
def test_other_choices(gpu, name):
    case = CASES[name][0]
    with gpu.device.plan(case.descriptor(), pin=f"family={FAMILY}") as plan:
        choices = variety(plan, 4, family=FAMILY)
    assert choices
    for choice in choices:
        planned(gpu.device, case, pin=choice)


def test_an_infinity_reaches_only_the_weights_that_depend_on_it(cuda):
    """Without padding only the last taps read the last row and column, though bands reach beyond them."""
    case, pin = CASES["slices that start within strips"]
    case = case.but(n=2, c=8, k=8, groups=8, pad=0, beta=0, alpha=1)
    x = np.ones((case.n, case.c, *case.image))
    x[0, 1, -1] = x[1, 1, :, -1] = np.inf
    x[1, 2, 0, 0] = np.nan
    with cuda.device.plan(case.descriptor(), pin=f"family={FAMILY} {pin}") as plan:
        dw = case.tensors()["y"].values(check(cuda.device, case, plan, x=x, w=1))
    expected = np.full(dw.shape, 2.0 * 13 * 15)
    expected[1, :, -1] = expected[1, :, :, -1] = np.inf
    expected[2, :, 0, 0] = np.nan
    np.testing.assert_array_equal(dw, expected)


@pytest.mark.parametrize("pin", ["tile=33x8x8", "tile=7x24x8", "tile=7x8x7", "tap_columns=3"])
def test_illegal_pins_are_declined(cuda, pin):
    with refused(Status.ERR_UNSUPPORTED, "no configuration"):
        cuda.device.plan(DEPTHWISE.descriptor(), pin=f"family={FAMILY} {pin}")


@pytest.mark.parametrize("side", [7, 31])
def test_large_filters_get_it_by_default(gpu, side):
    case = DEPTHWISE.but(n=32, c=96, k=96, groups=96, image=(56, 56), filter=side, pad=side // 2)
    with gpu.device.plan(case.descriptor()) as plan:
        assert plan.family == FAMILY
        check(gpu.device, case, plan, budget=2**27)


def test_it_takes_gigabytes_of_dy(sim):
    case = DEPTHWISE.but(n=256, c=384, k=384, groups=384, image=(112, 112))
    pin = CASES["slices that start within strips"][1]
    with sim.device.plan(case.descriptor(), pin=f"family={FAMILY} {pin}") as plan:
        assert plan.family == FAMILY


def sanitizer_runs(device):
    for case, pin in CASES.values():
        planned(device, case, pin=f"family={FAMILY} {pin}")
