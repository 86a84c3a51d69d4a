"""weight_gradient_direct, on the groups, layouts and geometry that each take a path of their own."""

import numpy as np
import pytest

from cases import CHANNELS_FIRST
from covering import variety
from product_cases import GradientCase
from trials import check, planned

pytestmark = pytest.mark.conformance

DEPTHWISE = GradientCase(of="weight", n=3, c=20, k=20, groups=20, image=(9, 13), pad=1)
CASES = {
    "3x3, accumulated": DEPTHWISE.but(out="f32", beta=1),
    "a filter in parts": DEPTHWISE.but(dtype="bf16", filter=(11, 35), pad=(5, 17), mirrored=True),
    "strided and dilated": DEPTHWISE.but(image=(14, 23), stride=(2, 3), dilation=(3, 2), pad_after=0),
    "windows far apart": DEPTHWISE.but(
        n=1, image=(3, 200), stride=(1, 40), dilation=(1, 50), c=2, k=2, groups=2
    ),
    "a multiplier, 3D": DEPTHWISE.but(
        dtype="f32", c=5, k=15, groups=5, image=(4, 5, 6), x_layout="unaligned"
    ),
    "fp8 of both kinds": DEPTHWISE.but(dtype="f8e4m3", w_dtype="f8e5m2", out="f32"),
    "small groups": DEPTHWISE.but(c=12, k=9, groups=3, mirrored=True, w_layout="first"),
    "channels-first, 1D": DEPTHWISE.but(c=3, k=3, groups=3, image=(700,), filter=4, **CHANNELS_FIRST),
}
CHOICES = {"sim": 1, "gpu": 4}
FAMILY = "weight_gradient_direct"


@pytest.mark.parametrize("name", CASES)
def test_named_problems(cuda, name):
    device, case = cuda.device, CASES[name]
    with device.plan(case.descriptor(), pin=f"family={FAMILY}") as default:
        check(device, case, default)
        others = variety(default, CHOICES[cuda.name] - 1, family=FAMILY)
    for choice in others:
        with device.plan(case.descriptor(), pin=choice) as plan:
            check(device, case, plan)


@pytest.mark.parametrize(("dtype", "stride"), [("bf16", 1), ("f32", 2), ("f8e4m3", 1)])
def test_wide_rows_start_anywhere_in_a_chunk(cuda, dtype, stride):
    """Rows of odd lengths, so that x and dy meet at every alignment."""
    case = DEPTHWISE.but(
        dtype=dtype, c=3, k=3, groups=3, image=(6, 149), filter=(2, 4), stride=(1, stride), out="f32"
    )
    planned(cuda.device, case.but(**CHANNELS_FIRST), pin=f"family={FAMILY} wide_rows=1")


def test_a_strip_beyond_the_edge_meets_no_input(cuda):
    """Only the last tap reads the last column, so the others' gradients stay finite."""
    case = DEPTHWISE.but(n=1, pad=0)
    x = np.ones((1, case.c, *case.image))
    x[..., -1] = np.inf
    with cuda.device.plan(case.descriptor(), pin=f"family={FAMILY} tile=3x20x4 split_k=2") as plan:
        check(cuda.device, case, plan, x=x, w=1)


def test_a_depthwise_layer_in_f32_gets_it_by_default(simulated_chip):
    case = DEPTHWISE.but(dtype="f32", n=32, c=96, k=96, groups=96, image=(56, 56))
    with simulated_chip(90, processors=132).plan(case.descriptor()) as plan:
        assert plan.family == FAMILY
