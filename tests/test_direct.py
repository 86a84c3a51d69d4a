"""The direct families, on the geometry and layouts that each take a path of their own through the kernels."""

import numpy as np
import pytest

from cases import Case
from covering import knobs_of, pick, traits_of
from trials import check

pytestmark = pytest.mark.conformance

FIRST = {"x_layout": "first", "w_layout": "first", "y_layout": "first"}
UNALIGNED = {"x_layout": "unaligned", "w_layout": "unaligned", "y_layout": "unaligned"}


def depthwise(dtype="f16", *, c=8, multiplier=1, **rest):
    return Case(dtype, c=c, k=c * multiplier, groups=c, **rest)


FOR_BOTH = {
    "stride 2": depthwise(c=20, image=(11, 14), stride=2, pad=1, pad_after=0, bias="f16"),
    "windows that do not touch": depthwise("f32", image=(13, 14), filter=2, stride=(3, 4), pad=1),
    "dilation": depthwise("bf16", image=(13, 17), dilation=(3, 2), pad=(3, 1), beta=0.5),
    "dilation and stride": depthwise(image=(25, 23), stride=(2, 6), dilation=(3, 4), pad=2, mirrored=True),
    "dilation beyond the image": depthwise(image=(5, 6), dilation=12, pad=12),
    "odd channels": depthwise(c=19, filter=5, pad=2, bias="f32", activation="relu", **UNALIGNED),
    "one pixel": depthwise(c=40, n=5, image=(1, 1), pad=1),
    "an even multiplier": depthwise(c=5, multiplier=4, pad=1, scales="each", out="s8", out_scales="each"),
    "an odd multiplier": depthwise(c=6, multiplier=3, pad=1, out="f32"),
    "one channel": depthwise("f32", c=1, image=(20, 24), filter=(7, 6), pad=3),
    "1D": depthwise("bf16", c=12, image=(75,), filter=4, pad=3, pad_after=0, activation="silu"),
    "3D": depthwise(image=(5, 6, 7), stride=(2, 1, 1), dilation=(2, 1, 1), pad=1, mirrored=True, packed=True),
    "views": depthwise(
        pad=1, x_layout="window", w_layout="window", y_layout="slice", beta=1, addend_layout="first"
    ),
    "zero points": depthwise("u8", w_dtype="s8", pad=2, x_zero_point=121, w_zero_points="each", bias="s32"),
    "exact sums": depthwise("s8", c=7, pad=1, x_zero_point=-9, out="s32"),
    "s4 results": depthwise("f8e4m3", c=10, pad=1, out="s4", beta=0.5),
}
FOR_PLANAR = {
    **{
        f"channels-first, padded by {pad}": depthwise(
            c=5, image=(9, 24), filter=2 * pad + 1, pad=pad, beta=1, **FIRST
        )
        for pad in [1, 2, 3]
    },
    "channels-first, stride 2": depthwise(c=3, multiplier=2, image=(14, 14), stride=2, pad=1, **FIRST),
    "channels-first, 1D": depthwise("bf16", c=3, image=(1000,), filter=4, **FIRST),
    "channels-first, dilated far": depthwise(c=2, image=(300,), dilation=65, pad=130, pad_after=0, **FIRST),
    "channels-first, 3D": depthwise("u8", c=3, image=(4, 5, 8), pad=1, x_zero_point=130, **FIRST),
    "a column": depthwise(c=3, image=(40, 1), filter=(5, 1), pad=(2, 0), **FIRST),
    "a large filter": depthwise(c=6, n=1, image=(14, 15), filter=13, pad=6),
    "a filter row in pieces": depthwise("f32", c=1, image=(9, 130), filter=(3, 51), dilation=(1, 2)),
}
FOR_GROUPED = {
    "groups of 8": Case(c=72, k=72, groups=9, image=(11, 19), pad=1, bias="f16", beta=0.5),
    "groups of 4": Case("bf16", c=24, k=24, groups=6, stride=2, pad=1, mirrored=True, w_layout="first"),
    "groups of 2": Case(c=16, k=16, groups=8, image=(13, 17), filter=(2, 4), dilation=(3, 2), out="s4"),
    "groups of 16": Case(c=48, k=48, groups=3, pad=1, x_layout="slice", y_layout="first", scales="each"),
    "groups of 24": Case(c=72, k=72, groups=3, image=(9, 10), pad=1, bias="f32"),
    "1D": Case(c=16, k=16, groups=2, image=(150,), filter=7, pad=3, packed=True),
    "3D": Case(c=8, k=8, groups=2, image=(3, 5, 6), dilation=(2, 1, 1), pad=2, beta=1, **UNALIGNED),
    "channels-first": Case(c=20, k=20, groups=5, image=(14, 18), pad=1, beta=0.5, **FIRST),
    "channels-first, odd": Case(c=16, k=16, groups=2, image=(15, 13), stride=2, pad=1, **FIRST),
}
FOR_BANDED = {
    **{name: FOR_BOTH[name] for name in ["stride 2", "dilation", "odd channels", "3D", "views"]},
    **{name: FOR_PLANAR[name] for name in ["channels-first, padded by 3", "a large filter"]},
    "several strips": depthwise("bf16", c=24, n=1, image=(37, 70), filter=(4, 7), pad=3, scales="each"),
}
FOR_LINE = {
    "lines of odd length": FOR_PLANAR["channels-first, 1D"].but(n=3, c=5, k=5, groups=5, image=(1051,)),
    "causal, in place": depthwise(
        c=3, image=(2, 3, 271), filter=(1, 1, 3), dilation=(1, 1, 8), pad=(0, 0, 16), pad_after=0, **FIRST
    ).but(mirrored=True, out="f32", bias="f16", beta=0.5, activation="silu"),
    "lines shorter than a run": depthwise("f32", c=3, image=(5,), filter=2, pad=1, out="f16", **FIRST),
}
CASES = [
    pytest.param(family, case, id=f"{family}-{name}")
    for family, cases in [
        ("conv_depthwise", FOR_BOTH),
        ("conv_planar", FOR_BOTH | FOR_PLANAR),
        ("conv_banded", FOR_BANDED),
        ("conv_grouped", FOR_GROUPED),
        ("conv_line", FOR_LINE),
    ]
    for name, case in cases.items()
]
CHOICES = {"sim": 2, "gpu": 4}


@pytest.mark.parametrize(("family", "case"), CASES)
def test_named_problems(cuda, family, case):
    device = cuda.device
    with device.plan_conv(case.descriptor(), pin=f"family={family}") as plan:
        offered = [choice for choice in plan.choices() if knobs_of(choice)[0] == family]
    choices = [offered[index] for index in pick(traits_of(offered), 0)[: CHOICES[cuda.name]]]
    results = []
    for choice in choices:
        with device.plan_conv(case.descriptor(), pin=choice) as plan:
            results.append(check(device, case, plan))
    assert all(np.array_equal(result, results[0]) for result in results), "no knob may reorder a sum"


@pytest.mark.parametrize(
    ("family", "group"), [("conv_depthwise", 1), ("conv_planar", 1), ("conv_banded", 1), ("conv_grouped", 2)]
)
def test_a_nan_reaches_only_its_windows_and_padding_is_multiplied(cuda, family, group):
    case = Case(n=1, c=8, k=8, groups=8 // group, image=(12, 13), filter=(7, 6), pad=3)
    x, w = np.ones((1, 8, 12, 13)), np.ones((8, group, 7, 6))
    x[0, 2, 0, 5] = x[0, 7, 11, 12] = np.nan
    x[0, 4, 6, 3] = w[5, 0, 0, 0] = np.inf
    with cuda.device.plan_conv(case.descriptor(), pin=f"family={family}") as plan:
        check(cuda.device, case, plan, x=x, w=w)


def test_a_block_of_several_tiles_crosses_images_and_ends_early(cuda):
    case = depthwise(c=16, n=3, image=(20, 14), filter=5, pad=2, beta=0.5)
    pin = "family=conv_banded rows=16 columns=16 tiles=4 ahead=1 warps=2"
    with cuda.device.plan_conv(case.descriptor(), pin=pin) as plan:
        check(cuda.device, case, plan)


def sanitizer_runs(device):
    for case in FOR_LINE.values():
        with device.plan_conv(case.descriptor(), pin="family=conv_line") as plan:
            check(device, case, plan)
