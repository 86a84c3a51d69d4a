"""The mma family on each target, and each way in which it reads and writes. Older targets run through PTX."""

import numpy as np
import pytest

from cases import Case
from covering import settings_of
from support.python.binding import Status
from trials import check, refused

pytestmark = pytest.mark.conformance

LAYER = Case(n=2, c=96, k=72, image=(7, 9), filter=(2, 3), pad=1)
CLASSIC_INT4 = "tile=128x128x128 warp_m=64 warp_n=64 stages=2"
FIRST = {"x_layout": "first", "w_layout": "first", "y_layout": "first"}
FP8_MIX = {"dtype": "f8e4m3", "w_dtype": "f8e5m2", "out": "f32"}


def run(device, case, pin="", target=0, **values):
    """The plan and y's bytes, which are right."""
    with device.plan_conv(case.descriptor(), pin=f"family=conv_mma {pin}", compute_capability=target) as plan:
        return plan, check(device, case, plan, **values)


@pytest.mark.parametrize(
    ("target", "changes", "instruction"),
    [
        (75, {}, "m16n8k8.f16"),
        (75, {"dtype": "u8", "w_dtype": "s8", "x_zero_point": 120, "w_zero_points": "each"}, "m8n8k16.u8.s8"),
        (75, FP8_MIX, "m16n8k8.f16 (fp8 widened)"),
        (80, {"dtype": "bf16"}, "m16n8k16.bf16"),
        (80, {"dtype": "s4"}, "m16n8k64.s4"),
        (80, {"dtype": "s8", "w_dtype": "u8", "x_zero_point": -9, "out": "s32"}, "m16n8k32.s8.u8"),
        (86, {"dtype": "f32", "math": "tf32"}, "m16n8k8.tf32"),
        (89, FP8_MIX, "m16n8k16.f16 (fp8 widened)"),
        (89, FP8_MIX | {"math": "fast_accumulate"}, "m16n8k32.f8e4m3.f8e5m2"),
        (90, {"dtype": "s4", "out": "s32"}, "m16n8k32.s8 (s4 widened)"),
        (90, {"dtype": "u8", "w_zero_points": "one"}, "m16n8k32.u8"),
    ],
)
def test_each_target_uses_its_own_instruction(cuda, target, changes, instruction):
    if target > cuda.device.info().compute_capability:
        pytest.skip(f"this GPU cannot run code for {target}")
    plan, _ = run(cuda.device, LAYER.but(**changes), target=target)
    assert plan.instruction == f"mma.{instruction}"


def test_the_classic_int4_kernel(cuda):
    plan, _ = run(cuda.device, LAYER.but(dtype="s4", c=160, k=136), CLASSIC_INT4, target=75)
    assert plan.instruction == "mma.m8n8k32.s4"


@pytest.mark.parametrize("changes", [{"dtype": "bf16"}, {"dtype": "f32", "math": "tf32"}])
def test_turing_declines_what_it_has_no_instruction_for(sim, changes):
    with refused(Status.ERR_UNSUPPORTED, "8.0 or later for bf16 and tf32"):
        run(sim.device, LAYER.but(**changes), target=75)


ACCESSES = {
    "8 bytes": {"c": 12, "k": 12},
    "4 bytes": {"c": 10, "k": 6, "beta": 0.5},
    "single elements": {"c": 3, "k": 5, "beta": 0.5, "mirrored": True},
    "single bytes": {"dtype": "u8", "c": 5, "x_zero_point": 131, "w_layout": "unaligned"},
    "nibbles, in groups that share bytes": {"dtype": "s4", "c": 9, "k": 15, "groups": 3},
    "channels first": FIRST | {"image": (7, 10), "beta": 0.5, "bias": "f32"},
    "channels first, odd images": FIRST | {"image": (6, 9), "c": 6, "beta": 0.5, "addend_layout": "last"},
    "a slice of x as a matrix": {
        "filter": 1,
        "pad": 0,
        "x_layout": "slice",
        "y_layout": "slice",
        "groups": 3,
    },
    "windows of x and y, which are no matrices": {
        "filter": 1,
        "pad": 0,
        "x_layout": "window",
        "y_layout": "window",
    },
    "offsets past an int": {"image": (3, 5), "filter": 3, "dilation": (1, 10**9), "pad": (0, 10**9)},
    "windows of w": {"w_layout": "window", "c": 160, "groups": 2},
    "three axes": {"image": (4, 5, 6), "filter": (3, 2, 2), "stride": (1, 2, 1), "dilation": 2, "c": 24},
    "the largest filter with masks": {"image": (40,), "filter": 29, "c": 8, "pad": 9},
    "a filter too large for masks": {"image": (40,), "filter": 30, "c": 8, "pad": 9, "mirrored": True},
}


@pytest.mark.parametrize("name", ACCESSES)
def test_each_kind_of_access(cuda, name):
    run(cuda.device, LAYER.but(**ACCESSES[name]), "split_k=1 repack_w=0")


JOBS = {
    "shorter than the pipeline": ({"c": 24, "filter": 1, "pad": 0}, "stages=4", 0),
    "of several steps, in groups": ({"c": 32, "k": 80, "groups": 2, "beta": 0.5}, "stages=3", 0),
    "of uneven splits, some empty": ({"c": 48, "filter": 1, "pad": 0}, "split_k=3", 0),
    "through registers": ({"dtype": "u8", "c": 16, "x_zero_point": 7, "w_zero_points": "each"}, "", 75),
}


@pytest.mark.parametrize("name", JOBS)
def test_persistent_blocks_load_on_from_one_job_into_the_next(cuda, name):
    """The registers of a multiprocessor hold two of these blocks, so each has two jobs or more."""
    changes, pin, target = JOBS[name]
    case = LAYER.but(n=1, k=40).but(**changes).with_output(5 * cuda.device.info().processors, 95)
    tile_k = 64 if case.dtype == "u8" else 32
    run(cuda.device, case, f"persistent=1 tile=96x128x{tile_k} warp_m=48 warp_n=64 {pin}", target)


@pytest.mark.parametrize("out", ["f32", "s8", "s4"])
def test_direct_stores_give_each_channel_its_own_values(cuda, out):
    """The filter's rows are shuffled to suit the width of y's elements."""
    case = LAYER.but(
        dtype="s8", c=32, k=96, out=out, bias="s32", scales="each", w_zero_points="each", beta=0.5
    )
    run(cuda.device, case, "tile=64x128x64 warp_m=32 warp_n=64 split_k=1 store=direct")


def test_a_tile_that_its_threads_cannot_share_evenly_is_declined(sim):
    with refused(Status.ERR_UNSUPPORTED, "no configuration"):
        run(sim.device, LAYER.but(dtype="f32", math="tf32"), "tile=48x256x16 warp_m=48 warp_n=16")


def test_a_repacked_filter_and_split_sums_share_the_workspace(cuda):
    case = LAYER.but(**FIRST, k=33, groups=3, bias="f32", activation="relu")
    plan, _ = run(cuda.device, case, "split_k=3 repack_w=1")
    assert plan.workspace_bytes > 3 * 4 * np.prod(case.y_shape) + 2 * case.k * case.terms


@pytest.mark.parametrize(
    "changes",
    [
        {"dtype": "f32", "math": "tf32", "c": 20, "k": 36, "mirrored": True},
        {"c": 35, "k": 24, "filter": (3, 2), "stride": (2, 1)},  # a phase takes every other row of taps
        {"dtype": "s8", "c": 48, "k": 7, "image": (3, 4, 5), "filter": (2, 1, 3)},
        {"c": 16, "k": 600, "image": (2, 2), "filter": 1},
    ],
    ids=str,
)
def test_a_transposed_filter_is_repacked_along_its_output_channels(cuda, changes):
    case = Case(transposed=True, n=1, **changes)
    plan, _ = run(cuda.device, case, "parts=phases repack_w=1")
    assert "repack_w=1" in plan.choice


def test_tf32_is_rounded_and_not_cut(cuda):
    case = Case("f32", n=1, c=1, k=1, image=(1,), filter=1, math="tf32", alpha=1.0)
    _, y = run(cuda.device, case, x=1 + 3 * 2**-12, w=-1 - 3 * 2**-12)
    assert y.view(np.float32).tolist() == [-((1 + 2**-10) ** 2)]


def test_a_nan_stays_in_its_group_and_its_window(cuda):
    case = Case(n=1, c=24, k=24, groups=3, image=(9,), filter=3)
    x = np.ones((1, 24, 9))
    x[0, 8, 4] = np.nan
    _, y = run(cuda.device, case, x=x)
    pixels, channels = np.nonzero(np.isnan(y.view(np.float16)).reshape(7, 24))
    assert (set(pixels), set(channels)) == ({2, 3, 4}, set(range(8, 16)))


def test_long_sums_do_not_saturate_before_their_zero_points_are_taken_out(cuda):
    case = Case(
        "u8", n=1, c=40000, k=1, image=(1,), filter=1, out="s32", x_zero_point=254, w_zero_points="one"
    )
    plan, y = run(cuda.device, case, x=255, w=255, w_zero_point=252)
    assert int(settings_of(plan.choice)["split_k"]) > 1
    assert y.view(np.int32).tolist() == [3 * 40000]
