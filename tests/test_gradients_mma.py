"""weight_gradient_mma and weight_gradient_patch, on the types, layouts and geometry that take paths of their
own."""

import numpy as np
import pytest

from cases import CHANNELS_FIRST
from covering import variety
from disassembly import cuobjdump
from product_cases import GradientCase
from support.python.binding import Status
from test_machine_code import cubins, plan_and_dump, pose_as  # noqa: F401
from trials import check, planned, refused

pytestmark = pytest.mark.conformance

MMA, PATCH = "family=weight_gradient_mma", "family=weight_gradient_patch"
LAYER = GradientCase(of="weight", n=3, c=40, k=72, image=(9, 14), pad=1)
TF32 = LAYER.but(dtype="f32", math="tf32", c=20, k=36)
STEM = LAYER.but(c=3, k=24, image=(21, 30), filter=7, stride=2, pad=3)
GROUPED = LAYER.but(c=40, k=40, groups=5)
DEPTHWISE = LAYER.but(c=20, k=20, groups=20)
AS_GIVEN = "repack_x=0 repack_dy=0"

CASES = {
    "split": (LAYER, f"{MMA} tile=128x64x32 warp_m=64 warp_n=32 stages=3 split_k=5"),
    "whole, accumulated": (
        LAYER.but(dtype="bf16", out="f32", beta=1, mirrored=True),
        f"{MMA} tile=96x64x64 warp_m=48 warp_n=32 split_k=1 persistent=1",
    ),
    "more splits than steps": (LAYER.but(n=1, k=8), f"{MMA} tile=64x16x64 split_k=7 persistent=1"),
    "tf32": (TF32.but(stride=(2, 1), dilation=(1, 2)), f"{MMA} tile=64x64x16 split_k=2"),
    "tf32, odd groups, 3D": (
        TF32.but(c=15, k=21, groups=3, image=(4, 5, 6), beta=0.5, addend_layout="first"),
        f"{MMA} tile=96x64x16 split_k=1",
    ),
    "odd channels": (LAYER.but(c=13, k=19, y_layout="window"), f"{MMA} tile=64x32x32 split_k=3 {AS_GIVEN}"),
    "narrow pieces": (LAYER.but(c=12, k=20, groups=2), f"{MMA} tile=32x32x32 split_k=2"),
    "channels-first, copied": (LAYER.but(c=11, k=3, **CHANNELS_FIRST), f"{MMA} repack_x=1 repack_dy=1"),
    "channels-first, 1D": (LAYER.but(image=(70,), c=6, k=5, **CHANNELS_FIRST), f"{MMA} {AS_GIVEN}"),
    "pointwise": (LAYER.but(filter=1, pad=0, x_layout="slice"), f"{MMA} tile=64x128x32 split_k=2"),
    "stem": (STEM, f"{PATCH} tile=224x32x64 warp_m=112 warp_n=16 workers=1 stages=2 split_k=3"),
    "stem, channels-first": (STEM.but(filter=3, stride=1, pad=1, mirrored=True, **CHANNELS_FIRST), PATCH),
    "four channels, dilated": (STEM.but(dtype="bf16", c=4, k=13, stride=(1, 3), dilation=2), PATCH),
    "one channel, 1D": (STEM.but(c=1, k=6, image=(300,), filter=21, stride=4, out="f32", beta=1), PATCH),
    "groups": (GROUPED, f"{PATCH} tile=80x16x128 workers=3 stages=3 split_k=1"),
    "groups, channels-first": (GROUPED.but(**CHANNELS_FIRST), f"{PATCH} tile=80x8x64 stages=4 split_k=2"),
    "many turns": (
        GROUPED.but(c=16, k=16, groups=2, n=5),
        f"{PATCH} tile=80x16x8 workers=1 stages=3 split_k=2",
    ),
    "wide groups, strided": (GROUPED.but(c=48, k=96, groups=3, stride=2, pad=2, **CHANNELS_FIRST), PATCH),
    "odd groups, 3D": (
        GROUPED.but(c=27, k=45, groups=9, image=(4, 5, 7), filter=2, mirrored=True, x_layout="unaligned"),
        PATCH,
    ),
    "depthwise, slots in parts": (
        DEPTHWISE.but(filter=5, pad=2),
        f"{PATCH} tile=64x16x50 warp_m=32 split_k=20",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_named_problems(cuda, name):
    case, pin = CASES[name]
    planned(cuda.device, case, pin=pin)


@pytest.mark.parametrize("name", CASES)
def test_other_choices(gpu, name):
    case, pin = CASES[name]
    family = pin.split()[0]
    with gpu.device.plan(case.descriptor(), pin=family) as plan:
        choices = variety(plan, 4, family=family.removeprefix("family="))
    assert choices
    for choice in choices:
        planned(gpu.device, case, pin=choice)


@pytest.mark.parametrize("pin", [f"{MMA} tile=96x64x32 warp_m=48 warp_n=32", PATCH])
def test_turings_kernels(cuda, pin):
    planned(cuda.device, LAYER.but(c=16, k=24), pin=pin, compute_capability=75)


@pytest.mark.parametrize("name", ["stem", "groups", "tf32"])
def test_an_infinity_reaches_only_the_weights_that_depend_on_it(cuda, name):
    """Without padding only the last taps read the last row and column, though tiles reach beyond them."""
    case, pin = CASES[name]
    case = case.but(n=1, image=(19, 37), pad=0, alpha=2**-8)
    x = np.ones((case.n, case.c, *case.image))
    x[:, 1, -1] = x[:, 1, :, -1] = np.inf
    with cuda.device.plan(case.descriptor(), pin=pin) as plan:
        dw = case.tensors()["y"].values(check(cuda.device, case, plan, x=x, w=1))
    assert np.isinf(dw).any()
    assert np.isfinite(dw[..., :-1, :-1]).all()


@pytest.mark.parametrize(
    "pin",
    [
        *(f"{PATCH} {setting}" for setting in ["warp_m=0", "warp_n=0", "warp_n=16", "workers=0", "stages=9"]),
        *(f"{PATCH} tile={tile}" for tile in ["80x12x64", "8x8x64", "80x8x100000"]),
        f"{MMA} store=staged",
    ],
)
def test_illegal_pins_are_declined(cuda, pin):
    with refused(Status.ERR_UNSUPPORTED, "no configuration"):
        cuda.device.plan(GROUPED.descriptor(), pin=pin)


BIG = LAYER.but(n=32, c=128, k=128, image=(28, 28))
FULL_SIZE = {
    "stem": (BIG.but(c=3, k=64, image=(224, 224), filter=7, stride=2, pad=3), PATCH),
    "first layer": (BIG.but(c=3, k=64, image=(224, 224), **CHANNELS_FIRST), PATCH),
    "groups": (BIG.but(c=256, k=256, groups=32), PATCH),
    "depthwise": (BIG.but(c=96, k=96, groups=96, image=(56, 56), filter=7, pad=3), PATCH),
    "tf32": (BIG.but(dtype="f32", math="tf32"), MMA),
    "two wide groups": (BIG.but(c=512, k=512, groups=2), MMA),
}


@pytest.mark.parametrize("name", FULL_SIZE)
def test_full_sizes(gpu, name):
    case, pin = FULL_SIZE[name]
    with gpu.device.plan(case.descriptor(), pin=pin) as plan:
        check(gpu.device, case, plan, budget=2**27)


@pytest.mark.sim
@pytest.mark.parametrize(("chip", "name"), [(90, "stem"), (120, "tf32"), (75, "two wide groups")])
def test_default_plans_use_tensor_cores_and_do_not_spill(pose_as, cubins, chip, name):  # noqa: F811
    case, family = FULL_SIZE[name]
    with pose_as(chip) as device:
        plan, loaded = plan_and_dump(device, cubins, case)
    assert family in plan.choice
    assert plan.workspace_bytes <= 64e6
    (main,) = (cubin for cubin in loaded if b"wk_weight_gradient" in cubin.read_bytes())
    assert "STACK:0 " in cuobjdump("-res-usage", main)
    code = cuobjdump("-sass", main)
    assert ("HMMA.1688.F32.TF32" if case.dtype == "f32" else "LDSM.16.MT88.4") in code
    assert ("LDGSTS.E.BYPASS" in code) == (chip >= 80)


def sanitizer_runs(device):
    for name in ["split", "odd channels", "stem", "groups", "groups, channels-first"]:
        planned(device, CASES[name][0], pin=CASES[name][1])
