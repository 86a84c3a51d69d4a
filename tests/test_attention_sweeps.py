"""The settings, chips and machine code of attention's mma and simt tiers."""

import re

import pytest

import test_machine_code
from attention_cases import Attention, check, choices
from covering import pick, traits_of
from disassembly import instructions_in
from test_attention import both_passes, family_of

pytestmark = pytest.mark.conformance
cubins, pose_as = test_machine_code.cubins, test_machine_code.pose_as

SMALL = Attention("f16", heads=2, key_heads=1, queries=45, keys=139, head_size=32, causal=True)


@pytest.mark.parametrize(("tier", "backward"), [("mma", False), ("simt", False), ("mma", True)])
def test_every_value_of_every_knob(cuda, tier, backward):
    """The tiers differ only in products that both passes share. A gradient's sweeps take the same settings,
    so that one run covers a value in both."""
    case = SMALL.but(queries=300, keys=333) if cuda.name == "gpu" else SMALL.but(queries=70, keys=75)
    case = case.but(backward=backward)
    offered = choices(cuda.device, case.but(backward=False), f"attention_{tier}")
    offered = [choice for choice in offered if "split_k=1 " in choice]
    for index in pick(traits_of(offered), 16 if cuda.name == "gpu" else 0):
        rows, step, warp_rows, stages = re.search(
            r"=(\d+)x(\d+)x.*rows=(\d+) stages=(\d+)", offered[index]
        ).groups()
        if backward and int(warp_rows) * int(step) > 2048:  # too many registers
            warp_rows, rows = 16, int(rows) // 2
        pin = f"family={family_of(case, tier)} tile={rows}x{step}x32 split_k=1"
        pin += f" warp_rows={warp_rows} stages={stages}"
        more = f" dquery_rows={rows} dquery_step={step} dquery_warp_rows={warp_rows} dquery_stages={stages}"
        check(cuda.device, case, pin + more * backward)


@pytest.mark.parametrize(
    ("tier", "splits", "backward"), [("mma", 35, False), ("mma", 3, True), ("simt", 3, False)]
)
def test_split_sweeps_of_which_some_see_nothing(cuda, tier, splits, backward):
    case = SMALL.but(queries=5, keys=570, value_size=21, mask="bool", backward=backward)
    for changes in [{"causal": False}, {"queries": 70, "keys": 40}]:
        pin = f"family={family_of(case, tier)} tile=32x16x32 warp_rows=16 stages=2 split_k={splits}"
        more = " dquery_rows=32 dquery_step=16 dquery_warp_rows=16 dquery_stages=2"
        check(cuda.device, case.but(**changes), pin + more * backward)


@pytest.mark.gpu
@both_passes
@pytest.mark.parametrize("tier", ["mma", "simt"])
def test_a_variety_of_choices_with_large_heads(gpu, tier, backward):
    case = SMALL.but(dtype="bf16", queries=700, keys=1100, head_size=128, value_size=160, backward=backward)
    offered = choices(gpu.device, case, family_of(case, tier))
    for index in pick(traits_of(offered), 0):
        check(gpu.device, case, offered[index], budget=2**26)


def test_decoding_is_split_unless_there_is_no_room(simulated_chip):
    device, case = simulated_chip(80, 108), SMALL.but(causal=False, queries=1, keys=100_000)
    with device.plan(case.descriptor()) as plan:
        assert int(re.search(r"split_k=(\d+)", plan.choice)[1]) >= 54
    with device.plan(case.descriptor(), workspace_limit=0) as plan:
        assert plan.workspace_bytes == 0


@both_passes
@pytest.mark.parametrize(("dtype", "size", "tier"), [("f16", 256, "mma"), ("f32", 255, "simt")])
def test_the_largest_heads_fit_turing(cuda, dtype, size, tier, backward):
    case = SMALL.but(dtype=dtype, heads=1, queries=19, keys=21, head_size=size, backward=backward)
    check(cuda.device, case, f"family={family_of(case, tier)}", compute_capability=75)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("chip", "dtype", "backward", "wanted"),
    [
        (80, "bf16", False, {"HMMA.16816.F32.BF16", "LDSM.16.MT88.4", "LDGSTS.E.BYPASS.LTC128B.128"}),
        (75, "f16", True, {"HMMA.1688.F32", "LDSM.16.MT88.4"}),
        (120, "f32", False, {"FFMA", "LDS.128"}),
    ],
)
def test_machine_code_has_the_intended_instructions_and_no_spills(
    pose_as, cubins, chip, dtype, backward, wanted
):
    case = Attention(dtype, batch=4, heads=16, queries=4096, keys=4096, backward=backward)
    case = case.but(head_size=32 if backward else 128)
    with pose_as(chip) as device, device.plan(case.descriptor()) as plan:
        loaded = list(cubins.glob("*.cubin"))
    names = set().union(*instructions_in(loaded, chip).values())
    assert wanted <= names
    assert any(map(test_machine_code.is_matrix_instruction, names)) == plan.tensor_cores
    assert not any(name.startswith(("LDL", "STL")) for name in names), "it spills"
