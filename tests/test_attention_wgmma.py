"""Attention on Hopper: the shapes, schedules and settings that take their own paths through its kernels."""

import itertools
import re

import numpy as np
import pytest

from attention_cases import INPUTS, Attention, assert_right, check, choices, numpy_forward, run, values_of
from disassembly import listings_of
from support.python.binding import Error
from tensors import HostTensor
from test_machine_code import cubins, pose_as  # noqa: F401

pytestmark = pytest.mark.conformance
each_pass = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
BUDGET = 2**24


def family_of(case):
    return "attention_gradient_wgmma" if case.backward else "attention_wgmma"


def pin_of(case, tile=128, step=64, key_tile=None, query_step=None, cluster=1, turns="late"):
    pin = f"family={family_of(case)} tile={tile}x{step}x{-(-case.head_size // 32) * 32}"
    pin += f" key_tile={key_tile or tile} query_step={query_step or step}" * case.backward
    return f"{pin} cluster={cluster} turns={turns}"


def check_with(device, case, **knobs):
    return check(device, case, pin_of(case, **knobs), budget=BUDGET)


@each_pass
@pytest.mark.parametrize("causal", [False, True])
def test_lengths_around_the_tiles(cuda, backward, causal):
    for queries, keys in [(1, 1), (1, 130), (129, 1), (63, 65), (128, 128), (127, 321), (257, 64)]:
        case = Attention(heads=1, queries=queries, keys=keys, head_size=32, causal=causal, backward=backward)
        check_with(cuda.device, case)


@each_pass
def test_blocks_run_on_from_job_to_job(cuda, backward):
    """On four multiprocessors these are folded pairs of an odd number of tiles, and sorted jobs."""
    case = Attention(batch=2, heads=5, queries=130, keys=150, head_size=24, causal=True, backward=backward)
    check(cuda.device, case, pin_of(case, tile=64))
    check(cuda.device, case.but(heads=3, key_heads=1, causal=False), pin_of(case))


SETTINGS = {
    "three warpgroups": (
        Attention("f16", heads=6, key_heads=3, queries=200, keys=210, causal=True, layout="bshd"),
        {"tile": 192, "step": 48, "turns": "early"},
    ),
    "clusters and a boolean mask": (
        Attention(
            heads=3, queries=270, keys=140, head_size=72, value_size=40, causal=True, layout="sliced"
        ).but(mask="bool", mask_axes="qk", scale=-0.3),
        {"step": 80, "cluster": 2, "turns": "none"},
    ),
    "the widest heads": (
        Attention(heads=5, queries=70, keys=100, head_size=256, value_size=200, statistic=False),
        {"step": 32},
    ),
    "an additive mask": (Attention(batch=2, queries=75, keys=77, head_size=16, mask="f32", causal=True), {}),
}


@each_pass
@pytest.mark.parametrize("name", SETTINGS)
def test_settings(cuda, backward, name):
    case, knobs = SETTINGS[name]
    check_with(cuda.device, case.but(backward=backward), **knobs)


@each_pass
def test_operands_may_be_broadcast(cuda, backward):
    case = Attention(batch=2, head_size=32, backward=backward)
    shape = case.shapes()["key"]
    one = np.random.default_rng(0).normal(size=shape[2:])
    operands = case.operands(key=np.broadcast_to(one, shape))
    operands["key"] = HostTensor("bf16", shape, "bhsd", strides=[0, 0, 32, 1])
    operands["key"].assign(np.broadcast_to(one, shape))
    assert_right(case, operands, run(cuda.device, case, operands, pin=pin_of(case)))


@each_pass
@pytest.mark.parametrize("size", [30, 2**40])
def test_very_negative_scores_stay_finite(cuda, backward, size):
    case = Attention(heads=1, queries=20, keys=70, head_size=32, backward=backward)
    random = np.random.default_rng(1)
    query, key = (random.uniform(1, 2, case.shapes()[name]) for name in ("query", "key"))
    operands = case.operands(query=-size * query, key=key)
    results = run(cuda.device, case, operands, pin=pin_of(case))
    if size < 100:  # beyond that f32 cannot hold a score to within 1
        assert_right(case, operands, results)
    assert all(np.isfinite(values).all() for values in results.values())
    assert backward or np.abs(results["y"]).max(axis=3).min() > 0


@pytest.mark.parametrize("name", ["three warpgroups", "an additive mask"])
def test_scores_that_outgrow_their_offset(cuda, name):
    """Rows grow at all rates, from not at all to beyond f32's range within a step, and some shrink."""
    case, knobs = SETTINGS[name]
    case = case.but(heads=1, key_heads=1, queries=40, keys=400, causal=False)
    random = np.random.default_rng(2)
    query, key = (random.normal(size=case.shapes()[name]) for name in ("query", "key"))
    query[..., 0] = random.choice([0, 0, 1, 4, 8, 12, 100, -12], case.queries)
    key[..., 0] = np.arange(case.keys) / 6
    check(cuda.device, case, pin_of(case, **knobs), values={"query": query, "key": key})


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_stale_offset_costs_no_accuracy(cuda, dtype):
    """In each head the first 100 keys score a gap less than the rest. The gaps lie around the point where the
    offset moves, and far to both sides. Rounding y alone makes an error of about 0.4 of the limit."""
    gaps = np.array([-17, -5, 5, 6.5, 8, 10, 11.5, 100, 1e3, np.inf])
    case, knobs = SETTINGS["three warpgroups"] if dtype == "f16" else (Attention(head_size=32), {})
    case = case.but(heads=len(gaps), key_heads=None, queries=16, keys=260, causal=False, scale=1)
    random = np.random.default_rng(3)
    query, key = (random.normal(0, 0.3, case.shapes()[name]) for name in ("query", "key"))
    query[..., 0], key[..., 0], key[0, :, :100, 0] = 1, 0, -gaps[:, None]
    operands = case.operands(query=query, key=key)
    expected = numpy_forward(case, **values_of(operands, INPUTS))["y"]
    error = run(cuda.device, case, operands, pin=pin_of(case, **knobs))["y"] - expected
    shares = np.linalg.norm(error, axis=(2, 3)) / np.linalg.norm(expected, axis=(2, 3))
    assert shares.max() < {"f16": 2**-11, "bf16": 2**-8}[dtype]


def test_later_tokens_leave_the_bits_of_earlier_ones(cuda):
    case = Attention(heads=1, queries=200, keys=200, head_size=32, causal=True)
    first = case.operands()
    changed = values_of(first, ["query", "key"])
    changed["query"][:, :, 150:] *= 50
    changed["key"][:, :, 150:] *= 50
    before, after = (
        run(cuda.device, case, each, pin=pin_of(case)) for each in (first, case.operands(**changed))
    )
    assert all(np.array_equal(before[name][:, :, :150], after[name][:, :, :150]) for name in before)


def test_only_the_step_changes_the_bits(cuda):
    case = Attention(queries=140, keys=140, head_size=32, causal=True)
    first, second = (check_with(cuda.device, case, tile=tile) for tile in (64, 128))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_batch_invariant_plans_have_one_step(sim):
    cases = [Attention(queries=64, keys=20), Attention(batch=50, queries=64, keys=300)]
    offered = [
        choices(sim.device, case.but(head_size=32), "attention_wgmma", batch_invariant=True) for case in cases
    ]
    assert len({re.search(r"tile=\d+x(\d+)", choice)[1] for each in offered for choice in each}) == 1


@each_pass
def test_what_the_copy_engine_cannot_fetch_is_declined(sim, backward):
    last = "dvalue" if backward else "y"
    for change in [{"head_size": 12}, {"layout": "turned"}, {"layouts": ((last, "unaligned"),)}]:
        case = Attention(backward=backward, **change)
        with pytest.raises(Error, match="aligned to 16 bytes"):
            sim.device.plan(case.descriptor(), pin=f"family={family_of(case)}")


@pytest.mark.sim
def test_machine_code_overlaps_its_products(pose_as, cubins):  # noqa: F811
    forward = Attention(batch=4, heads=16, queries=4096, keys=4096, head_size=128)
    with pose_as(90) as device:
        for case in (forward, forward.but(mask="bool", mask_axes="b11k", backward=True)):
            with device.plan(case.descriptor()) as plan:
                assert plan.family == family_of(case)
    loaded = [cubin for cubin in cubins.glob("*.cubin") if b"wgmma" in cubin.read_bytes()]
    assert len(loaded) == 3
    for listing in map("\n".join, listings_of(loaded, 90).values()):
        assert not re.search(r"\b(LDL|STL)\b", listing), "it spills"
        assert "USETMAXREG" in listing
        # Where the assembler gives up on overlap, every instruction ends a group and is waited for.
        assert "WARPGROUP.DEPBAR.LE gsb0, 0x1" in listing
        assert len(re.findall("HGMMA.*gsb0", listing)) <= listing.count("HGMMA") / 4


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("backward", "size", "causal"), [*itertools.product([False, True], [64, 128], [False, True])]
)
def test_choices_at_full_size(gpu, backward, size, causal):
    case = Attention(
        heads=24, key_heads=12, queries=2000, keys=2100, head_size=size, causal=causal, backward=backward
    )
    for choice in choices(gpu.device, case, family_of(case))[::11]:
        check(gpu.device, case, choice, budget=2**25)


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
def test_a_busy_gradient_has_the_same_bits_under_every_tile(gpu, causal):
    """With narrow steps the Tensor Cores take all of shared memory's time, and threads' loads come late."""
    case = Attention(heads=132, queries=1024, keys=1024, head_size=64, causal=causal, backward=True)
    operands = case.operands(gpu.device)
    first = run(gpu.device, case, operands, pin=pin_of(case, step=128))
    for tile, step in [(192, 64), (192, 32), (128, 64)]:
        again = run(gpu.device, case, operands, pin=pin_of(case, tile=tile, step=step))
        assert all(np.array_equal(first[name], again[name]) for name in first)


@pytest.mark.gpu
@each_pass
def test_more_heads_than_a_grid_has_rows(gpu, backward):
    case = Attention(batch=70000, heads=1, queries=3, keys=5, head_size=8, causal=True, backward=backward)
    check(gpu.device, case, f"family={family_of(case)}")


def sanitizer_runs(device):
    for backward, (case, knobs) in itertools.product([False, True], SETTINGS.values()):
        check_with(device, case.but(backward=backward), **knobs)
