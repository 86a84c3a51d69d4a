"""Every family's configurations at the edges of their tiles. A new family or knob needs nothing here."""

import functools

import pytest

from cases import INPUT_TYPES, Case
from covering import (
    check_edge,
    check_first_accepted,
    cover,
    family_table,
    first_of_each_family,
    knobs_of,
    pin_of,
    settings_of,
)

pytestmark = pytest.mark.conformance

# For these types, every value of every knob, and then pairs of values up to this many choices.
THOROUGH = {
    "cpu": {"f16": 8, "s4": 8},
    "sim": {"f16": 40, "s4": 24},
    "gpu": {"f16": 100, "f32": 24, "s8": 50, "s4": 60},
}
GLANCE = {"cpu": 2, "sim": 1, "gpu": 2}  # choices in each family for the other types


@functools.cache
def cached_picks(device, name, dtype):
    if dtype in THOROUGH[name]:
        return cover(device, dtype, THOROUGH[name][dtype])
    return list(first_of_each_family(cover(device, dtype, 0), GLANCE[name]))


def picks(target, dtype):
    return cached_picks(target.device, target.name, dtype)


SHARDS = {dtype: 12 if dtype in THOROUGH["gpu"] else 2 for dtype in INPUT_TYPES}


@pytest.mark.parametrize(
    ("dtype", "shard"), [(dtype, shard) for dtype in SHARDS for shard in range(SHARDS[dtype])]
)
def test_choices_at_their_tile_edges(target, dtype, shard):
    assert picks(target, dtype)
    for triple in picks(target, dtype)[shard :: SHARDS[dtype]]:
        for edge in ["under", "at", "over"]:
            check_edge(target.device, triple, edge)


def test_no_family_is_left_out(cpu, sim):
    choices = [choice for target in (cpu, sim) for *_, choice in picks(target, "f16")]
    assert {knobs_of(choice)[0] for choice in choices} == family_table(cpu.device)


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_a_pin_beyond_the_proposals_is_right_or_refused(target, dtype):
    """Pins each numeric knob alone to the values that lie next to the proposed ones."""
    case = Case(dtype, n=3, c=192, k=96, image=(9, 11), pad=1, bias="f32")
    with target.device.plan_conv(case.descriptor()) as plan:
        offered = [settings_of(choice) for choice in plan.choices()]
    proposed = {
        (each["family"], name, int(value))
        for each in offered
        for name, value in each.items()
        if value.isdigit()
    }
    nearby = {
        (family, name, value + step)
        for family, name, value in proposed
        for step in (-1, 1)
        if value + step >= (name == "split_k")
    }
    assert nearby - proposed
    for family, name, value in sorted(nearby - proposed):
        check_first_accepted(target.device, [case], pin_of({"family": family, name: value}))
