"""How plans are chosen and what they promise: efforts, pins, limits, the one-call form and threads."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trials
from cases import CHANNELS_FIRST, Case
from covering import check_first_accepted, family_table, settings_of
from support.python.binding import Effort, PlanOptions, Status, TensorCores
from support.python.header import WorkspaceSource
from trials import Trial, check, refused

CASE = Case(n=1, c=32, k=32, image=(5, 6), filter=(1, 2))  # small, since tuning runs it hundreds of times
TUNE = {"effort": Effort.TUNE, "tune_candidates": 2}


def planned(target, case=CASE, **options):
    return trials.planned(target.device, case, **options)


def test_a_plan_explains_itself(target, afresh):
    plan = planned(afresh(target))
    assert (plan.origin, plan.family) == ("model", settings_of(plan.choice)["family"])
    assert plan.tensor_cores == (target.name != "cpu")
    for text in [plan.choice, plan.instruction, plan.origin, *family_table(target.device)]:
        assert text
        assert text in plan.explanation


def test_choices_come_best_first_and_the_model_takes_the_best(target):
    with target.device.plan_conv(CASE.descriptor()) as plan:
        choices = plan.choices()
    assert list(choices.values()) == sorted(choices.values())
    assert choices[plan.choice] == min(choices.values()) > 0


def test_a_choice_as_a_pin_gives_that_plan(target):
    with target.device.plan_conv(CASE.descriptor()) as plan:
        *_, worst = plan.choices()
    assert planned(target, pin=worst).choice == worst
    tile = settings_of(worst)["tile"]
    assert settings_of(planned(target, pin=f"tile={tile}").choice)["tile"] == tile


def test_a_pin_that_nothing_meets(cuda):
    with refused(Status.ERR_UNSUPPORTED, "tile=7x7x7"):
        planned(cuda, pin="tile=7x7x7")


def test_the_most_extreme_pins_are_right_or_refused(target):
    most = 2**20
    numbers = [name for name, value in settings_of(planned(target).choice).items() if value.isdigit()]
    assert "split_k" in numbers
    pins = [f"{name}={value}" for name in numbers for value in (int(name == "split_k"), most)]
    for pin in [*pins, "tile=1x1x1", f"tile={most}x{most}x{most}"]:
        check_first_accepted(target.device, [CASE], pin)


def test_a_refusal_gives_each_familys_reason(cuda):
    with refused(Status.ERR_UNSUPPORTED, r"cuda:0 has no kernel.*\(\w+: \w+"):
        planned(cuda, Case("f32"), tensor_cores=TensorCores.REQUIRE)


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_the_workspace_limit_holds(target, dtype):
    case = Case(dtype, n=1, c=512, k=32, image=(3, 3), pad=1)
    assert planned(target, case.but(packed=True), workspace_limit=0).workspace_bytes == 0
    needed = planned(target, case).workspace_bytes
    assert planned(target, case, workspace_limit=needed).workspace_bytes == needed


@pytest.mark.parametrize(
    "case",
    [
        Case("s4"),
        Case("s4", c=9, k=9, groups=3),
        Case("u8", c=3, k=5, x_zero_point=3, w_zero_points="each"),
        Case(n=1, c=512, k=8, image=(3, 3), **CHANNELS_FIRST),
    ],
    ids=repr,
)
def test_every_problem_runs_without_a_workspace(target, case):
    assert planned(target, case, workspace_limit=0).workspace_bytes == 0


def test_a_workspace_limit_that_nothing_meets(cuda):
    with refused(Status.ERR_UNSUPPORTED, r"needs \d+ bytes of workspace.*limit is 16"):
        planned(cuda, Case("s4"), pin="family=conv_wgmma", workspace_limit=16)


def test_reuse_compiles_nothing_for_a_new_image_size(cuda, afresh, tmp_path):
    cache, first = tmp_path / "cache", Case(n=4, image=(14, 14), pad=1)
    fresh = afresh(cuda, WARPKNIT_CACHE=cache)
    plan = planned(fresh, first, effort=Effort.REUSE)
    compiled = set(cache.rglob("*"))
    assert plan.origin == "model"
    assert compiled
    for case in [first.but(image=(15, 13)), first.but(n=3, image=(20, 17)), first.but(n=9, image=(9, 12))]:
        assert planned(fresh, case, effort=Effort.REUSE).origin == "reuse"
    assert set(cache.rglob("*")) == compiled


@pytest.mark.parametrize("case", [CASE, CASE.but(dtype="s4", packed=True, bias="s32", beta=0.5)], ids=repr)
def test_tuning_is_recorded_for_every_later_effort_and_process(target, afresh, case):
    first = afresh(target)
    tuned = planned(first, case, **TUNE)
    assert tuned.origin == "tuner"
    assert "wrong result" not in tuned.explanation
    for process in [first, afresh(target)]:
        for effort in Effort:
            plan = planned(process, case, effort=effort)
            assert (plan.origin, plan.choice) == ("record", tuned.choice)
    assert planned(first, case.but(n=3)).origin == "model"


def test_tuning_tries_the_best_of_another_family(cuda, afresh):
    plan = planned(afresh(cuda), effort=Effort.TUNE, tune_candidates=4)
    assert len(set(re.findall(r"^timed: .* family=(\w+)", plan.explanation, re.MULTILINE))) > 1


def test_tuning_under_a_pin_is_not_recorded(cpu, afresh):
    fresh = afresh(cpu)
    assert planned(fresh, pin="split_k=1", **TUNE).origin == "tuner"
    assert planned(fresh).origin == "model"


@pytest.mark.parametrize(
    ("old", "new"), [("family=", "family=retired_"), ("split_k=", "retired="), ("tile=", "tile=x")]
)
def test_a_stale_record_is_ignored_and_then_replaced(cpu, afresh, tmp_path, old, new):
    planned(afresh(cpu), **TUNE)
    records = tmp_path / "tuning.txt"
    records.write_text(records.read_text().replace(old, new))
    later = afresh(cpu)
    plan = planned(later)
    assert plan.origin == "model"
    assert "ignored the tuning record" in plan.explanation
    assert [planned(later, **TUNE).origin for _ in range(2)] == ["tuner", "record"]


def test_a_plan_keeps_nothing_that_it_was_given(target):
    desc = (case := CASE.but(bias="f32")).descriptor()
    with target.device.plan_conv(desc) as plan:
        epilogue = desc.epilogue.contents
        for struct in [
            epilogue.bias.contents,
            epilogue,
            desc.x.contents,
            desc.w.contents,
            desc.y.contents,
            desc,
        ]:
            np.frombuffer(struct, np.uint8)[:] = 0xFF
        check(target.device, case, plan)


def check_one_call(device, case, options=None):
    with Trial(device, case) as trial:
        device.conv(case.descriptor(), trial.args, options)
        trial.assert_right()


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_the_one_call_form_tells_similar_problems_apart(target, dtype):
    case = Case(dtype, pad=1)
    others = [
        case.but(alpha=case.scale / 2),
        case.but(mirrored=True),
        case.but(pad=0, pad_after=2),
        case.but(n=3),
    ]
    for each in [case, *others, case]:
        check_one_call(target.device, each)


def test_the_one_call_form_obeys_its_options(target):
    check_one_call(target.device, CASE)
    with refused(Status.ERR_UNSUPPORTED, "nonesuch"):
        check_one_call(target.device, CASE, PlanOptions(pin=b"family=nonesuch"))


def test_each_call_keeps_its_own_default_effort_under_other_options(sim, afresh, tmp_path):
    cache, case = tmp_path / "cache", Case("f32", n=1, c=8, k=8, image=(5, 6), filter=(1, 2))
    fresh = afresh(sim, WARPKNIT_CACHE=cache)
    planned(fresh, case, pin="tile=32x32x8")
    compiled = set(cache.rglob("*"))
    for options in [PlanOptions(workspace_context=7), None]:
        check_one_call(fresh.device, case, options)
        assert set(cache.rglob("*")) == compiled
    check_one_call(fresh.device, case, PlanOptions(effort=Effort.MODEL))
    assert set(cache.rglob("*")) > compiled
    assert planned(fresh, case.but(n=2), workspace_limit=2**40).origin == "model"


def test_the_library_chooses_the_number_of_candidates(cpu, afresh):
    assert planned(afresh(cpu), effort=Effort.TUNE, tune_candidates=0).explanation.count("timed:") > 1


def test_the_one_call_form_asks_the_caller_for_its_workspace(cuda):
    asked, pin = [], "family=conv_simt split_k=2"
    with Trial(cuda.device, CASE) as trial:

        @WorkspaceSource
        def source(context, size):
            asked.append((context, size))
            return trial.scratch("the workspace", size) if context == 7 else None

        def run(**options):
            cuda.device.conv(CASE.descriptor(), trial.args, PlanOptions(get_workspace=source, **options))

        needed = planned(cuda, pin=pin).workspace_bytes
        with refused(Status.ERR_OUT_OF_MEMORY, f"get_workspace gave none of the {needed} bytes"):
            run(pin=pin.encode(), workspace_context=6)
        trial.assert_untouched()
        run(pin=pin.encode(), workspace_context=7)
        trial.assert_right()
        assert (trial.buffers["the workspace"].read() != 0xFF).any()
        run(workspace_limit=0)
        assert asked == [(6, needed), (7, needed)]


def test_the_one_call_form_plans_for_the_alignment_that_it_sees(cpu):
    case = Case(x_layout="unaligned", y_layout="unaligned")
    desc = case.descriptor()
    desc.x.contents.alignment = desc.y.contents.alignment = 256
    with Trial(cpu.device, case) as trial:
        cpu.device.conv(desc, trial.args)
        trial.assert_right()


def in_threads(function, arguments):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, arguments))


def test_the_one_call_form_forgets_old_plans_while_threads_use_it(cpu):
    cases = [Case("f32", n=1, c=2, k=2, image=(length,)) for length in range(3, 603)]
    with cpu.open() as device:
        in_threads(lambda case: check_one_call(device, case), cases + cases[:50])


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_threads_share_a_plan(target, dtype):
    case = Case(dtype, pad=1)
    with target.device.plan_conv(case.descriptor()) as plan:
        results = in_threads(lambda value: check(target.device, case, plan, x=value), [1, 2, 3, 4] * 2)
    assert len({result.tobytes() for result in results}) == 4


def test_threads_plan_at_once(target, afresh):
    fresh = afresh(target)
    plans = in_threads(lambda case: planned(fresh, case), [CASE, CASE.but(dtype="s4")] * 4)
    assert len({plan.choice for plan in plans[::2]}) == 1
