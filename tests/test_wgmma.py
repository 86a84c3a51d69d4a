"""conv_wgmma's ways to arrange operands and to store, each on the problems that draw it out."""

import pytest

from cases import CHANNELS_FIRST, Case
from covering import settings_of, variety
from product_cases import GemmCase, GradientCase
from trials import check, try_plan

pytestmark = pytest.mark.conformance

FIRST = Case(n=3, c=40, k=50, image=(12, 14), **CHANNELS_FIRST)
FUSED = Case(n=3, c=32, k=160, image=(19, 22), pad=1, beta=0.5, bias="f32")
PATCHES = Case(n=3, c=3, k=40, image=(21, 30), filter=(7, 6), stride=(7, 6))
VIDEO = Case(
    "bf16", n=5, c=3, k=136, image=(4, 57, 154), filter=(2, 14, 14), stride=(2, 14, 14), **CHANNELS_FIRST
)
BATCH = GemmCase(m=150, c=72, k=40, x_batch=(3,), w_batch=(3,))
CASES = {
    "strips": ("loader=strip store=pixels", FIRST.but(filter=1, beta=0.5, bias="f16")),
    "strips to channels-last": (
        "loader=strip store=tile",
        FIRST.but(filter=1, k=256, y_layout="last", beta=1),
    ),
    "shared strips": ("loader=strip share=x", FIRST.but(dtype="bf16", filter=1, c=264, k=128)),
    "strips in a split sum": ("loader=strip split_k=2", FIRST.but(filter=1, c=256, scales="each")),
    "strips of groups": ("loader=strip", FIRST.but(filter=1, c=64, k=64, groups=2, image=(2, 5, 8))),
    "squares turned over": ("loader=patch store=pixels", FIRST.but(image=(12, 20), pad=1, out="f32")),
    "odd images turned over": ("store=pixels", FIRST.but(dtype="s8", image=(9, 9), k=33, beta=0.5)),
    "turned over, the addend not": ("store=pixels", FIRST.but(pad=1, beta=1, addend_layout="last")),
    "a copied addend": ("store=tile", FUSED.but(addend_layout="last", activation="relu")),
    "a copied addend of f32": ("store=tile loader=patch", FUSED.but(out="f32", k=72)),
    "a copied addend of s8": ("store=boxes split_k=1", FUSED.but(dtype="s8", k=96, out_scales="each")),
    "a copied addend of s4": ("store=boxes split_k=1", FUSED.but(dtype="s4", k=96, scales="each")),
    "squares with a vertical stride": ("loader=patch", FUSED.but(dtype="s4", stride=(3, 1), dilation=(2, 1))),
    "squares of runs": ("loader=patch fold=width", PATCHES.but(filter=7, stride=2, pad=3)),
    "windows": ("fold=window loader=matrix", PATCHES),
    "windows, channels-first": ("fold=window loader=matrix", PATCHES.but(c=4, **CHANNELS_FIRST)),
    "windows with gaps": ("fold=window", PATCHES.but(dtype="s8", filter=(2, 3), dilation=2, packed=True)),
    "windows in 3D": ("fold=window", PATCHES.but(image=(4, 9, 33), filter=(2, 3, 11), stride=(2, 3, 11))),
    "gathered in fours": ("loader=gather tile=128x64x64 stages=3", VIDEO.but(beta=0.5, bias="f32")),
    "gathered for two teams": ("loader=gather tile=64x32x64 teams=2 stages=3", VIDEO),
    "gathered in eights": (
        "loader=gather split_k=2",
        VIDEO.but(image=(5, 25, 48), filter=(2, 12, 12), stride=(2, 12, 12)),
    ),
    "gathered in sixteens": ("loader=gather share=w", PATCHES.but(n=9, image=(49, 80), filter=16, stride=16)),
    "gathered one by one": (
        "loader=gather",
        PATCHES.but(dtype="f32", math="tf32", filter=(2, 3), dilation=2),
    ),
    "gathered in one step": (
        "loader=gather resident=1 tile=64x64x128",
        PATCHES.but(dtype="s8", n=8, image=(40, 44), filter=4, stride=4),
    ),
    "every other pixel": ("fold=window", FIRST.but(filter=1, stride=2)),
    "rows of odd channels": ("store=rows", FUSED.but(c=58, k=58)),
    "rows of single elements": ("store=rows", FUSED.but(c=33, k=65, filter=1, pad=0)),
    "rows with a spare nibble": ("store=rows", FUSED.but(dtype="s8", k=37, out="s4", filter=1, pad=0)),
    "rows of s4": ("store=rows", FUSED.but(dtype="s4", k=24, y_layout="window")),
    "squares of a window": ("loader=patch store=boxes", FUSED.but(n=1, k=64, y_layout="window")),
    "a filter with gaps": ("share=none", FUSED.but(w_layout="window", mirrored=True)),
    "a transposed filter": ("share=w", GradientCase(n=2, c=192, k=40, image=(9, 11), filter=(2, 1))),
    "phases of groups": ("tile=64x32x32", GradientCase(c=64, k=64, groups=2, stride=2, pad=1)),
    "phases of groups in tf32": ("split_k=1", GradientCase("f32", math="tf32", groups=2, stride=2)),
    "a batch of products": ("parts=batched share=w", BATCH.but(c=264, k=128, bias="f32", beta=0.5)),
    "a batch, all transposed": ("parts=batched loader=strip", BATCH.but(m=136, **CHANNELS_FIRST)),
    "a batch of s8, repacked": ("parts=batched", BATCH.but(dtype="s8", w_layout="first", x_batch=())),
    "slices in memory": ("meet=memory split_k=11", FUSED.but(n=1, c=128, k=50, activation="silu")),
    "slices of a batch": ("parts=batched meet=memory split_k=3", BATCH.but(dtype="s4", c=416, scales="each")),
    "a pointwise weight gradient": ("meet=memory split_k=5", GradientCase(of="weight", filter=1, n=8)),
    "fp8 summed in f32": ("split_k=1", Case("f8e4m3", w_dtype="f8e5m2", c=304, pad=1, out="f32")),
}
WEIGHTS = GradientCase(of="weight", n=3, c=64, k=136, image=(11, 13), pad=1)
TF32 = WEIGHTS.but(dtype="f32", math="tf32")
WEIGHT_GRADIENTS = {
    "straight to dw": ("meet=cluster split_k=1 share=w", WEIGHTS.but(beta=1, out="f32", filter=(1, 3))),
    "in a cluster": ("meet=cluster split_k=2", WEIGHTS.but(c=96, stride=2, mirrored=True)),
    "in slices": ("meet=memory split_k=3 share=x", WEIGHTS.but(dtype="bf16", dilation=2, filter=(2, 3))),
    "patches": (
        "fold=window split_k=2",
        WEIGHTS.but(c=3, image=(20, 45), filter=(4, 9), stride=(4, 9), pad=0, beta=1, **CHANNELS_FIRST),
    ),
    "odd channels": ("split_k=2", WEIGHTS.but(c=58, k=35, beta=1)),
    "channels-first, 3D": ("split_k=1", WEIGHTS.but(c=8, k=16, image=(4, 5, 6), **CHANNELS_FIRST)),
    "tf32, tile after tile": ("tile=64x32x32 split_k=1 teams=2 stages=2", TF32.but(n=1, k=70, filter=(1, 3))),
    "tf32, sharing x": ("tile=128x96x32 meet=memory split_k=3 share=w", TF32.but(c=90, stride=2, beta=1)),
    "tf32, sharing dy": ("tile=256x128x32 split_k=1 share=x", TF32.but(n=1, c=256, k=250, filter=1, pad=0)),
    "tf32, in a cluster": ("meet=cluster split_k=2", TF32.but(c=32, k=35, image=(3, 4, 5), mirrored=True)),
    "tf32, patches": (
        "fold=window",
        TF32.but(c=3, image=(20, 45), filter=(4, 9), stride=(4, 9), pad=0, **CHANNELS_FIRST),
    ),
}
CHOICES = {"sim": 1, "gpu": 4}


def check_choices(cuda, family, settings, case):
    device, pin = cuda.device, f"family={family} {settings}"
    if device.info().compute_capability != 90:
        pytest.skip("needs Hopper")
    with device.plan(case.descriptor(), pin=pin) as default:
        check(device, case, default)
        others = variety(default, CHOICES[cuda.name] - 1, **settings_of(pin))
    for choice in others:
        with device.plan(case.descriptor(), pin=choice) as plan:
            check(device, case, plan)


@pytest.mark.parametrize("name", CASES)
def test_named_problems(cuda, name):
    check_choices(cuda, "conv_wgmma", *CASES[name])


@pytest.mark.parametrize("name", WEIGHT_GRADIENTS)
def test_weight_gradients(cuda, name):
    check_choices(cuda, "weight_gradient_wgmma", *WEIGHT_GRADIENTS[name])


def test_windows_are_gathered_only_where_32_bits_reach_them(simulated_chip):
    device, case = simulated_chip(90, processors=132), PATCHES.but(image=(224, 224), filter=14, stride=14)
    images = 4 * (2**31 - 1) // (2 * 3 * 224 * 224)  # in copies of four bytes
    with device.plan(case.but(n=images).descriptor(), pin="loader=gather") as plan:
        assert plan.workspace_bytes < 2**20  # the filter's alone
    assert try_plan(device, case.but(n=images + 1), pin="loader=gather") is None


@pytest.mark.parametrize(
    ("case", "is_offered"),
    [
        (VIDEO, True),
        (FIRST.but(dtype="f32", math="tf32", filter=1, stride=2), False),
        (FIRST.but(filter=2, stride=2), False),
    ],
)
def test_scattered_windows_are_gathered_only_under_a_pin(simulated_chip, case, is_offered):
    device = simulated_chip(90, processors=132)
    with device.plan(case.descriptor()) as plan:
        assert any("loader=gather" in choice for choice in plan.choices()) == is_offered
    with device.plan(case.descriptor(), pin="loader=gather") as plan:
        assert "loader=gather" in plan.choice


def test_a_large_repacking_goes_in_turns(gpu):
    check_choices(
        gpu, "conv_wgmma", "fold=window", FIRST.but(n=1, c=4104, k=8, image=(45, 91), filter=1, stride=2)
    )


@pytest.mark.parametrize(
    ("settings", "case"),
    [
        # One element of f32 is a run, but the next channel lies elsewhere.
        ("store=rows", Case(c=16, k=8, filter=1, out="f32", y_layout="first")),
        ("meet=memory split_k=2", Case(k=7)),
        # A window's lines start on odd elements, and a copy moves at least four aligned bytes.
        ("loader=gather", PATCHES.but(filter=7, stride=7)),
        ("loader=gather stages=2", VIDEO),  # a stage would be handed over only after it had been used
    ],
)
def test_a_pin_that_cannot_work_is_refused(cuda, settings, case):
    assert try_plan(cuda.device, case, pin=f"family=conv_wgmma {settings}") is None


def test_groups_become_images_only_where_any_batch_could(simulated_chip):
    case = Case(n=2, c=96, k=96, groups=2, filter=1, image=(1024, 1024))
    with simulated_chip(90, processors=132).plan(case.descriptor(), batch_invariant=True) as plan:
        assert plan.family != "conv_wgmma"
