"""Transposed convolutions and data gradients as parts=columns: a product, and then overlap_add."""

import numpy as np
import pytest

from cases import CHANNELS_FIRST, Case
from product_cases import GradientCase
from random_products import divisions_of
from support.python.binding import Status
from trials import check, planned, refused

pytestmark = pytest.mark.conformance

PIN = "parts=columns"
STEM = GradientCase(c=3, k=24, image=(13, 18), filter=7, stride=2, pad=3)
PATCHES = GradientCase("bf16", c=3, k=40, image=(4, 19, 29), filter=(2, 9, 9), stride=(2, 9, 9))
CASES = {
    "a stem, accumulated": STEM.but(beta=0.5),
    "patches, channels-first": PATCHES.but(**CHANNELS_FIRST),
    "rows without taps, mirrored": STEM.but(filter=(2, 5), stride=(4, 3), dilation=(2, 1), mirrored=True),
    "an epilogue": Case(
        transposed=True, c=16, k=18, filter=2, stride=(3, 2), bias="f32", activation="relu", **CHANNELS_FIRST
    ),
    "exact integers, 1D": Case(
        "s8", transposed=True, c=16, k=1, image=(9,), filter=16, stride=4, pad=5, out="s32", alpha=1
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_named_problems(cuda, name):
    plan = planned(cuda.device, CASES[name], pin=f"{PIN} family=conv_mma")
    assert plan.family == "conv_mma"
    assert "; family=overlap_add " in plan.choice


def test_an_infinity_reaches_only_its_own_outputs(cuda):
    case = STEM.but(n=1, beta=0.5, alpha=1)
    dy = np.ones(case.layer.y_shape)
    dy[0, 5, 3, 4] = np.inf
    with cuda.device.plan(case.descriptor(), pin=f"{PIN} family=conv_mma") as plan:
        dx = case.tensors()["y"].values(check(cuda.device, case, plan, x=dy, w=1))
    reached = np.zeros(dx.shape, bool)
    reached[..., 3:10, 5:12] = True
    np.testing.assert_array_equal(~np.isfinite(dx), reached)


def test_the_interim_counts_as_workspace(sim):
    with refused(Status.ERR_UNSUPPORTED, "bytes of workspace, but the limit is 1000"):
        sim.device.plan(STEM.descriptor(), pin=PIN, workspace_limit=1000)
    with sim.device.plan(STEM.descriptor(), pin=f"{PIN} family=conv_mma") as plan:
        assert plan.workspace_bytes >= 4 * STEM.n * 13 * 9 * 7 * 3
        assert sim.device.plan(STEM.descriptor(), pin=plan.choice).choice == plan.choice


def test_a_pin_that_names_only_the_second_pass_holds_for_the_product_too(sim):
    with refused(Status.ERR_UNSUPPORTED, "the pin asks for the family overlap_add"):
        sim.device.plan(STEM.descriptor(), pin=f"{PIN} family=overlap_add")


def test_the_cpu_is_not_offered_it(cpu):
    with cpu.device.plan(STEM.descriptor()) as plan:
        assert PIN not in divisions_of(plan)


@pytest.mark.parametrize(
    "case",
    [
        STEM.but(n=32, k=64, image=(224, 224)),
        PATCHES.but(
            n=8, k=1280, image=(4, 224, 224), filter=(2, 14, 14), stride=(2, 14, 14), **CHANNELS_FIRST
        ),
    ],
)
def test_first_layers_get_it_by_default(gpu, case):
    with gpu.device.plan(case.descriptor()) as plan:
        assert plan.choice.startswith(PIN)
        check(gpu.device, case, plan, budget=2**27)


def sanitizer_runs(device):
    for case in CASES.values():
        planned(device, case, pin=PIN)
