"""Softmax, the norms and their gradients through the C API."""

import dataclasses
import itertools
import re

import numpy as np
import pytest

from disassembly import cuobjdump, instructions_in
from operations import describe, rounded
from row_cases import GRADIENTS, KINDS, Rows, check, wrong_elements
from support.python import header
from support.python.binding import Effort, Error
from tensors import HostTensor
from test_machine_code import cubins, pose_as  # noqa: F401

ALL = KINDS + GRADIENTS
INF, NAN = np.inf, np.nan


def pin(tile, stage="hold", **more):
    return " ".join(f"{name}={value}" for name, value in ({"tile": tile, "stage": stage} | more).items())


# Each is one arrangement of the kernel, at lengths that leave threads, pieces and teams without work.
PATHS = {
    "lanes": (Rows("softmax", (37, 24), dtype="f16"), pin("16x2x2", run=8, depth=2)),
    "narrow loads": (
        Rows("softmax", (3, 20), dtype="f16", layouts={"x": "unaligned"}),
        pin("8x4x2", run=4, depth=1),
    ),
    "one thread a row": (Rows("rms", (70, 3)), pin("32x1x3", run=1, depth=8)),
    "warps": (Rows("layer", (5, 520), dtype="bf16"), pin("2x64x2", run=8, depth=1)),
    "a fringe": (Rows("layer", (9, 301), dtype="f16", dtypes={"y": "f32"}), pin("2x16x3", run=8, depth=2)),
    "a cluster": (Rows("log_softmax", (9, 1403)), pin("1x64x2", run=4, cluster=4, depth=4)),
    "a cluster of eight": (
        Rows("softmax_gradient", (3, 900), dtype="bf16"),
        pin("1x32x1", run=4, cluster=8, depth=1),
    ),
    "a sweep": (Rows("softmax", (5, 1029), in_place=True), pin("2x32x2", "sweep", run=4)),
    "a survey": (Rows("layer", (3, 1501), dtype="f16"), pin("1x32x1", "survey", run=8, split_k=4)),
    "across": (Rows("softmax", (3, 21, 6, 6), 1, "f16"), pin("64x2x11", run=4, depth=1)),
    "across, in warps and lanes": (
        Rows("layer", (22, 50), layouts={"x": (1, 22), "y": (1, 24)}),
        pin("4x32x2", run=2, depth=2),
    ),
    "a survey across": (
        Rows("log_softmax_gradient", (90, 12), 0, in_place=True),
        pin("8x8x2", "survey", run=4, split_k=3),
    ),
    "columns of many teams": (
        Rows("layer_gradient", (300, 40), dtype="f16"),
        pin("16x4x2", run=8, depth=4, sum_parts=2),
    ),
    "columns in many parts": (
        Rows("layer_gradient", (300, 40), dtype="f16"),
        pin("16x4x2", run=8, depth=4, sum_parts=70),
    ),
    "columns in a cluster": (
        Rows("rms_gradient", (11, 400), in_place=True, without=("dbias",)),
        pin("1x64x1", run=4, cluster=2, depth=2, sum_parts=1),
    ),
    "columns without a ring": (
        Rows("layer_gradient", (19, 101), dtype="bf16", without=("scale",)),
        pin("2x64x2", run=1, depth=2, sum_parts=1),
    ),
    "columns after a survey": (
        Rows("layer_gradient", (7, 600), in_place=True),
        pin("2x32x2", "survey", run=4, split_k=2, sum_parts=3),
    ),
    "columns across": (
        Rows("layer_gradient", (300, 7), layouts=dict.fromkeys(("x", "dy", "dx"), (1, 300))),
        pin("64x2x4", run=2, depth=1, sum_parts=1),
    ),
}
LAYOUTS = {
    "channels last": Rows("log_softmax", (2, 12, 3, 5), 1, layout="last"),
    "windows": Rows("softmax_gradient", (2, 5, 3, 7), 2, "f16", layout="window"),
    "unaligned": Rows("rms", (3, 16, 2, 2), 1, "bf16", layout="unaligned", without=("bias",)),
    "transposing": Rows("softmax", (2, 6, 5), 1, layouts={"y": "last"}, dtypes={"y": "bf16"}),
    "broadcast": Rows(
        "layer",
        (3, 4, 8),
        1,
        layouts={"x": "broadcast"},
        shapes={"scale": (4, 1), "bias": (), "mean": (3, 1, 1)},
    ),
    "sums with gaps": Rows(
        "layer_gradient",
        (40, 4, 6),
        1,
        "f16",
        layouts={"dscale": "window", "dy": "broadcast"},
        dtypes={"dscale": "f32", "scale": "f32"},
    ),
    "no dx": Rows("layer_gradient", (6, 8), without=("dx", "dscale")),
    "no sums": Rows("rms_gradient", (6, 67), without=("dscale", "dbias", "mean")),
    "one row": Rows("rms", (3, 5), 0, without=("scale", "bias", "mean", "inverse_deviation")),
}


def sanitizer_runs(device):
    for case, settings in PATHS.values():
        check(device, case, pin=settings)


@pytest.mark.conformance
@pytest.mark.parametrize("name", PATHS)
def test_each_path_at_lengths_around_its_own(cuda, name):
    case, settings = PATHS[name]
    if "cluster=" in settings and cuda.device.info().compute_capability < 90:
        pytest.skip("needs clusters")
    check(cuda.device, case, pin=settings)
    if case.axis == -1 and not case.layouts and case.shape[1] > 100:
        for length in (case.shape[1] - 96, case.shape[1] % 16 + 16):
            check(cuda.device, dataclasses.replace(case, shape=(case.shape[0], length)), pin=settings)


@pytest.mark.parametrize("name", PATHS)
def test_each_path_on_the_cpu(cpu, name):
    check(cpu.device, PATHS[name][0])


@pytest.mark.conformance
@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_and_absent_operands(target, name):
    check(target.device, LAYOUTS[name])


@pytest.mark.parametrize("kind", ["log_softmax", "layer_gradient"])
def test_the_cpu_gives_the_same_bits_on_any_number_of_threads(cpu, afresh, kind):
    one, many = (
        check(afresh(cpu, WARPKNIT_THREADS=threads).device, Rows(kind, (70, 2100))) for threads in (1, 3)
    )
    np.testing.assert_equal(one, many)


@pytest.mark.conformance
@pytest.mark.parametrize("kind", ["softmax", "layer_gradient"])
def test_turing_and_ampere_need_neither_clusters_nor_copies(simulated_chip, kind):
    check(
        simulated_chip(80 if kind == "softmax" else 75),
        Rows(kind, (2, 70_000 if kind == "softmax" else 96), dtype="bf16"),
    )


def test_scalars_and_empty_tensors(target):
    assert check(target.device, Rows("softmax", ()))["y"] == 1
    assert check(target.device, Rows("softmax", (0, 1)))["y"].shape == (0, 1)
    no_rows = check(target.device, Rows("layer_gradient", (0, 4)))
    assert no_rows["dscale"].tolist() == no_rows["dbias"].tolist() == [0] * 4
    assert np.isnan(check(target.device, Rows("layer", (3, 0)))["inverse_deviation"]).all()


# ---- Numerics ----

SPECIAL_ROWS = np.array(
    [
        [1, 2, 3, 4, 5],
        [1, NAN, 3, 4, 5],
        [1, 2, INF, 4, 5],
        [-INF, 2, -INF, 2, -INF],
        [-INF] * 5,
        [INF, -INF, 0, 0, 0],
        [7] * 5,
        [0] * 5,
    ]
)


@pytest.mark.parametrize("settings", [pin("8x4x2", depth=1), pin("16x2x1", "survey", split_k=2)])
def test_a_softmax_of_nan_infinity_and_huge_numbers(target, settings):
    huge = float(np.finfo(np.float32).max)
    x = np.vstack([SPECIAL_ROWS[1:5], [-huge] * 5, [huge, -huge, 0, 0, huge]])
    y = check(
        target.device,
        Rows("softmax", x.shape, values={"x": x}),
        pin=None if target.name == "cpu" else settings,
    )["y"]
    np.testing.assert_allclose(
        y, [[NAN] * 5, [NAN] * 5, [0, 0.5, 0, 0.5, 0], [NAN] * 5, [0.2] * 5, [0.5, 0, 0, 0, 0.5]], rtol=1e-6
    )


def test_a_negative_epsilon_is_taken_as_pytorch_takes_it(target):
    x = np.array([[2, -2, 2, -2, 2], [1, 1, 1, 1, 1]])
    found = check(target.device, Rows("rms", x.shape, epsilon=-3, values={"x": x}))
    np.testing.assert_allclose(found["inverse_deviation"].ravel(), [1, NAN], rtol=1e-6)


def by_pytorch(torch, kind, x, scale, bias):
    functional = torch.nn.functional
    return {
        "softmax": lambda: x.softmax(-1),
        "log_softmax": lambda: x.log_softmax(-1),
        "layer": lambda: functional.layer_norm(x, scale.shape, scale, bias, 1e-5),
        "rms": lambda: functional.rms_norm(x, scale.shape, scale, 1e-5) + bias,
    }[kind]()


@pytest.mark.conformance
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.pytorch
def test_both_passes_agree_with_pytorch_on_numbers_nan_and_infinity(target, kind):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(1)
    for rows in (random.normal(size=SPECIAL_ROWS.shape), SPECIAL_ROWS):
        given = {
            "x": rows,
            "dy": random.normal(size=rows.shape),
            "scale": random.normal(size=5),
            "bias": random.normal(size=5),
        }
        given = {name: rounded("f32", one) for name, one in given.items()}
        x, scale, bias = (torch.tensor(given[name], requires_grad=True) for name in ("x", "scale", "bias"))
        y = by_pytorch(torch, kind, x, scale, bias)
        y.backward(torch.tensor(given["dy"]))
        found = check(target.device, Rows(kind, rows.shape, values=given))
        found |= check(target.device, Rows(f"{kind}_gradient", rows.shape, values=given | found))
        for name, expected in {
            "y": y.detach(),
            "dx": x.grad,
            "dscale": scale.grad,
            "dbias": bias.grad,
        }.items():
            if name in found:
                np.testing.assert_allclose(found[name], expected, rtol=2e-5, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("path", ["a fringe", "a survey"])
def test_a_large_mean_does_not_spoil_the_variance(target, path):
    """The sum of the squares would be wrong by more than the whole variance."""
    case, settings = PATHS[path]
    x = 2000 + np.random.default_rng(2).integers(-1, 2, case.shape)
    x[0] = 1999
    found = check(
        target.device,
        dataclasses.replace(case, values={"x": x, "bias": 0}),
        pin=None if target.name == "cpu" else settings,
    )
    np.testing.assert_allclose(found["inverse_deviation"], (x.var(-1) + 1e-5) ** -0.5, rtol=1e-4)
    assert not found["y"][0].any()


@pytest.mark.parametrize("kind", ALL)
def test_rows_that_the_cpu_holds_whole_and_rows_that_it_reads_again(cpu, kind):
    for length in (4096, 4096 + 37):
        check(cpu.device, Rows(kind, (2, length), in_place=True))


def by_numpy(kind, x, scale=1, bias=0):
    if "softmax" in kind:
        y = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
        return np.log(y) if "log" in kind else y
    centred = x - x.mean(-1, keepdims=True) * ("layer" in kind)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + bias


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradients_are_those_of_numpys_forward_pass(cpu, kind):
    random = np.random.default_rng(3)
    shapes = {"x": (4, 9), "scale": (9,), "bias": (9,)} if "softmax" not in kind else {"x": (4, 9)}
    given = {name: rounded("f32", random.normal(size=shape)) for name, shape in shapes.items()}
    found, dy = (
        check(cpu.device, Rows(kind, (4, 9), values=given)),
        rounded("f32", random.normal(size=(4, 9))),
    )
    np.testing.assert_allclose(found["y"], by_numpy(kind, **given), atol=2e-6)
    gradients = check(cpu.device, Rows(f"{kind}_gradient", (4, 9), values=given | found | {"dy": dy}))
    for name, one in given.items():
        step = 1e-6 * random.normal(size=one.shape)
        rise = by_numpy(kind, **given | {name: one + step}) - by_numpy(kind, **given | {name: one - step})
        assert (gradients[f"d{name}"] * step).sum() == pytest.approx((rise * dy).sum() / 2, rel=1e-4)


@pytest.mark.parametrize("kind", ALL)
def test_the_reference_sees_a_small_error_in_each_output(cpu, kind):
    case = Rows(kind, (4, 50))
    results = check(cpu.device, case)
    inputs, outputs = case.tensors()
    case.fill(inputs)
    for name, values in results.items():
        spoiled = values.copy()
        spoiled.flat[-1] += 1e-4 * max(abs(values).max(), 1e-3)
        assert list(wrong_elements(case, inputs, outputs, results | {name: spoiled})) == [name]


# ---- Options ----


@pytest.mark.conformance
@pytest.mark.parametrize("case", [Rows("layer", (9, 202), dtype="f16"), Rows("softmax", (6, 70, 4), 1)])
def test_batch_invariant_gives_a_sample_the_same_bits(target, case):
    x = np.random.default_rng(4).normal(size=case.shape)
    whole = dataclasses.replace(case, dtypes={"y": "f32"}, values={"x": x, "scale": 1, "bias": 0})
    alone = dataclasses.replace(whole, shape=(1, *case.shape[1:]), values=whole.values | {"x": x[-1:]})
    alone.layouts = {"x": "unaligned"} if case.axis == -1 else {}
    first, second = (check(target.device, one, batch_invariant=True)["y"][-1] for one in (whole, alone))
    assert np.array_equal(first, second)


@pytest.mark.conformance
def test_batch_invariant_leaves_one_order_for_a_long_row_in_any_batch_on_any_chip(simulated_chip):
    orders = set()
    for batch, processors in [(1, 4), (500, 132)]:
        with Rows("rms", (batch, 2**20)).plan(simulated_chip(90, processors), batch_invariant=True) as plan:
            orders |= {re.sub(r" depth=\d+", "", choice) for choice in plan.choices()}
    assert len(orders) == 1


def test_no_workspace_is_needed_but_for_the_sums_of_very_long_rows(cuda):
    for case in (Rows("softmax", (1, 300_000)), Rows("layer_gradient", (200, 8))):
        check(cuda.device, case, workspace_limit=0)
    with pytest.raises(Error, match="bytes of workspace"):
        Rows("layer_gradient", (2, 2**22)).plan(cuda.device, workspace_limit=0)


@pytest.mark.parametrize("kind", ALL)
def test_the_tuner_knows_the_right_values(cpu, afresh, kind):
    for case in (Rows(kind, (70, 3, 30), 1, "bf16"), Rows(kind, (5, 3000))):
        with case.plan(afresh(cpu).device, effort=Effort.TUNE) as plan:
            assert plan.origin == "tuner"


@pytest.mark.conformance
def test_a_tuned_plan_is_right(cuda, afresh):
    case, device = Rows("rms_gradient", (3, 2), dtype="f16"), afresh(cuda).device
    with case.plan(device, effort=Effort.TUNE, tune_candidates=2, pin="tile=32x1x1") as plan:
        assert plan.origin == "tuner"
        assert "wrong" not in plan.explanation
        check(device, case, pin=plan.choice)


@pytest.mark.parametrize(
    "settings",
    [
        "tile=1x32x1048576 run=1048576",
        "tile=3x32x1",
        "tile=1x32x1 stage=hold cluster=1",
        "cluster=16",
        "depth=0",
        "sum_parts=2",
        "stage=sweep split_k=2",
    ],
)
def test_an_illegal_pin_is_refused(cuda, settings):
    with pytest.raises(Error, match="no configuration"):
        Rows("softmax", (4, 4096)).plan(cuda.device, pin=settings)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Rows("softmax", (2, 3), 2), "softmax: axis is 2; with 2 axes it must be from -2 to 1"),
        (Rows("softmax", (2, 3), shapes={"y": (3, 2)}), "softmax: y has shape 3x2"),
        (Rows("softmax", (2, 3), dtypes={"x": "s8"}), "softmax: x is s8"),
        (Rows("softmax_gradient", (2, 3), layouts={"dx": "broadcast"}), "softmax_gradient: dx"),
        (Rows("layer", (2, 3), shapes={"scale": (2,)}), "norm: scale has shape 2; it must broadcast to 3"),
        (Rows("layer", (2, 3), shapes={"mean": (3,)}), "norm: mean has shape 3; it must have shape 2x1 or 2"),
        (Rows("layer", (2, 3), dtypes={"mean": "f16"}), "norm: mean is f16; it must be f32"),
        (Rows("layer", (2, 3), epsilon=NAN), "norm: epsilon is nan"),
        (Rows("layer_gradient", (2, 3), without=("mean",)), "norm_gradient: mean is NULL"),
        (Rows("rms_gradient", (2, 3), shapes={"dscale": (1,)}), "norm_gradient: dscale has shape 1"),
        (Rows("rms_gradient", (2, 3), without=("dx", "dscale", "dbias")), "at least one is needed"),
    ],
)
def test_refusals(cpu, case, words):
    with pytest.raises(Error, match=re.escape(words)):
        case.plan(cpu.device)


def test_an_unknown_kind_is_refused(cpu):
    x = HostTensor("f32", (2, 3))
    with pytest.raises(Error, match="kind is 2"):
        cpu.device.plan(describe(header.NormDesc, x=x, y=x, kind=2))


# ---- Full size ----


@pytest.mark.sim
@pytest.mark.conformance
@pytest.mark.parametrize(
    ("chip", "case", "wanted"),
    [
        (90, Rows("softmax", (669, 128, 50259)), {"LDG.E.128", "STG.E.128", "STAS.128"}),
        (90, Rows("layer", (16384, 4096), dtype="f16"), {"LDG.E.128", "STG.E.128", "MUFU.RSQ"}),
        (
            90,
            Rows("layer_gradient", (16384, 4096), dtype="f16"),
            {"LDGSTS.E.BYPASS.LTC128B.128", "STG.E.128"},
        ),
        (75, Rows("softmax_gradient", (16384, 4096), dtype="bf16"), {"LDG.E.128.SYS", "STG.E.128.SYS"}),
    ],
)
def test_large_problems_compile_to_wide_accesses_without_spills(pose_as, cubins, chip, case, wanted):  # noqa: F811
    with pose_as(chip) as device, case.plan(device) as plan:
        assert "stage=hold" in plan.choice
    files = list(cubins.glob("*.cubin"))
    assert wanted <= set.union(*instructions_in(files, chip).values())
    assert all(" STACK:0 " in cuobjdump("-res-usage", file) for file in files)


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "dtype"), list(zip(ALL, itertools.cycle(["f16", "f32", "bf16"]))))
@pytest.mark.parametrize("shape", [(30011, 10), (1031, 768), (67, 4096), (19, 50259), (2, 1_000_003)])
def test_the_best_choices_at_full_size(gpu, kind, dtype, shape):
    case = Rows(kind, shape, dtype=dtype)
    with case.plan(gpu.device) as plan:
        choices = list(plan.choices())
    for choice in choices[:2]:
        check(gpu.device, case, budget=2**24, pin=choice)
