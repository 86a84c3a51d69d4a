"""Elementwise maps, conversion and permutation."""

import ctypes
import itertools
import math
import re

import numpy as np
import pytest

import test_machine_code
from disassembly import instructions_in
from map_cases import Laid, Map, args_of
from support.python.binding import Dtype, Effort, Error, Status, Tensor, tensor
from support.python.header import Activation
from tensors import BITS, CELLS, FLOATS, FP8, Buffer, fp8_values, range_of

cubins, pose_as = test_machine_code.cubins, test_machine_code.pose_as

TYPES = list(BITS)
TURNED, LAST = (1, 0), (0, 2, 1)
DIRECT, TILED = "family=map_direct", "family=map_tiled"
EDGES = [
    0,
    0.5,
    1.5,
    2.5,
    7.5,
    8.5,
    127.5,
    255.5,
    464,
    1 + 2**-11,
    1 + 2**-8,
    2**-25,
    2**-140,
    65520,
    2**31,
    2**40,
]
EDGES += [2**63, 3e38, np.inf]
EDGES = np.array([*EDGES, *np.negative(EDGES), np.nan], np.float32)

# Each with a pin for GPUs, which leads it down one path of a kernel.
PATHS = {
    "a ragged end": (Map((2077,), "f16", "f16", "bf16", op="add"), f"{DIRECT} tile=128x8x2"),
    "ragged rows": (
        Map((9, 21), Laid("f32", gap=3), Laid("f32", gap=7), Laid("f16", (9, 1)), op="multiply"),
        f"{DIRECT} tile=32x4x2",
    ),
    "runs across lines": (
        Map((3, 5, 49), "f16", "f16", Laid("f32", (5, 1)), op="add", out_scale=Laid("f32", ())),
        f"{DIRECT} tile=32x8x2 crosses=1",
    ),
    "runs across lines of narrow broadcasts": (
        Map((6, 8, 7), "f16", Laid("s4", (8, 1), order=TURNED), Laid("bf16", (6, 1, 1)), op="add"),
        f"{DIRECT} tile=32x8x1 crosses=1",
    ),
    "runs across lines of three": (
        Map((111, 3), "f32", "u8", in_zero_point=128, out_scale=Laid("f32", (3,))),
        f"{DIRECT} tile=32x4x1 crosses=1",
    ),
    "element alignment": (
        Map((301,), Laid("f16", aligned=False), Laid("s8", aligned=False), op="square"),
        DIRECT,
    ),
    "strides": (Map((7, 30), Laid("s64", step=2), Laid("s32", step=3)), DIRECT),
    "a fill": (Map((5, 40), "bf16", Laid("bf16", (5, 1))), DIRECT),
    "odd rows of s4": (Map((20, 13), "s4", "f32", out_zero_point=1), f"{DIRECT} tile=32x2x2"),
    "wide odd rows of s4": (Map((5, 45), Laid("s4", gap=19), Laid("s4", gap=3)), f"{DIRECT} tile=32x16x1"),
    "lone nibbles": (Map((9, 1), "s4", "s8"), DIRECT),
    "s4 read across its bytes": (Map((7, 9), "s4", Laid("s4", order=TURNED)), DIRECT),
    "eight axes": (Map((2, 3, 2, 2, 3, 2, 2, 3), "s8", Laid("s8", order=(5, 7, 0, 3, 1, 6, 2, 4))), TILED),
    "a transpose": (Map((72, 136), "f16", Laid("f16", order=TURNED)), f"{TILED} tile=64x64x1 run=8"),
    "an odd transpose": (Map((35, 67), "u8", Laid("u8", order=TURNED)), f"{TILED} tile=32x32x1 run=1"),
    "a transpose of s64": (Map((34, 20), "s64", Laid("s64", order=TURNED)), f"{TILED} tile=16x32x1 run=2"),
    "a transpose of s4": (Map((37, 47), "s4", Laid("s4", order=TURNED)), f"{TILED} tile=32x32x1 run=16"),
    "three channels go last": (
        Map((2, 3, 304), Laid("f16", order=LAST), "f16"),
        f"{TILED} tile=3x256x1 run=8",
    ),
    "three channels go first": (
        Map((2, 3, 304), "f16", Laid("u8", order=LAST), in_zero_point=128, out_scale=Laid("f32", (3, 1))),
        f"{TILED} tile=256x3x1 run=8",
    ),
    "small matrices": (Map((100, 3, 5), "f32", Laid("f32", order=LAST)), f"{TILED} tile=5x3x64 run=4"),
    "a short axis that stays": (
        Map((21, 19, 4), "f32", Laid("f32", order=(1, 0, 2))),
        f"{TILED} tile=4x16x16 run=4",
    ),
    "two turned inputs": (
        Map((40, 44), "bf16", Laid("f32", order=TURNED), Laid("s8", order=TURNED), op="add"),
        f"{TILED} tile=32x32x1 run=4",
    ),
    "three orders": (
        Map(
            (6, 12, 10),
            "s8",
            Laid("f32", order=LAST),
            Laid("f16", order=(2, 1, 0)),
            op="add",
            out_scale="f32",
        ),
        f"{TILED} tile=10x4x8 run=4",
    ),
}


def sanitizer_runs(device):
    for case, pin in PATHS.values():
        case.check(device, pin=pin)


def pinned(target, pin):
    return {} if target.name == "cpu" else {"pin": pin}


@pytest.mark.parametrize("name", PATHS)
def test_each_path(target, name):
    case, pin = PATHS[name]
    case.check(target.device, **pinned(target, pin))


def nearest(dtype, values):
    """By NumPy, from f32."""
    wide = values.astype(np.float64)
    if dtype == "bool":
        return values != 0
    if dtype in ("f32", "f16"):
        return values.astype(CELLS[dtype])
    if dtype == "bf16":
        bits = values.view(np.uint32).astype(np.int64)
        rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).astype(np.uint32).view(np.float32)
        return np.where(np.isnan(values), values, rounded)
    if dtype in FP8:
        sizes = fp8_values(dtype)[:128][np.isfinite(fp8_values(dtype)[:128])]
        codes = np.rint(np.interp(abs(np.nan_to_num(wide)), sizes, range(len(sizes)))).astype(int)
        return np.where(np.isnan(wide), wide, np.copysign(sizes[codes], wide))
    return np.clip(np.rint(np.nan_to_num(wide)), float(range_of(dtype)[0]), float(range_of(dtype)[-1]))


@pytest.mark.parametrize("dtype", TYPES)
def test_rounding_to_each_type_is_numpys(target, dtype):
    case = Map(EDGES.shape, dtype, "f32")
    with np.errstate(all="ignore"):
        expected = nearest(dtype, EDGES)
    np.testing.assert_array_equal(case.check(target.device, case.inputs(a=EDGES)), expected)


@pytest.mark.parametrize("source", TYPES)
def test_conversion_from_each_type(target, source):
    """The simulator, where each pair costs a compile, takes one."""
    for dtype in [TYPES[(TYPES.index(source) + 3) % len(TYPES)]] if target.name == "sim" else TYPES:
        Map((3, 100), dtype, source).check(target.device)


def test_a_copy_keeps_every_bit_and_every_digit(target):
    case = Map((64,), "f16", "f16")
    inputs = case.inputs()
    inputs["a"].bytes = np.arange(0x7C01, 0x7C41, dtype=np.uint16).view(np.uint8)  # signalling NaNs
    case.run(target.device, inputs)
    assert np.array_equal(case.result, inputs["a"].bytes)

    whole = np.array([2**24 + 1, -(2**31), 2**31 - 1, 2**31, -(2**31) - 1, 2**62 + 1, -(2**32)])
    clipped = whole.clip(-(2**31), 2**31 - 1)
    for dtype, source, given, expected in [
        ("s32", "s64", whole, clipped),
        ("s64", "s32", clipped, clipped),
        ("s64", "s64", whole, whole),
    ]:
        case = Map(whole.shape, dtype, source)
        case.check(target.device, case.inputs(a=given))
        assert np.array_equal(case.result.view(CELLS[dtype]), expected)


def test_the_reference_agrees_with_numpy_and_notices_one_wrong_place():
    case = Map(
        (4, 5),
        "f32",
        "s8",
        Laid("f32", (4, 1)),
        op="multiply",
        alpha=0.3,
        in_zero_point=-7,
        activation="relu",
        out_scale=Laid("f32", (5,)),
        out_zero_point=3,
    )
    inputs = case.inputs()
    a, b, scale = (one.values(one.bytes).astype(np.float32) for one in inputs.values())
    y = (np.maximum(np.float32(0.3) * ((a + 7) * b), 0).astype(np.float64) * scale + 3).astype(np.float32)
    assert case.report(inputs, y).wrong == 0
    y[2, 3] = np.nextafter(y[2, 3], np.inf)
    assert (case.report(inputs, y).wrong, case.report(inputs, y).index[:2]) == (1, [2, 3])

    case = Map((2,), "s64", "s64")
    assert case.report(case.inputs(a=[2**60, 2**60]), np.array([2**60, 2**60 + 1])).wrong == 1


@pytest.mark.parametrize("activation", [one.name for one in Activation][1:])
def test_activations(target, activation):
    case = Map((2000,), "f32", "f32", activation=activation, parameter=(-0.5, 2), alpha=0.5)
    case.check(target.device, case.inputs(a=[*EDGES, *np.linspace(-20, 20, 2000 - len(EDGES))]))


@pytest.mark.parametrize("activation", ["GELU", "GELU_TANH", "GELU_SIGMOID", "SILU", "SIGMOID"])
def test_the_cpus_own_exponential_from_underflow_to_overflow(cpu, activation):
    sizes = np.concatenate([np.linspace(0, 110, 3000), np.geomspace(1e-44, 3e38, 500)])
    case = Map((2 * len(sizes),), "f32", "f32", activation=activation)
    case.check(cpu.device, case.inputs(a=[*sizes, *-sizes]))


def test_rank_0_and_empty_tensors(target):
    case = Map((), "f32", "f32", "f32", op="add")
    assert case.check(target.device, case.inputs(a=2, b=3)) == 5
    assert Map((3, 0), "f32", "f32", Laid("f32", (3, 1)), op="add").check(target.device).shape == (3, 0)


def test_the_one_call_form_plans_for_the_pointers_that_it_gets(target):
    case, device = Map((50,), "f32", "f32", op="square"), target.device
    x = np.arange(50, dtype=np.float32)
    source, y = (Buffer(device, name, x.view(np.uint8), alignment=4) for name in "ay")
    device.run(case.descriptor(), args_of(y.address, a=source.address))
    assert np.array_equal(y.read().view(np.float32), x * x)
    source.close()
    y.close()


def test_y_may_be_an_input_of_its_layout(target):
    PATHS["a ragged end"][0].check(target.device, in_place="a", **pinned(target, PATHS["a ragged end"][1]))
    case = Map((40, 44), "f32", Laid("f32", order=TURNED), "f32", op="add")
    case.check(target.device, in_place="b", **pinned(target, TILED))
    with pytest.raises(Error, match="y overlaps a"):
        case.run(target.device, in_place="a")


@pytest.mark.parametrize("pin", [DIRECT, TILED])
def test_an_expression_of_six_inputs(cuda, pin):
    turned, row = Laid("f16", order=TURNED), Laid("s8", (24,))
    case = Map(
        (20, 24),
        "f32",
        turned,
        "f32",
        row,
        "bool",
        turned,
        "s4",
        expression=b"d ? a * b + c : fabsf(e) - f",
        alpha=2,
    )
    inputs = case.inputs()
    a, b, c, d, e, f = (one.values(one.bytes) for one in inputs.values())
    expected = 2 * np.where(d, a * b + c, abs(e) - f)
    np.testing.assert_allclose(case.run(cuda.device, inputs, pin=pin), expected, rtol=1e-6, atol=1e-5)


def test_an_expression_sees_only_its_inputs_and_the_cpu_refuses_it(cuda, cpu):
    case = Map((4,), "f32", "f32", "f32", expression=b"a + c")
    with pytest.raises(Error, match="<expression>") as refusal:
        case.choices(cuda.device)
    assert refusal.value.status == Status.ERR_COMPILE
    with pytest.raises(Error, match="an expression: that needs a GPU") as refusal:
        case.choices(cpu.device)
    assert refusal.value.status == Status.ERR_UNSUPPORTED


def random_map(random):
    rank = int(random.integers(1, 5))
    shape = tuple(int(random.choice([1, 2, 3, 4, 7, 8, 16, 24, 33, 64][: 12 - rank])) for _ in range(rank))
    shape = tuple(min(length, 4) for length in shape[:-3]) + shape[-3:]

    def laid(dtype=None, broadcasts=False):
        dtype = dtype or str(random.choice(TYPES))
        own = tuple(1 if broadcasts and random.random() < 0.4 else length for length in shape)
        order = tuple(map(int, random.permutation(rank))) if random.random() < 0.5 else None
        step = 1 + (dtype != "s4" and random.random() < 0.1)
        return Laid(dtype, own, order, int(random.choice([0, 0, 0, 1, 8])), step, random.random() < 0.9)

    y = laid()
    if random.random() < 0.4:
        return Map(shape, y, laid(y.dtype))
    scale = laid("f32", True) if random.random() < 0.4 else None
    return Map(shape, y, laid(), laid(broadcasts=True), op="add", alpha=0.5, out_scale=scale)


@pytest.mark.conformance
def test_random_problems_under_random_choices(target):
    random = np.random.default_rng(6)
    for index in range({"cpu": 100, "sim": 12, "gpu": 60}[target.name]):
        case = random_map(random)
        choices = case.choices(target.device)
        tiled = [choice for choice in choices if TILED in choice and index % 3]
        case.check(target.device, pin=str(random.choice(tiled or choices)))


def test_threads_share_a_large_map(cpu):
    Map((3, 500, 401), "s4", Laid("f32", order=LAST)).check(cpu.device)


def test_older_chips(cuda):
    Map((72, 40), "f8e4m3", Laid("bf16", order=TURNED)).check(cuda.device, compute_capability=75, pin=TILED)


@pytest.mark.parametrize(
    "case",
    [
        Map((24, 40), "s8", Laid("f16", order=TURNED), activation="gelu", out_scale=Laid("f32", (40,))),
        Map((100,), "f32", "bool", "u8", "f32", expression=b"a ? b : c"),
    ],
    ids=["built in", "an expression"],
)
def test_the_tuner_finds_its_candidates_right(cuda, afresh, case):
    with afresh(cuda).device.plan(case.descriptor(), effort=Effort.TUNE, tune_candidates=2) as plan:
        assert plan.origin == "tuner"
        assert "wrong result" not in plan.explanation


def changed(case, **fields):
    desc = case.descriptor()
    for name, value in fields.items():
        setattr(desc, name, value)
    return desc


COPY = Map((2, 3), "f32", "f32")
REFUSALS = {
    "map: a is NULL": Map((2,), "f32").descriptor(),
    "map: y is NULL": changed(COPY, y=None),
    "op is 9": changed(COPY, op=9),
    "an addition takes 2 input(s), but has 1": changed(COPY, op=1),
    "expression is NULL": changed(COPY, op=4),
    "an expression is given, but op is a copy": changed(COPY, expression=b"a"),
    "the activation is 20": changed(COPY, activation=20),
    "in_zero_point is 16777217": changed(COPY, in_zero_point=2**24 + 1),
    "b has shape 2; it must broadcast to 2x3": Map(
        (2, 3), "f32", "f32", Laid("f32", (2,)), op="add"
    ).descriptor(),
    "out_scale is f16": Map((2,), "f32", "f32", out_scale="f16").descriptor(),
    "y is s4 with strides 3x1": changed(COPY, y=ctypes.pointer(tensor(Dtype.S4, (2, 3), (3, 1)))),
    "y is s4 with strides 8x2": changed(COPY, y=ctypes.pointer(tensor(Dtype.S4, (2, 3), (8, 2)))),
    "its elements overlap": changed(COPY, y=ctypes.pointer(tensor(Dtype.F32, (2, 3), (0, 1)))),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals(cpu, words):
    with pytest.raises(Error, match=re.escape(words)) as refusal:
        cpu.device.plan(REFUSALS[words])
    assert refusal.value.status == Status.ERR_INVALID


def test_the_output_shape_is_numpys(cpu):
    def shape_of(*shapes):
        rank, shape = ctypes.c_int32(), (ctypes.c_int64 * 8)()
        desc = Map((), "f32", *(Laid("f32", one) for one in shapes)).descriptor()
        cpu.library.call("map_output_shape", desc, rank, shape)
        return tuple(shape[: rank.value])

    for shapes in [[()], [(3, 1), (4,), (2, 1, 1)], [(1, 5), (0, 1)]]:
        assert shape_of(*shapes) == np.broadcast_shapes(*shapes)
    with pytest.raises(Error, match="b has shape 4, which does not broadcast with 2x3"):
        shape_of((2, 3), (4,))


def test_a_permuted_view(cpu):
    def permuted(*axes):
        view = Tensor()
        cpu.library.call(
            "tensor_permute", tensor(Dtype.F32, (2, 3, 4), (12, 4, 1)), (ctypes.c_int32 * 3)(*axes), view
        )
        return view.shape[:3], view.strides[:3]

    assert permuted(-1, 0, 1) == ([4, 2, 3], [1, 12, 4])
    for axes, words in [((0, 1, 3), "from -3 to 2"), ((0, 2, -1), "names axis 2 again")]:
        with pytest.raises(Error, match=words):
            permuted(*axes)


@pytest.mark.sim
@pytest.mark.parametrize(
    ("case", "family"),
    [
        (Map((2**26,), "f16", "f16", "f16", op="add"), "map_direct"),
        (Map((256, 2048, 49), "f16", "f16", Laid("f16", (2048, 1)), op="add"), "map_direct"),
        (Map((8192, 8192), "bf16", Laid("bf16", order=TURNED)), "map_tiled"),
        (Map((256, 3, 224 * 224), Laid("f32", order=LAST), "f32"), "map_tiled"),
    ],
    ids=["add", "odd lines", "transpose", "three channels"],
)
def test_default_kernels_have_wide_accesses_and_do_not_spill(pose_as, cubins, case, family):
    with pose_as(90) as device, device.plan(case.descriptor()) as plan:
        assert plan.family == family
    (names,) = instructions_in(list(cubins.glob("*.cubin")), 90).values()
    assert {"LDG.E.128", "STG.E.128"} <= names
    assert not [name for name in names if name.startswith(("LDL", "STL"))]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["u8", *FLOATS[:2]])
def test_the_best_choices_at_full_size(gpu, dtype):
    for shape, order in [((2050, 4104), TURNED), ((32, 3, 50176), LAST), ((2**23 + 5,), None)]:
        case = Map(shape, dtype, Laid(dtype, order=order))
        inputs = case.inputs()
        for choice in case.choices(gpu.device)[:3]:
            case.check(gpu.device, inputs, budget=2**25, pin=choice)


@pytest.mark.gpu
@pytest.mark.parametrize("pin", [f"{DIRECT} tile=256x1x4", DIRECT, TILED])
def test_past_2_to_the_32_elements(gpu, pin):
    """A small matrix, turned and repeated."""
    shape, device = (2**32 // 96**2 + 3, 96, 96), gpu.device
    case = Map(shape, "u8", Laid("u8", shape[1:], TURNED))
    x = case.inputs()["a"]
    source, y = Buffer(device, "a", x.bytes), device.allocate(math.prod(shape))
    with device.plan(case.descriptor(), pin=pin) as plan:
        plan.run(args_of(y, a=source.address))
    found = np.empty(shape[1:], np.uint8)
    for matrix in itertools.chain([0, 2**31 // found.size], range(shape[0] - 4, shape[0])):
        device.download(found.ctypes.data, y + matrix * found.size, found.size)
        assert np.array_equal(found, x.values(x.bytes))
    device.free(y)
    source.close()
