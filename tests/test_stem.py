"""conv_stem, on the cells, layouts and geometry that each take a path of their own through the kernel."""

import numpy as np
import pytest

from cases import CHANNELS_FIRST, Case
from covering import variety
from trials import check

pytestmark = pytest.mark.conformance

STEM = Case(c=3, k=24, image=(13, 16), pad=1)
UNALIGNED = {"x_layout": "unaligned", "w_layout": "unaligned", "y_layout": "unaligned"}
CASES = {
    "7x7 at stride 2": STEM.but(k=64, image=(29, 40), filter=7, stride=2, pad=3, bias="f16", beta=0.5),
    "four taps in a cell": STEM.but(c=1, filter=(2, 9), stride=(1, 6), image=(5, 61), mirrored=True),
    "two taps in a cell, dilated": STEM.but(
        dtype="bf16", c=2, dilation=(2, 3), pad=3, out="f32", packed=True
    ),
    "two cells in a pixel": STEM.but(c=7, k=19, beta=1, scales="each", **UNALIGNED),
    "channels-first": STEM.but(k=21, bias="f32", beta=0.5, activation="relu", **CHANNELS_FIRST),
    "3D tf32": STEM.but(dtype="f32", math="tf32", image=(5, 6, 7), stride=(2, 1, 1), mirrored=True),
    "1D bytes": STEM.but(dtype="u8", w_dtype="s8", c=1, k=64, image=(300,), filter=11, stride=4, bias="s32"),
    "s4 results": STEM.but(dtype="s8", k=37, out="s4", beta=0.5, x_layout="window"),
}
CHOICES = {"sim": 1, "gpu": 4}


def stem_plans(device, case, count, **options):
    with device.plan(case.descriptor(), pin="family=conv_stem", **options) as default:
        yield default
        for choice in variety(default, count - 1, family="conv_stem"):
            with device.plan(case.descriptor(), pin=choice, **options) as plan:
                yield plan


@pytest.mark.parametrize("name", CASES)
def test_named_problems(cuda, name):
    plans = stem_plans(cuda.device, CASES[name], CHOICES[cuda.name])
    results = [check(cuda.device, CASES[name], plan) for plan in plans]
    assert all(np.array_equal(result, results[0]) for result in results), "no knob may reorder a sum"


@pytest.mark.parametrize("dtype", ["f16", "s8"])
def test_on_turing(cuda, dtype):
    for plan in stem_plans(cuda.device, STEM.but(dtype=dtype), 1, compute_capability=75):
        check(cuda.device, STEM.but(dtype=dtype), plan)


def test_what_fills_up_a_cell_or_a_step_is_no_term(cuda):
    """An infinity there would meet a zero of the filter and give NaN."""
    case = STEM.but(n=1, c=1, filter=(3, 5))
    x = np.ones((1, 1, *case.image))
    x[0, 0, 3, 8], x[0, 0, 9, 5] = np.nan, np.inf
    for plan in stem_plans(cuda.device, case, 1):
        check(cuda.device, case, plan, x=x, w=1)
