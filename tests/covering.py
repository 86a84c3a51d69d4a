"""Finds out through the public API what the families offer, and picks a few choices that stand for all."""

import itertools
import random
import re

import numpy as np

from cases import Case
from tensors import FLOATS
from trials import check, try_plan

# Each draws other choices from a family. They are only planned; what runs has sizes taken from the tile.
SURVEY = [
    Case(n=32, image=(28, 28), c=128, k=512, filter=1),
    Case(n=32, image=(56, 56), c=64, k=64, filter=3, pad=1),
    Case(n=1, image=(7, 7), c=512, k=256, filter=3, pad=1),
    Case(
        n=8, image=(28, 28), c=96, k=192, filter=(2, 3), stride=2, pad=(0, 1), pad_after=(1, 0), mirrored=True
    ),
    Case(n=8, image=(28, 28), c=32, k=32, filter=(1, 3), dilation=2, pad=(0, 2)),
    Case(n=8, image=(28, 28), c=64, k=64, groups=64, pad=1),
    Case(n=8, image=(28, 28), c=3, k=24, filter=5, stride=2, pad=2),
]


def epilogues(dtype):
    """Changes to a case that between them have every type of output and bias, and each kind of addend."""
    return [
        {},
        {"packed": True, "bias": "f32"},
        {"packed": True, "beta": -0.5},
        {"out": "f32", "bias": "bf16", "beta": 0.25, "addend_layout": "last"},
        {"out": "bf16" if dtype == "f16" else "f16", "bias": "f16"},
        {"out": "s4" if dtype == "s8" else "s8", "bias": "f32" if dtype in FLOATS else "s32", "beta": 0.5},
        {"out": "s4"} if dtype in FLOATS else {"out": "s32", "bias": "s32"},
    ]


def settings_of(choice):
    return dict(setting.split("=") for setting in choice.split())


def pin_of(settings):
    return " ".join(f"{name}={value}" for name, value in settings.items())


def tile_of(choice):
    return tuple(map(int, settings_of(choice)["tile"].split("x")))


def knobs_of(choice):
    """The family, and its knobs, with the three of the tile apart."""
    knobs = settings_of(choice) | dict(zip(["tile_m", "tile_n", "tile_k"], tile_of(choice), strict=True))
    del knobs["tile"]
    return knobs.pop("family"), knobs


def family_table(device):
    """The names of all families, whether or not they run on this device."""
    with device.plan_conv(Case().descriptor()) as plan:
        declined = re.findall(r"^declined: (\w+):", plan.explanation, re.MULTILINE)
        return {*declined, *(settings_of(choice)["family"] for choice in plan.choices())}


def survey(device, dtype):
    """Yields each case of the survey with each choice that is offered for it."""
    for case in SURVEY:
        if plan := try_plan(device, case.but(dtype=dtype)):
            with plan:
                yield from ((case.but(dtype=dtype), choice) for choice in plan.choices())


def pick(feature_sets, weight, enough):
    """Greedy set cover: the indices of sets that hold every feature of weight 1, and as many of the lighter
    ones as `enough` sets can."""
    numbers = {None: 0}
    rows = [[numbers.setdefault(feature, len(numbers)) for feature in features] for features in feature_sets]
    table = np.array(list(itertools.zip_longest(*rows, fillvalue=0))).T
    worth = np.array([feature is not None and weight(feature) for feature in numbers], float)
    picked = []
    while worth.max() == 1 or (worth.any() and len(picked) < enough):
        picked.append(int(worth[table].sum(axis=1).argmax()))
        worth[table[picked[-1]]] = 0
    return picked


def variety(plan, count):
    """The plan's own choice, and then those that add the most knob values, up to `count` in all."""
    choices = [plan.choice, *plan.choices()]
    features = [[(family, *knob) for knob in knobs.items()] for family, knobs in map(knobs_of, choices)]
    return [choices[index] for index in pick(features, lambda _: 1, 0)[:count]]


def cover(device, dtype, enough):
    """Triples of a case, an epilogue and a choice. In each family they have every value of every knob, every
    case and every epilogue, and then as many pairs of those as fit into `enough` triples."""
    seeded = random.Random(dtype)
    offers = list(survey(device, dtype))
    # Where there are few offers, each stands several times, so that every epilogue is drawn.
    offers *= 1 + 200 // max(len(offers), 1)
    triples = [(case, seeded.choice(epilogues(dtype)), choice) for case, choice in offers]

    def features(case, epilogue, choice):
        family, knobs = knobs_of(choice)
        singles = [*knobs.items(), case, str(epilogue)]
        return [(family, *some) for count in (1, 2) for some in itertools.combinations(singles, count)]

    weights = {2: 1, 3: 2**-10}
    picked = pick([features(*triple) for triple in triples], lambda feature: weights[len(feature)], enough)
    return [triples[index] for index in picked]


def with_pixels(case, tile_m, tiles, excess):
    """The case with a multiple of tile_m pixels, at least `tiles` times, and `excess` more. They are in
    several images of several rows, so that tiles cross both."""
    for pixels in itertools.count(tiles * tile_m + excess, tile_m):
        for width in [7, 13, 5, 11, 17, 19, 23, 3, 4]:
            for n in [3, 2, 5, 7]:
                height, rest = divmod(pixels, width * n)
                if height > 1 and not rest:
                    return case.but(n=n).with_output(height, width)
    raise AssertionError


def edge_cases(case, choice, edge, processors):
    """Cases that end one granule "under", "at" or "over" the edge of the choice's tile along all three axes.
    The most demanding come first, since a choice may refuse some: they go from more steps to fewer, and from
    the finest granule to the coarsest.

    Under the edge the sum is long, so that the stages wrap around. Over it there are many tiles, so that a
    persistent block takes several."""
    (tile_m, tile_n, tile_k), knobs = tile_of(choice), knobs_of(choice)[1]
    split, taps = int(knobs["split_k"]), case.terms * case.groups // case.c
    steps = -(-(int(knobs.get("stages", 2)) + 2) * split // taps)
    sign, tiles_m, tiles_n, tiles_k = {
        "under": (-1, 3, 1, max(steps, 2)),
        "at": (0, 2, 2, 2),
        "over": (1, -(-5 * processors // (2 * split)), 1, 1),
    }[edge]
    case = with_pixels(case, tile_m, tiles_m, sign)
    for depth in dict.fromkeys([max(tiles_k, -(-split // taps)), max(tiles_k // 2, 1), 1]):
        for granule in [1, 2, 4, 8, 16, 32, 0]:
            c, k = depth * tile_k + sign * granule, tiles_n * tile_n + sign * granule
            if c > 0 and k > 0:
                yield case.but(c=c, k=k) if case.groups == 1 else case.but(c=k, k=k, groups=k)


def check_first_accepted(device, cases, pin):
    """False if the pin takes none of the cases."""
    for case in cases:
        if plan := try_plan(device, case, pin=pin):
            with plan:
                assert settings_of(pin).items() <= settings_of(plan.choice).items()
                check(device, case, plan, budget=2**27)
            return True
    return False


def check_edge(device, triple, edge):
    """Runs one of cover's triples at an edge, with the plain epilogue if the choice refuses its own."""
    surveyed, epilogue, choice = triple
    processors = device.info().processors
    variants = (edge_cases(case, choice, edge, processors) for case in [surveyed.but(**epilogue), surveyed])
    assert check_first_accepted(device, itertools.chain(*variants), choice), (
        f"{choice} takes nothing {edge} its edge"
    )
