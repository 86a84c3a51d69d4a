"""Reductions over any axes. The pins are ROWS x TEAM x TURNS."""

import dataclasses
import re

import numpy as np
import pytest

import test_machine_code
from disassembly import instructions_in
from operations import describe
from reduction_cases import Histogram, Pool, Reduce, pin_for, with_specials
from support.python.binding import Dtype, Effort, Error, Status, tensor
from support.python.header import ReduceArgs, ReduceDesc, ReduceOp
from tensors import Buffer, HostTensor

cubins, pose_as = test_machine_code.cubins, test_machine_code.pose_as
pytestmark = pytest.mark.conformance

OPS = ["sum", "sum_of_magnitudes", "min", "max", "argmax", "mean", "moments"]
PATHS = {
    "narrow rows": (Reduce((1030, 4), (1,)), "tile=4x1x1"),
    "staged rows": (Reduce((301, 49), (1,), "argmax", "f16"), "tile=1x2x4"),
    "staged words": (Reduce((1027, 3), (1,)), "tile=4x1x4"),
    "one row in splits": (Reduce((10_244,), (0,), "moments", correction=1), "tile=1x256x2 split_k=3"),
    "many splits": (Reduce((2, 2100), (-1,), "argmax"), "tile=1x2x2 split_k=140"),
    "more splits than work": (Reduce((3, 40), (1,), "moments"), "tile=1x256x2 split_k=12"),
    "ragged rows": (Reduce((9, 1027), (1,), "argmax", "bf16", last=True), "tile=1x8x4 split_k=2"),
    "ragged sums": (Reduce((5, 131), (1,), "moments"), "tile=1x2x4"),
    "columns": (Reduce((70, 264), (0,), "moments", "f16", keep=True), "tile=1x8x4 split_k=2"),
    "few columns": (Reduce((700, 3), (0,), "min", "s8"), "tile=1x64x8"),
    "columns counted": (
        Reduce((2, 37, 24), (1,), "argmax", "u8", out="s32", out_layout="last"),
        "tile=1x4x4",
    ),
    "rows of columns": (Reduce((3, 4100), (0,), "mean", out="bf16"), "tile=2x1x2"),
    "channel statistics": (Reduce((5, 6, 4, 6), (0, 2, 3), "moments", "bf16"), "tile=2x4x2"),
    "axes in another order": (Reduce((3, 5, 4, 6), (3, 1), "argmax", layout="last", last=True), "tile=1x4x4"),
    "a window": (Reduce((3, 8, 5, 7), (0, 2, 3), "sum_of_magnitudes", layout="window"), "tile=1x64x2"),
    "unaligned": (Reduce((4, 6, 45), (1,), "sum", "f16", "unaligned", "f32", "unaligned"), "tile=2x2x4"),
    "eight axes": (Reduce((2, 3, 2, 2, 3, 2, 2, 3), (0, 2, 4, 6), "max", keep=True), "tile=1x8x2"),
    "bools": (Reduce((50, 2), (1,), "min", "bool"), "tile=1x1x2"),
    "long rows of bools": (Reduce((3, 64), (1,), "argmax", "bool"), "tile=1x2x2"),
    "no axes": (Reduce((7, 9), (), "moments"), "tile=1x1x1"),
    "rank 0": (Reduce((), ()), None),
}


def sanitizer_runs(device):
    for name in ["staged rows", "one row in splits", "ragged rows", "columns", "few columns"]:
        PATHS[name][0].check(device, pin=PATHS[name][1])


@pytest.mark.parametrize("name", PATHS)
def test_each_path(target, name):
    case, pin = PATHS[name]
    case.check(target.device, pin=pin_for(target, pin))


def test_sizes_around_a_batch(target):
    for rows, length in [(1, 4), (63, 28), (64, 32), (65, 36), (3, 128), (2, 132), (2, 133), (9, 159)]:
        Reduce((rows, length), (1,), "argmax").check(target.device, pin=pin_for(target, "tile=1x4x2"))


@pytest.mark.parametrize("op", OPS)
def test_nan_and_infinity(target, op):
    case = Reduce((40, 24), (1,), op, last=op == "argmax")
    for one in {case, dataclasses.replace(case, last=False)}:
        one.check(target.device, with_specials(case.data()), pin=pin_for(target, "tile=1x2x2"))


@pytest.mark.parametrize("op", ["sum", "min", "max", "mean", "moments"])
def test_no_terms(target, op):
    dtype = {"min": "u8", "max": "bool"}.get(op, "f32")
    Reduce((2, 0), (1,), op, dtype).check(target.device, pin=pin_for(target, "tile=1x2x2"))


def test_no_outputs(target):
    Reduce((2, 0, 4), (2,)).check(target.device, pin=pin_for(target, "tile=1x2x2"))


def test_a_broadcast_x(target):
    case = Reduce((6, 20), (0,), layout="broadcast")
    case.check(target.device, np.broadcast_to(np.arange(20), case.shape))


def test_the_variance_is_stable(target):
    case, pin = PATHS["one row in splits"][0], pin_for(target, PATHS["one row in splits"][1])
    x, found = case.run(target.device, np.random.default_rng(0).normal(1e4, 1, case.shape), pin=pin)
    assert found["variance"] == pytest.approx(x.var(ddof=1), rel=1e-4)
    _, found = case.run(target.device, np.full(case.shape, 0.1), pin=pin)
    assert (found["y"], found["variance"]) == (np.float32(0.1), 0)
    _, found = case.run(target.device, np.resize([1e25, -1e25, 3e25], case.shape), pin=pin)
    assert found["variance"] == np.inf


def test_the_cpu_splits_long_rows(cpu):
    for op in ["moments", "argmax", "min"]:
        case = Reduce((2, 140_000), (1,), op)
        assert case.choices(cpu.device)[0].endswith("split_k=2")
        case.check(cpu.device)
        case.check(cpu.device, workspace_limit=0)


def test_batch_invariance(target):
    """A sample alone is a row, and in the batch a row or a column."""
    x = np.random.default_rng(2).normal(1, 1, (8, 8200))
    _, alone = Reduce((1, 8200), (1,), "moments").run(target.device, x[:1], batch_invariant=True)
    for case, values in [(Reduce(x.shape, (1,), "moments"), x), (Reduce(x.T.shape, (0,), "moments"), x.T)]:
        choice = case.choices(target.device, batch_invariant=True)[-1]
        _, found = case.run(target.device, values, batch_invariant=True, pin=choice)
        assert [found[name][0] for name in found] == [alone[name][0] for name in found]


@pytest.mark.parametrize(
    "case",
    [
        Reduce((70, 264), (0,), "moments", "f16"),
        Pool((2, 4, 9, 9), 3, 2, 1, indices="s64"),
        Histogram((3000,), 70),
    ],
    ids=lambda case: case.name,
)
@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_tuning_passes_every_candidate(request, where, afresh, case):
    with afresh(request.getfixturevalue(where)).device.plan(case.descriptor(), effort=Effort.TUNE) as plan:
        assert plan.origin == "tuner"
        assert "wrong" not in plan.explanation


@pytest.mark.parametrize(
    "case",
    [
        *(Reduce((5, 300), (1,), op) for op in OPS),
        Pool((1, 2, 9), 3, indices="s64"),
        Pool((1, 2, 9), 3, kind="average"),
        Histogram((99,), 7),
    ],
    ids=str,
)
def test_the_reference_sees_one_wrong_element(cpu, case):
    x, results = case.x(), case.check(cpu.device)
    x.assign(case.data())
    for name, values in results.items():
        wrong = values.copy()
        wrong.flat[-1] += 1 if case.outputs()[name].dtype == "s64" else 1e-3 * max(abs(wrong.flat[-1]), 1)
        assert case.wrong_by_reference(x, results | {name: wrong})[0].startswith("1 wrong")


def layout(dtype, *shape):
    return HostTensor(dtype, shape, "first")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"axes": (2,)}, "axes[0] is 2; with 2 axes it must be from -2 to 1"),
        ({"axes": (1, -1), "axis_count": 2}, "axes[1] is -1, which names axis 1 again"),
        ({"axis_count": 9}, "axis_count is 9"),
        ({"op": 6}, "op is 6"),
        ({"y": layout("f32", 4)}, "y has shape 4; it must have shape 3x1 or 3"),
        ({"y": tensor(Dtype.F32, (3,), (0,))}, "reduce: y"),
        ({"y": layout("s8", 3)}, "y is s8; with an x of f32 it must be f32, f16 or bf16"),
        ({"x": layout("s8", 3, 4)}, "x is s8; it must be f32, f16 or bf16"),
        (
            {"x": layout("s32", 3, 4), "op": ReduceOp.MAX},
            "x is s32; it must be f32, f16, bf16, s8, u8 or bool",
        ),
        ({"op": ReduceOp.ARGMAX}, "y is f32; it must be s64 or s32"),
        (
            {"op": ReduceOp.ARGMAX, "x": layout("f32", 3, 0), "y": layout("s64", 3)},
            "axis 1 of x has length 0",
        ),
        ({"op": ReduceOp.ARGMAX, "x": layout("u8", 3, 2**31 + 1), "y": layout("s32", 3)}, "it must be s64"),
        ({"variance": layout("f32", 3)}, "it must be WK_REDUCE_MEAN"),
        ({"variance": layout("f32", 3), "op": ReduceOp.MEAN, "correction": -1}, "correction is -1"),
        ({"x": None}, "x is NULL"),
    ],
)
def test_refusals(cpu, fields, message):
    usual = {"x": layout("f32", 3, 4), "y": layout("f32", 3), "axis_count": 1, "axes": (1,)}
    with pytest.raises(Error, match=re.escape(message)) as refusal:
        cpu.device.plan(describe(ReduceDesc, **usual | fields))
    assert refusal.value.status == Status.ERR_INVALID


@pytest.mark.parametrize("pin", ["tile=3x1x1", "tile=1x512x1", "tile=4x1x16", "split_k=100000"])
def test_an_illegal_pin_is_declined(cuda, pin):
    with pytest.raises(Error, match="no configuration"):
        cuda.device.plan(Reduce((8, 64), (1,)).descriptor(), pin=pin)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("case", "chip", "wanted"),
    [
        (Reduce((8192, 8192), (0,), "moments", "bf16"), 90, "LDG.E.64"),
        (Reduce((4096, 50257), (1,), "max", "f16"), 75, "LDG.E.128"),
        (Pool((128, 64, 112, 112), 3, 2, 1, "max", "bf16", "first"), 90, "FMNMX.NAN"),
        (Histogram((2**26,), 256), 90, "ATOMS"),
    ],
    ids=["columns", "ragged rows", "pooling", "histogram"],
)
def test_default_kernels_have_their_instruction_and_do_not_spill(pose_as, cubins, case, chip, wanted):
    with pose_as(chip) as device:
        device.plan(case.descriptor()).close()
    names = set().union(*instructions_in(list(cubins.glob("*.cubin")), chip).values())
    assert [name for name in names if name.startswith(wanted)]
    assert not [name for name in names if name.startswith(("LDL", "STL"))]


def test_more_than_2_to_the_32_outputs_have_a_plan(sim):
    assert Reduce((2**32 + 8, 2), (-1,), "argmax", "u8").choices(sim.device)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        Reduce((7_840_000, 4), (1,)),
        Reduce((2**24 + 3,), (0,), "moments"),
        Reduce((2048, 4096), (0,), "moments", "bf16"),
        Reduce((200, 50257), (1,), "argmax", "f16"),
        Reduce((32, 64, 56, 56), (0, 2, 3), "mean", "f16"),
    ],
    ids=str,
)
def test_the_best_choices_at_full_size(gpu, case):
    values = np.random.default_rng(3).standard_normal(case.shape, np.float32) + 1
    for choice in case.choices(gpu.device)[:3]:
        case.run(gpu.device, values, budget=2**25, pin=choice)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [case for case, _ in PATHS.values()], ids=PATHS)
def test_other_choices_and_an_older_target(gpu, case):
    for choice in case.choices(gpu.device)[::4]:
        case.check(gpu.device, pin=choice)
    case.check(gpu.device, compute_capability=75)


@pytest.mark.gpu
def test_past_2_to_the_32_terms(gpu):
    """Every row of x is the same, so the last of the ties is in the last row."""
    rows, row = 2**20 + 3, np.arange(4099, dtype=np.float32) % 4001
    x, y = Buffer(gpu.device, "x", row.view(np.uint8)), Buffer(gpu.device, "y", np.zeros(8, np.uint8))
    fields = {"op": ReduceOp.ARGMAX, "axis_count": 2, "axes": (0, 1), "last_of_ties": True}
    desc = describe(ReduceDesc, x=tensor(Dtype.F32, (rows, len(row)), (0, 1)), y=layout("s64"), **fields)
    gpu.device.run(desc, ReduceArgs(x=x.address, y=y.address))
    assert y.read().view(np.int64)[0] == (rows - 1) * len(row) + 4000
    x.close()
    y.close()
