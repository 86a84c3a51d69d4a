"""Seeded transposed convolutions, gradients and matrix products, each run in a way that is drawn too."""

import collections
import math
import re
from random import Random

from cases import Case
from product_cases import GemmCase, GradientCase
from tensors import FP8
from trials import check

LAYOUTS = ["last", "last", "first", "first", "slice", "window", "unaligned"]
FLOATS = ["f16", "f16", "f32", "bf16", "f8e4m3"]


def common(draw, layouts=LAYOUTS):
    return {
        **{name: draw(layouts) for name in ["x_layout", "w_layout", "y_layout"]},
        "beta": draw([0, 0, 0.5]),
        "addend_layout": draw([None, None, "last", "first"]),
        "out": draw([None, "f32"]),
    }


def layer(random, dtype, transposed):
    draw, rank, groups = random.choice, random.choice([1, 2, 2, 2, 3]), random.choice([1, 1, 1, 2, 3, 8])
    choices = {"image": [1, 2, 3, 5, 8, 9], "filter": [1, 2, 3, 4], "stride": [1, 1, 2, 3, 4]}
    choices |= {"dilation": [1, 1, 2, 3], "pad": [0, 0, 1, 2, 5], "pad_after": [0, 1, 3]}
    case = Case(
        dtype,
        n=draw([0, *[1, 2, 3] * 5]),
        c=groups * draw([1, 2, 3, 8, 32]),
        k=groups * draw([1, 2, 5, 8, 32]),
        groups=groups,
        mirrored=random.random() < 0.3,
        transposed=transposed,
        **{name: tuple(draw(values) for _ in range(rank)) for name, values in choices.items()},
        **common(draw),
    )
    if random.random() < 0.25:  # patches
        stride = tuple(taps + draw([0, 0, 1]) for taps in case.filter)
        case = case.but(stride=stride, dilation=1, pad=0, pad_after=0, mirrored=False)
    if transposed:
        limits = map(max, case.axes("stride"), case.axes("dilation"))
        case = case.but(output_padding=tuple(map(random.randrange, limits)))
    fits = min(case.y_shape[2:]) > 0 and math.prod(case.y_shape) < 60_000
    return case if fits else layer(random, dtype, transposed)


def with_epilogue(random, case):
    draw = random.choice
    case = case.but(bias=draw([None, "f32"]), activation=draw(["identity", "relu"]))
    case = case.but(scales=draw([None, None, "each", "one"]), out_scales=draw([None, None, "each"]))
    if case.dtype in ("s8", "u8") and random.random() < 0.4:
        case = case.but(x_zero_point=9, w_zero_points="each")
    if case.dtype in ("s8", "s4") and random.random() < 0.3:
        case = case.but(out="s4", y_layout="last", addend_layout=None)
    return case


def transposed_case(random):
    return with_epilogue(random, layer(random, random.choice([*FLOATS, "s8", "u8"]), True))


def gradient_case(random):
    of = random.choice(["data", "data", "weight", "weight", "bias"])
    case = GradientCase.of_layer(layer(random, random.choice(FLOATS), random.random() < 0.3), of)
    return case.but(w_dtype=random.choice(FP8)) if case.dtype in FP8 else case


def gemm_case(random):
    draw = random.choice

    def broadcasting_to(shape):
        return tuple(draw([length, length, 1]) for length in shape)[draw([0, 0, 0, 1]) :]

    batch = [draw([1, 2, 3]) for _ in range(draw([0, 0, 0, 1, 1, 1, 2, 2, 3, 6]))]
    case = GemmCase(
        draw([*FLOATS, "s8", "u8", "s4"]),
        m=draw([0, *[1, 2, 7, 8, 24, 70] * 4]),
        c=draw([0, *[1, 3, 16, 64, 130, 600] * 4]),
        k=draw([1, 2, 5, 8, 32, 72]),
        x_batch=broadcasting_to(batch),
        w_batch=broadcasting_to(batch),
        **common(draw, [*LAYOUTS, "inner"]),
    )
    if case.dtype == "s4":
        case = case.but(x_layout="last", w_layout="slice", y_layout="last", addend_layout=None)
    elif case.addend_layout and random.random() < 0.5:
        case = case.but(addend_shape=broadcasting_to(case.y_shape))
    return with_epilogue(random, case)


def divisions_of(plan):
    """Pins for the ways in which the plan's problem can be divided."""
    return re.findall(r"^divided: .* as (parts=\w+)", plan.explanation, re.MULTILINE) or [""]


def check_some_way(device, case, random):
    """Draws a division, a family for its main part, and one of that family's choices."""
    options = {"batch_invariant": random.random() < 0.1}
    with device.plan(case.descriptor(), **options) as plan:
        division = random.choice(divisions_of(plan))
    by_families = collections.defaultdict(list)
    with device.plan(case.descriptor(), pin=division, **options) as plan:
        for choice in plan.choices():
            by_families[tuple(re.findall(r"family=\w+", choice))].append(choice)
    pin = random.choice(random.choice(list(by_families.values())))
    with device.plan(case.descriptor(), pin=pin, **options) as plan:
        assert plan.choice == pin
        check(device, case, plan, budget=2**25)


def check_random_cases(target, make, shard, counts):
    """`counts` has the cases for each kind of target."""
    for number in range(counts[target.name]):
        random = Random(f"{make.__name__} {shard} {number}")
        check_some_way(target.device, make(random), random)
