"""Matrix products. In a GemmCase, x is a (m by c) and w is b (c by k)."""

import itertools
import re

import numpy as np
import pytest

from product_cases import GemmCase
from random_products import check_random_cases, gemm_case
from support.python.binding import Dtype, Effort, Status, TensorCores, gemm_desc, tensor
from trials import Trial, check, conform, outputs, planned, refused

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("shard", range(4))
def test_random_cases(target, shard):
    check_random_cases(target, gemm_case, shard, {"cpu": 50, "sim": 5, "gpu": 20})


@pytest.mark.parametrize("layouts", [*itertools.product(["last", "first"], repeat=3)], ids="-".join)
def test_transposes_and_broadcasting_agree_with_numpy(cpu, layouts):
    case = GemmCase(
        "f32", m=5, c=7, k=3, x_batch=(4, 1, 2), w_batch=(3, 1), alpha=1, beta=2, addend_shape=(3, 1, 1, 3)
    )
    case = case.but(
        addend_layout="last", **dict(zip(["x_layout", "w_layout", "y_layout"], layouts, strict=True))
    )
    a, b, c = (
        np.random.default_rng(1).integers(-9, 10, case.layouts()[name][1]) for name in ["x", "w", "addend"]
    )
    np.testing.assert_array_equal(outputs(cpu.device, case, x=a, w=b, addend=c), a @ b + 2 * c)


def test_f32_is_not_rounded(target):
    values = np.arange(46 * 46).reshape(46, 46)
    case = GemmCase("f32", m=46, c=46, k=46, w_layout="first", alpha=1)
    np.testing.assert_array_equal(outputs(target.device, case, x=np.eye(46), w=values), values)


def test_few_rows_of_int8_are_exact(target):
    conform(target.device, GemmCase("s8", m=8, c=64, k=64, out="s32"))


BATCHED = {"x_batch": (3,), "w_batch": (3,), "bias": "f32", "beta": 0.5}
PINNED = {
    "one row": (GemmCase(m=1, c=1104, k=37), "family=conv_skinny wide=w split_k=1"),
    "few rows, plain b": (
        GemmCase("f32", m=11, c=301, k=76, w_layout="first", **BATCHED),
        "family=conv_skinny wide=w split_k=3",
    ),
    "few columns": (
        GemmCase("s8", m=70, c=40, k=3, x_layout="first", **BATCHED),
        "family=conv_skinny wide=x split_k=1",
    ),
    "a batch on simt": (
        GemmCase("u8", m=35, c=20, k=9, x_zero_point=3, w_zero_points="each", scales="each", **BATCHED),
        "parts=batched family=conv_simt split_k=1",
    ),
    "a batch, one by one": (GemmCase(**BATCHED), "parts=one_by_one family=conv_mma"),
    "a batch on mma": (GemmCase(**BATCHED), "parts=batched family=conv_mma store=direct split_k=1"),
    "a batch on mma, transposed": (
        GemmCase(m=37, c=20, k=9, x_layout="first", y_layout="first", **BATCHED),
        "parts=batched family=conv_mma store=staged split_k=1",
    ),
    "a batch on mma, with one a": (
        GemmCase("u8", c=200, k=9, x_zero_point=3, w_zero_points="each", scales="each", w_batch=(3,)),
        "parts=batched family=conv_mma split_k=2",
    ),
}


@pytest.mark.parametrize("name", PINNED)
def test_each_kernel(cuda, name):
    case, pin = PINNED[name]
    planned(cuda.device, case, pin=pin)


def test_a_batch_is_one_run_wherever_its_strides_allow(cpu):
    def shape_of(case):
        with cpu.device.plan(case.descriptor(), pin="parts=batched") as plan:
            runs = re.findall(r"with (\d+) run", plan.explanation) or ["1"]
            return re.search(r"problem: conv x=f16:([\dx]+)", plan.explanation)[1], int(runs[0])

    case = GemmCase(m=5, c=8, k=4, x_batch=(2, 3))
    assert shape_of(case) == ("1x8x1x1x30", 1)
    assert shape_of(case.but(w_batch=(2, 3))) == ("1x48x1x1x5", 1)
    assert shape_of(case.but(w_batch=(3,))) == ("1x24x1x2x5", 1)
    assert shape_of(case.but(w_batch=(2, 3), x_layout="inner")) == ("1x24x1x1x5", 2)


def test_no_terms_leave_the_epilogue(cpu):
    case = GemmCase("f32", m=2, c=0, k=3, bias="f32", alpha=1, activation="relu")
    assert outputs(cpu.device, case, bias=[1, -2, 3]).tolist() == [[1, 0, 3]] * 2


def test_the_tuner_checks_a_batch(cpu, afresh):
    case = GemmCase(m=5, c=9, k=7, w_batch=(3,), scales="each", bias="f32", beta=1)
    plan = planned(afresh(cpu).device, case, pin="parts=batched", effort=Effort.TUNE)
    assert ":group_stride:0" in plan.explanation
    assert plan.origin == "tuner"


def test_the_one_call_form(cpu):
    case = GemmCase(c=7, x_batch=(2,), x_layout="unaligned", beta=1)
    assert cpu.library.gemm_output_shape(case.descriptor()) == (2, 40, 64)
    with Trial(cpu.device, case) as trial:
        cpu.device.run(case.descriptor(), trial.args)
        trial.assert_right()


@pytest.mark.parametrize(
    ("a", "b", "y", "addend", "pattern"),
    [
        (
            (3, 4),
            (5, 6),
            (3, 6),
            None,
            "a has shape 3x4 and b has shape 5x6; a's 4 columns must match b's 5 rows",
        ),
        ((2, 3, 4), (3, 4, 6), (2, 3, 6), None, "2x3x4 and b has shape 3x4x6; along each batch axis"),
        ((4,), (4, 6), (6,), None, "a has rank 1 and b has rank 2"),
        ((3, 4), (4, 6), (6, 3), None, "y has shape 6x3; it must be 3x6"),
        ((3, 4), (4, 6), (3, 6), (3,), "addend has shape 3; it must broadcast to 3x6"),
        ((3, 4), (4, 6), (3, 6), (2, 3, 6), "addend has shape 2x3x6; it must broadcast to 3x6"),
    ],
)
def test_shapes_that_disagree_are_both_named(cpu, a, b, y, addend, pattern):
    a, b, y, addend = (shape and cpu.library.contiguous(Dtype.F16, shape) for shape in (a, b, y, addend))
    with refused(Status.ERR_INVALID, pattern):
        cpu.device.plan(gemm_desc(a, b, y, addend=addend, beta=1))


def test_s4_needs_adjacent_terms(cpu):
    a, b, y = (tensor(Dtype.S4, (4, 4), (4, 1)) for _ in range(3))
    with refused(Status.ERR_INVALID, "b has stride 4 on axis 0; s4 must have stride 1 on axis 0"):
        cpu.device.plan(gemm_desc(a, b, y))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s8", "f8e4m3"])
@pytest.mark.parametrize(
    "sizes", [(1, 4096, 4096), (1000, 3, 2001), (1030, 1100, 520), (8, 512, 100_000)], ids=str
)
def test_full_sizes_in_every_transpose(gpu, dtype, sizes):
    m, n, k = sizes
    for x_layout, w_layout in itertools.product(["last", "first"], repeat=2):
        case = GemmCase(dtype, m=m, c=k, k=n, x_layout=x_layout, w_layout=w_layout)
        conform(gpu.device, case, budget=2**25)


def test_required_tensor_cores_take_a_batch(gpu):
    assert planned(gpu.device, GemmCase(**BATCHED), tensor_cores=TensorCores.REQUIRE).tensor_cores


@pytest.mark.parametrize("layout", ["last", "first"])
def test_a_row_keeps_its_bits_among_any_others(gpu, layout):
    case, results = GemmCase(c=2048, k=256, x_layout=layout, out="f32"), []
    a = np.random.default_rng(0).normal(size=(300, 2048))
    for m in (1, 300):
        with gpu.device.plan(case.but(m=m).descriptor(), batch_invariant=True) as plan:
            results.append(check(gpu.device, case.but(m=m), plan, budget=2**25, x=a[:m]))
    assert np.array_equal(results[0], results[1][: results[0].size])
