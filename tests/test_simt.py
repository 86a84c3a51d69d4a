"""The family that refuses nothing, on the kinds of problem that the others leave to it."""

import numpy as np
import pytest

from cases import INPUT_TYPES, Case
from covering import pick, settings_of, traits_of
from trials import check

pytestmark = pytest.mark.conformance

SIMT = "family=conv_simt"
FIRST = {"x_layout": "first", "w_layout": "first", "y_layout": "first"}
UNALIGNED = dict.fromkeys(FIRST, "unaligned")
ZERO_POINTS = {"x_zero_point": 117, "w_zero_points": "each"}

CASES = {
    "channels first": Case("f32", c=20, k=70, pad=1, bias="f32", beta=0.5, **FIRST),
    "3D": Case(
        "bf16", c=6, k=10, image=(4, 5, 6), stride=(1, 2, 1), dilation=(2, 1, 1), pad=2, mirrored=True
    ),
    "one channel": Case("f32", c=1, k=1, image=(150,), filter=19, pad=30),
    "unaligned groups": Case("f16", c=21, k=15, groups=3, pad=1, beta=1, **UNALIGNED),
    "two fp8 types": Case("f8e4m3", w_dtype="f8e5m2", c=24, k=36, pad=1, x_layout="window"),
    "zero points": Case("u8", c=19, k=21, pad=2, out="s32", **ZERO_POINTS),
    "zero points, mixed": Case("u8", w_dtype="s8", c=48, k=24, groups=2, pad=1, **ZERO_POINTS, **FIRST),
    "zero point of x": Case("s8", w_dtype="u8", c=32, k=8, pad=1, x_zero_point=-3, out="s32"),
    "s4, three channels": Case("s4", c=3, k=7, filter=5, pad=2),
    "s4 groups that share bytes": Case("s4", c=27, k=105, groups=3, pad=1, beta=0.5, bias="s32"),
    "beyond 32 bits": Case(
        "f32",
        c=6,
        k=4,
        groups=2,
        image=(3, 4, 5),
        dilation=(1, 2**30, 2**31 - 1),
        pad=(1, 2**30, 2**31 - 1),
        mirrored=True,
        beta=1,
        addend_layout="first",
    ),
    "s4 depthwise": Case("s4", c=5, k=5, groups=5, pad=1),
}


@pytest.mark.parametrize("name", CASES)
def test_every_tile_is_right_and_gives_the_same_bits(cuda, name):
    case, results = CASES[name], []
    with cuda.device.plan_conv(case.descriptor(), pin=SIMT) as plan:
        offered = [choice for choice in plan.choices() if SIMT in choice and "split_k=1 " in choice]
    count = 3 if cuda.name == "sim" else 6
    choices = [offered[index] for index in pick(traits_of(offered), count)[:count]]
    for choice in choices:
        with cuda.device.plan_conv(case.descriptor(), pin=choice) as plan:
            results.append(check(cuda.device, case, plan))
    assert len({settings_of(choice)["tile"] for choice in choices}) > 1
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize("name", ["channels first", "zero points", "s4 groups that share bytes"])
def test_slices_may_be_uneven_or_empty(cuda, name):
    with cuda.device.plan_conv(CASES[name].descriptor(), pin=f"{SIMT} split_k=7 filter=copied") as plan:
        check(cuda.device, CASES[name], plan)


def test_a_nan_stays_in_its_group_where_groups_share_a_byte(cuda):
    case = Case("f32", n=1, c=4, k=6, groups=2, filter=1, out="s4", alpha=1)
    x = np.ones((1, 4, *case.image))
    x[0, 0] = np.nan
    with cuda.device.plan_conv(case.descriptor(), pin=SIMT, workspace_limit=0) as plan:
        y = case.tensors()["y"].values(check(cuda.device, case, plan, x=x, w=1))
    assert y[0, :, 0, 0].tolist() == [0, 0, 0, 2, 2, 2]


@pytest.mark.parametrize(
    ("dtype", "terms", "value", "zero_point", "expected"),
    [
        ("u8", 33_025, 255, 0, 33_025 * 255**2),
        ("u8", 33_026, 255, 0, 2**31 - 1),
        ("s8", 66_000, -128, 127, 66_000 * 255 * 128),
        ("s8", 70_000, 127, -128, 2**31 - 1),
        ("s4", 140_000, -8, 0, 140_000 * 64),
    ],
)
def test_long_sums_are_exact_until_they_saturate(cuda, dtype, terms, value, zero_point, expected):
    case = Case(dtype, n=1, c=terms, k=1, image=(1,), filter=1, out="s32", alpha=1, x_zero_point=zero_point)
    with cuda.device.plan_conv(case.descriptor(), pin=f"{SIMT} split_k=1 sums=16") as plan:
        y = check(cuda.device, case, plan, x=value, w=value)
    assert y.view(np.int32).tolist() == [min(expected, 2**31 - 1)]


@pytest.mark.parametrize("dtype", INPUT_TYPES)
def test_something_is_offered_for_everything_without_a_workspace(sim, dtype):
    """Registers rule tiles out. The worst are narrow loads with zero points, long sums and shared bytes."""
    extras = ZERO_POINTS if dtype in ("s8", "u8") else {}
    layouts = {} if dtype == "s4" else UNALIGNED
    for channels in [1, 3, 4001]:
        case = Case(dtype, c=2 * channels, k=6, groups=2, out="s4", beta=1, **extras, **layouts)
        with sim.device.plan_conv(
            case.but(y_layout="last").descriptor(), pin=SIMT, workspace_limit=0
        ) as plan:
            assert plan.workspace_bytes == 0
