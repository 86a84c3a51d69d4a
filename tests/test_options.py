"""The options that decide what may run: the Tensor Core rule, an older architecture and batch invariance."""

import numpy as np
import pytest

from cases import CHANNELS_FIRST, INPUT_TYPES, Case
from covering import settings_of, variety
from support.python.binding import Effort, PlanOptions, Status, TensorCores
from trials import Trial, check, planned, refused

pytestmark = pytest.mark.conformance

CASE = Case(n=1, c=32, k=32, image=(5, 6), filter=(1, 2))
FORBID, REQUIRE = {"tensor_cores": TensorCores.FORBID}, {"tensor_cores": TensorCores.REQUIRE}
TUNE = {"effort": Effort.TUNE, "tune_candidates": 2}


@pytest.mark.parametrize("dtype", INPUT_TYPES)
def test_every_type_runs_with_tensor_cores_forbidden(target, dtype):
    plan = planned(target.device, CASE.but(dtype=dtype, pad=1), **FORBID)
    assert not plan.tensor_cores
    assert ("which are forbidden" in plan.explanation) == (target.name != "cpu")


def test_tf32_runs_as_f32_with_tensor_cores_forbidden(target):
    exact = CASE.but(dtype="f32")
    with target.device.plan_conv(exact.but(math="tf32").descriptor(), **FORBID) as plan:
        assert "tf32" not in plan.explanation.splitlines()[0]
        check(target.device, exact, plan)


@pytest.mark.parametrize("case", [CASE, CASE.but(c=1, k=3), CASE.but(dtype="f32", math="tf32")], ids=repr)
def test_tensor_cores_can_be_required(cuda, case):
    plan = planned(cuda.device, case, **REQUIRE)
    assert plan.tensor_cores
    assert "which are required" in plan.explanation


def test_requiring_tensor_cores_is_no_permission_for_tf32(target):
    with refused(Status.ERR_UNSUPPORTED, "uses no Tensor Cores, which are required"):
        planned(target.device, CASE.but(dtype="f32"), **REQUIRE)


def test_requiring_tensor_cores_does_not_bind_groups(target):
    assert not planned(target.device, CASE.but(dtype="f32", groups=32), **REQUIRE).tensor_cores


def test_reuse_and_records_obey_the_rule(cuda, afresh):
    device = afresh(cuda).device
    assert planned(device, CASE, **REQUIRE, **TUNE).origin == "tuner"
    plan = planned(device, CASE, **FORBID, effort=Effort.REUSE)
    assert (plan.origin, plan.tensor_cores) == ("model", False)
    assert planned(device, CASE.but(n=2), **REQUIRE, effort=Effort.REUSE).tensor_cores


def test_the_environment_sets_the_rule_where_the_options_do_not(cpu, monkeypatch):
    with Trial(cpu.device, CASE) as trial:
        for value in ["", "auto", "forbid"]:
            monkeypatch.setenv("WARPKNIT_TENSOR_CORES", value)
            cpu.device.conv(CASE.descriptor(), trial.args)
        for value, status, pattern in [
            ("require", Status.ERR_UNSUPPORTED, "which are required"),
            ("off", Status.ERR_INVALID, 'WARPKNIT_TENSOR_CORES is "off".*auto, require or forbid'),
        ]:
            monkeypatch.setenv("WARPKNIT_TENSOR_CORES", value)
            with refused(status, pattern):  # although the one-call form has a plan for these arguments
                cpu.device.conv(CASE.descriptor(), trial.args)
            cpu.device.conv(CASE.descriptor(), trial.args, PlanOptions(tensor_cores=TensorCores.AUTO))
        trial.assert_right()


def test_the_environment_forbids_tensor_cores(cuda, monkeypatch):
    monkeypatch.setenv("WARPKNIT_TENSOR_CORES", "forbid")
    assert not planned(cuda.device, CASE).tensor_cores


LAYER = Case(n=2, c=64, k=72, pad=1, bias="f32", activation="relu")
# For each chip, the types that it treats in a way of its own, and whether they get Tensor Cores there.
CHIPS = {
    75: {"f16": True, "bf16": False, "s8": True, "s4": True},
    80: {"bf16": True, "f32": True, "s4": True},
    89: {"f8e4m3": True, "u8": True},
    120: {"f16": True, "f8e5m2": True, "s4": True},
}
ON_CHIPS = [(chip, dtype) for chip, types in CHIPS.items() for dtype in types]


def check_layer(device, chip, dtype, **options):
    case = LAYER.but(dtype=dtype, math="tf32")
    plan = planned(device, case, **options, **REQUIRE if CHIPS[chip][dtype] else {})
    assert "wgmma" not in plan.instruction
    return plan


@pytest.mark.parametrize(("chip", "dtype"), ON_CHIPS)
def test_other_chips(simulated_chip, chip, dtype):
    check_layer(simulated_chip(chip), chip, dtype)


@pytest.mark.parametrize(("chip", "dtype"), [(chip, dtype) for chip, dtype in ON_CHIPS if chip < 90])
def test_an_older_chips_kernels(cuda, chip, dtype):
    if cuda.device.info().compute_capability <= chip:
        pytest.skip(f"this GPU is not newer than sm_{chip}")
    assert f" sm_{chip}\n" in check_layer(cuda.device, chip, dtype, compute_capability=chip).explanation


def test_hoppers_own_instructions_do_not_run_on_a_later_chip(simulated_chip):
    check_layer(simulated_chip(120), 120, "f16", compute_capability=90)


def test_a_newer_chips_kernels_are_refused(sim):
    with refused(Status.ERR_UNSUPPORTED, "compute_capability is 120, but cuda:0 has 90"):
        planned(sim.device, CASE, compute_capability=120)


def last_sample(device, case, n, **options):
    """The plan for a batch of `n`, and its result for a sample that is the same in every batch."""
    batch, one = case.but(n=n), case.but(n=1).operands()["x"]
    x = np.random.default_rng(n).normal(size=(n, *one.shape[1:]))
    x[-1:] = one.values(one.bytes)
    with device.plan_conv(batch.descriptor(), batch_invariant=True, **options) as plan:
        return plan, batch.operands()["y"].values(check(device, batch, plan, x=x))[-1].tobytes()


INVARIANT = {
    "f32 1x1": Case("f32", c=64, k=128, image=(16, 16), filter=1, **CHANNELS_FIRST),
    "long sum": Case(c=256, k=32, image=(6, 6), pad=1, out="f32"),
    "depthwise": Case("bf16", c=32, k=32, groups=32, filter=5, pad=2, out="f32"),
}


@pytest.mark.parametrize("name", INVARIANT)
def test_a_samples_bits_do_not_depend_on_the_batch_or_the_choice(target, name):
    device, case = target.device, INVARIANT[name]
    results = {last_sample(device, case, n)[1] for n in (1, 8)}
    with device.plan_conv(case.descriptor(), batch_invariant=True) as plan:
        results |= {last_sample(device, case, case.n, pin=choice)[1] for choice in variety(plan, 3)}
    assert len(results) == 1


@pytest.mark.parametrize("name", INVARIANT)
def test_a_samples_bits_do_not_depend_on_the_alignment(target, name):
    case, results = INVARIANT[name], set()
    for alignment in (16, 4):
        desc = case.descriptor()
        desc.x.contents.alignment = desc.w.contents.alignment = desc.y.contents.alignment = alignment
        with target.device.plan_conv(desc, batch_invariant=True) as plan:
            results.add(check(target.device, case, plan).tobytes())
    assert len(results) == 1


def test_a_samples_bits_do_not_depend_on_tuning_records_or_reuse(target, afresh):
    device, case = afresh(target).device, CASE.but(c=128, out="f32")
    planned(device, case, pin="split_k=2")
    efforts = [{"effort": Effort.REUSE}, TUNE, {}]
    plans, results = zip(*(last_sample(device, case, 1, **effort) for effort in efforts), strict=True)
    assert [plan.origin for plan in plans] == ["model", "tuner", "record"]
    assert len(set(results)) == 1


def order_of(device, case):
    with device.plan_conv(case.descriptor(), batch_invariant=True) as plan:
        return next(line for line in plan.explanation.splitlines() if line.startswith("batch_invariant:"))


@pytest.mark.parametrize("name", INVARIANT)
def test_the_order_depends_on_neither_the_batch_nor_the_processors(sim, simulated_chip, name):
    devices = [sim.device, simulated_chip(90, processors=132)]
    assert len({order_of(device, INVARIANT[name].but(n=n)) for device in devices for n in (0, 4096)}) == 1


def test_a_pin_that_would_change_the_order_is_refused(target):
    case = INVARIANT["long sum"]
    with refused(Status.ERR_UNSUPPORTED, "batch_invariant needs .*split_k=1.* another order of summing"):
        planned(target.device, case, batch_invariant=True, pin="split_k=2")


def test_exact_sums_may_take_any_order(target):
    case = INVARIANT["long sum"].but(dtype="s8")
    plan = planned(target.device, case, batch_invariant=True, pin="split_k=2")
    assert settings_of(plan.choice)["split_k"] == "2"
