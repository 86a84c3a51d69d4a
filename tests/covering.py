"""Finds out through the public API what the families offer, and picks a few choices that stand for all."""

import collections
import itertools
import math
import random
import re

import numpy as np

from cases import CHANNELS_FIRST, Case
from support.python.binding import Effort
from tensors import FP8, INTEGERS
from trials import check, try_plan

# Each draws other choices from a family. They are only planned; what runs has sizes taken from the tile.
SURVEY = [
    Case(n=32, image=(28, 28), c=128, k=512, filter=1),
    Case(n=32, image=(56, 56), c=64, k=64, filter=3, pad=1),
    Case(n=1, image=(7, 7), c=512, k=256, filter=3, pad=1),
    Case(
        n=8, image=(28, 28), c=96, k=192, filter=(2, 3), stride=2, pad=(0, 1), pad_after=(1, 0), mirrored=True
    ),
    Case(n=8, image=(28, 28), c=32, k=32, filter=(2, 3), dilation=2, pad=1, pad_after=0, mirrored=True),
    Case(n=8, image=(28, 28), c=80, k=128, filter=(1, 2)),
    Case(n=8, image=(28, 28), c=64, k=64, groups=64, pad=1),
    Case(n=8, image=(28, 28), c=64, k=64, groups=8, pad=1),
    Case(n=8, image=(28, 28), c=3, k=24, filter=5, stride=2, pad=2),
    Case(n=8, image=(28, 28), c=64, k=64, pad=1, **CHANNELS_FIRST),
    Case(n=1, image=(2, 3), c=1024, k=20, filter=1),
    Case(n=8, image=(2, 900), c=4, k=4, groups=4, filter=(1, 3), pad=(0, 1), **CHANNELS_FIRST),
]


def epilogues(dtype):
    """Changes to a case that between them have each width of output, type of bias, kind of addend and scale,
    and whatever else the input type allows."""
    integer = dtype in INTEGERS
    mixed, zero_points, s4 = {}, {}, {"out": "s4", "y_layout": "last"}
    if dtype in ("s8", "u8"):
        mixed = {"w_dtype": "s8" if dtype == "u8" else "u8", "x_zero_point": 100}
        zero_points = {"x_zero_point": 100, "w_zero_points": "each"}
    elif dtype in FP8:
        mixed = {"w_dtype": FP8[dtype == FP8[0]], "math": "fast_accumulate"}
    return [
        {},
        {"packed": True, "bias": "f32", "activation": "relu", **zero_points},
        {"packed": True, "beta": -0.5, **mixed},
        {"out": "f32", "bias": "bf16", "beta": 0.25, "addend_layout": "last", "activation": "silu"},
        {"out": "bf16" if dtype == "f16" else "f8e4m3", "bias": "f16", "scales": "each"},
        {
            **(s4 if dtype == "s8" else {"out": "u8"}),
            "bias": "s32" if integer else "f32",
            "beta": 0.5,
            "out_scales": "each",
        },
        {"out": "s32", "bias": "s32"} if integer else s4,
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
        if dtype == "s4" and case.x_layout == "first":
            continue
        with try_plan(device, case.but(dtype=dtype), effort=Effort.REUSE) as plan:
            yield from ((case.but(dtype=dtype), choice) for choice in plan.choices())


def traits_of(choices):
    """Each choice's knob values, with its family. A knob with many values is a quantity, such as a number of
    stages, and only its least and its greatest count."""
    traits = [[(family, *knob) for knob in knobs.items()] for family, knobs in map(knobs_of, choices)]
    values = collections.defaultdict(set)
    for family, name, value in itertools.chain(*traits):
        values[family, name].add(value)
    for knob, found in values.items():
        if len(found) > 8:
            values[knob] = {min(found, key=int), max(found, key=int)}
    return [[trait for trait in each if trait[2] in values[trait[:2]]] for each in traits]


def pick(candidates, enough):
    """Greedy set cover. Each candidate is a list of traits. Gives the indices of some that have every trait
    between them, and then more, for the pairs of traits that they add, until there are `enough`."""
    numbers = {(): 0}
    groups = ([*zip(traits), *itertools.combinations(traits, 2)] for traits in candidates)
    rows = [[numbers.setdefault(group, len(numbers)) for group in each] for each in groups]
    table = np.array(list(itertools.zip_longest(*rows, fillvalue=0))).T
    single, pair = 1000, 1
    worth = np.array([(0, single, pair)[len(group)] for group in numbers])
    picked = []
    while worth.max() == single or (worth.any() and len(picked) < enough):
        picked.append(int(worth[table].sum(axis=1).argmax()))
        worth[table[picked[-1]]] = 0
    return picked


def variety(plan, count, **settings):
    """Up to `count` of the choices for a plan's problem that have these settings, as different as can be."""
    choices = [choice for choice in plan.choices() if settings.items() <= settings_of(choice).items()]
    return [choices[index] for index in pick(traits_of(choices), count)[:count]] if choices and count else []


def cover(device, dtype, enough):
    """Triples of a case, an epilogue and a choice. In each family they have every value of every knob, every
    case and every epilogue, and then as many pairs of those as fit into `enough` triples."""
    offers = list(survey(device, dtype))
    # Where there are few offers, each stands several times, so that every epilogue is drawn.
    offers *= 1 + 200 // max(len(offers), 1)
    seeded, endings = random.Random(dtype), epilogues(dtype)
    triples = [(case, seeded.choice(endings), choice) for case, choice in offers]
    candidates = traits_of(choice for _, choice in offers)
    for traits, (case, epilogue, _) in zip(candidates, triples, strict=True):
        family = traits[0][0]
        traits.extend([(family, case), (family, str(epilogue))])
    return [triples[index] for index in pick(candidates, enough)]


def first_of_each_family(triples, count):
    seen = collections.Counter()
    for triple in triples:
        family = settings_of(triple[-1])["family"]
        seen[family] += 1
        if seen[family] <= count:
            yield triple


def with_pixels(case, tile_m, tiles, excess):
    """The case with a multiple of tile_m pixels, at least `tiles` times, and `excess` more. They are in
    several images of several rows, so that tiles cross both."""
    for pixels in itertools.count(tiles * tile_m + excess, tile_m):
        for width in [37, 29, 23, 19, 17, 13, 11, 7, 5, 8]:
            for n in [3, 2, 5, 7]:
                height, rest = divmod(pixels, width * n)
                if height > 1 and not rest:
                    return case.but(n=n).with_output(height, width)
    raise AssertionError


def edge_cases(case, choice, edge, processors):
    """Cases that end one granule "under", "at" or "over" the edge of the choice's tile along all three axes.
    Under the edge the sum is long, so that the stages wrap around. Over it there are many tiles, so that a
    persistent block takes several.

    A choice may refuse some, so the most demanding come first: the finest granules, the most steps, and
    images cut to the tile before the ones for which the choice was offered."""
    (tile_m, tile_n, tile_k), knobs = tile_of(choice), knobs_of(choice)[1]
    split, taps = int(knobs["split_k"]), math.prod(case.axes("filter"))
    sign, tiles_m, tiles_n, tiles_k = {
        "under": (-1, 3, 1, max(math.ceil((int(knobs.get("stages", 2)) + 2) * split / taps), 2)),
        "at": (0, 2, 2, 2),
        "over": (1, math.ceil(2.5 * processors / split), 1, 1),
    }[edge]
    batches = [
        with_pixels(case, tile_m, tiles_m, sign),
        case.but(n=math.ceil(tiles_m * tile_m / math.prod(case.y_shape[2:]))),
        case.but(n=1),  # for a choice that has no room for a second tile in a block
    ]
    depths = dict.fromkeys([tiles_k, max(tiles_k // 2, 1), 1, math.ceil(case.c / tile_k)])
    excesses = dict.fromkeys(sign * granule for granule in [1, 2, 4, 8, 16, 32, 0])
    group = case.c // case.groups
    for batch, depth, c_excess, k_excess in itertools.product(batches, depths, excesses, excesses):
        c, k = depth * tile_k + c_excess, tiles_n * tile_n + k_excess
        if c > 0 and k > 0 and case.groups == 1:
            yield batch.but(c=c, k=k)
        elif c > 0 and k > 0 and k % group == 0:
            yield batch.but(c=k, k=k, groups=k // group)
    if case.groups == 1:  # for a choice that takes only few channels
        for batch, k_excess in itertools.product(batches, excesses):
            yield batch.but(k=max(tiles_n * tile_n + k_excess, 1))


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
