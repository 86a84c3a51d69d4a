"""Attention and its gradient on every device: what must hold whichever family runs them."""

import functools

import numpy as np
import pytest

from attention_cases import Attention, assert_right, check, laid_out, run
from support.python.binding import Effort, Status, TensorCores
from support.python.header import AttentionArgs
from trials import refused

pytestmark = pytest.mark.conformance

BASE = Attention(queries=37, keys=75)
CASES = {
    "grouped": BASE.but(batch=2, heads=6, key_heads=2, layout="bshd", statistic=False),
    "causal": BASE.but(heads=2, key_heads=1, queries=140, keys=140, causal=True),
    "causal with more keys": BASE.but(causal=True, keys=200, layout="sliced"),
    "causal with more queries": BASE.but(causal=True, queries=150, keys=33),
    "negative scale": BASE.but(scale=-0.2, mask="bool", mask_axes="k"),
    "bool mask": BASE.but(batch=2, heads=4, key_heads=2, mask="bool", keys=130),
    "padding mask": BASE.but(batch=2, mask="bool", mask_axes="b11k", causal=True, scale=0),
    "added mask": BASE.but(mask="f32", mask_axes="qk", keys=130, layouts=(("mask", "unaligned"),)),
    "sizes that differ": BASE.but(dtype="f16", head_size=20, value_size=44, mask="f16", mask_axes="h1k"),
    "f32": BASE.but(dtype="f32", heads=2, key_heads=1, queries=70, keys=70, head_size=32, causal=True),
    "f32 turned": BASE.but(dtype="f32", head_size=7, value_size=1, layout="turned", mask="bf16"),
    "unaligned": BASE.but(heads=1, head_size=33, layout="unaligned"),
    "decoding": BASE.but(heads=8, key_heads=2, queries=1, keys=300),
    "one key": BASE.but(queries=1, keys=1),
}
both_passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])


def family_of(case, tier):
    return f"attention{'_gradient' * case.backward}_{tier}"


def portable_pin(target, case):
    """For the family that would run it on a GPU without wgmma. On the simulator cases share one tile, and so
    their kernels."""
    pin = f"family={family_of(case, 'simt' if case.dtype == 'f32' else 'mma')}"
    tile = f" tile=32x32x{-(-case.head_size // 32) * 32} split_k=1 warp_rows=16 stages=2"
    tile += " dquery_rows=32 dquery_step=32 dquery_warp_rows=16 dquery_stages=2" * case.backward
    return {"cpu": None, "sim": pin + tile, "gpu": pin}[target.name]


@pytest.fixture
def checked(target):
    """Gives a case's checked results from the portable family. A GPU runs the default plan too."""

    def results(case, **options):
        if target.name == "gpu":
            check(target.device, case, **options)
        return check(target.device, case, portable_pin(target, case), **options)

    return results


@pytest.fixture(params=["default", "portable"])
def checked_by_each(request, target, checked):
    return functools.partial(check, target.device) if request.param == "default" else checked


def sanitizer_runs(device):
    for backward in (False, True):
        for tier in ("mma", "simt"):
            case = CASES["causal"].but(backward=backward)
            for splits in (1, 3):
                check(device, case, f"family={family_of(case, tier)} split_k={splits}")


@both_passes
@pytest.mark.parametrize("name", CASES)
def test_named_cases(checked, name, backward):
    checked(CASES[name].but(backward=backward))


@both_passes
@pytest.mark.parametrize("empty", ["batch", "heads", "queries", "keys"])
def test_an_empty_axis_leaves_zeros(checked, empty, backward):
    results = checked(BASE.but(backward=backward, **{empty: 0}))
    assert all(
        (values == (-np.inf if name == "log_sum_exp" else 0)).all() for name, values in results.items()
    )


def test_a_query_that_sees_no_key_gives_zeros(checked):
    case = CASES["bool mask"]
    results = checked(case) | checked(case.but(backward=True))
    assert not results["y"][:, :, 1].any()
    assert not results["dquery"][:, :, 1].any()
    assert (results["log_sum_exp"][:, :, 1] == -np.inf).all()


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_score_that_is_nan_or_infinite_spoils_its_row_alone(checked_by_each, special):
    query = np.ones(BASE.shapes()["query"])
    query[0, 1, 5, 0] = special
    values = {"query": query, "key": np.ones(BASE.shapes()["key"])}
    spoilt = np.isnan(checked_by_each(BASE, values=values)["y"])
    assert spoilt[0, 1, 5].all()
    assert spoilt.sum() == BASE.head_size
    gradients = checked_by_each(BASE.but(backward=True), values=values)
    assert np.array_equal(np.isnan(gradients["dquery"]), spoilt)
    assert np.isnan(gradients["dvalue"][0, 1]).all()
    assert np.isfinite(gradients["dvalue"][0, 0]).all()


def test_a_mask_of_the_lowest_float_hides_keys_unless_it_covers_all(checked_by_each):
    """As in PyTorch, where it swallows the scores and leaves the mean of the values."""
    case = CASES["added mask"]
    mask = np.full(case.shapes()["mask"], np.finfo(np.float32).min)
    mask[0, 100] = 0
    value = np.broadcast_to(np.arange(case.keys)[:, None], case.shapes()["value"])
    y = checked_by_each(case, values={"mask": mask, "value": value})["y"]
    assert (y[:, :, 0] == 100).all()
    assert (y[:, :, 1:] == (case.keys - 1) / 2).all()


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_score_shows_after_hidden_or_lower_ones(checked_by_each, special):
    case = CASES["added mask"]
    mask = np.zeros(case.shapes()["mask"])
    mask[:4, :-1] = np.array([-np.inf, np.finfo(np.float32).min, -1e4, 0])[:, None]
    mask[:4, -1] = special
    y = checked_by_each(case, values={"mask": mask})["y"]
    assert np.isnan(y[:, :, :4]).all()
    assert np.isfinite(y[:, :, 4:]).all()


def test_very_negative_scores_give_a_finite_gradient(target, checked):
    length = 704 if target.name == "gpu" else 70
    case = CASES["bool mask"].but(batch=1, queries=length, keys=length, mask_axes="qk", backward=True)
    noise = np.random.default_rng(0).normal(0, 0.1, (2, length, case.head_size))
    values = {"query": noise[0] + 4, "key": noise[1] - 4, "mask": np.ones((length, length))}
    statistic = case.operands(**values)["log_sum_exp"]
    assert statistic.values(statistic.bytes).max() < -90
    assert all(np.isfinite(one).all() for one in checked(case, values=values).values())


@both_passes
def test_more_heads_than_a_grid_has_rows(target, checked, backward):
    batch = 65536 if target.name == "gpu" else 5
    checked(Attention(batch=batch, heads=8, queries=4, keys=4, backward=backward), budget=2**24)


@pytest.mark.gpu
@both_passes
@pytest.mark.parametrize("tier", ["mma", "simt"])
@pytest.mark.parametrize(
    "case",
    [
        Attention(batch=2, heads=8, key_heads=2, queries=4096, keys=4096, head_size=128, causal=True),
        Attention("f16", heads=8, queries=4096, keys=77, head_size=40, layout="bshd"),
        Attention(heads=32, key_heads=8, queries=1, keys=30_000, head_size=128, mask="bool", mask_axes="k"),
    ],
    ids=["causal", "few keys", "decoding"],
)
def test_full_sizes(gpu, case, tier, backward):
    case = case.but(backward=backward)
    check(gpu.device, case, f"family={family_of(case, tier)}")


@pytest.mark.gpu
@pytest.mark.parametrize("tier", ["mma", "simt"])
def test_offsets_past_32_bits(gpu, tier):
    """The keys of the second sample lie 2^32 elements after those of the first."""
    case, far = BASE.but(batch=2), 2**32
    operands = case.operands()
    key, sample_bytes = operands["key"], operands["key"].size // 2
    key.descriptor.strides[0] = far
    memory = gpu.device.allocate(2 * far + sample_bytes)
    try:
        for sample in range(2):
            gpu.device.upload(
                memory + 2 * far * sample, key.bytes.ctypes.data + sample * sample_bytes, sample_bytes
            )
        results = run(
            gpu.device,
            case,
            operands,
            make_args=lambda **addresses: AttentionArgs(**addresses | {"key": memory}),
            pin=f"family=attention_{tier}",
        )
    finally:
        gpu.device.free(memory)
    assert_right(case, case.operands(), results)


def test_batch_invariant_keeps_a_samples_bits_under_any_batch_and_choice(target):
    """Decoding stays in a family that splits the keys."""
    single = CASES["decoding"].but(keys=1030, key_heads=1, head_size=32)
    many = single.but(batch=2)
    operands = many.operands()
    values = {name: operands[name].values(operands[name].bytes)[:1] for name in ("query", "key", "value")}
    expected = check(target.device, many, batch_invariant=True)["y"][:1]
    with target.device.plan(single.descriptor(), batch_invariant=True) as plan:
        offered = list(plan.choices())
    assert len({choice.split()[0] for choice in offered}) == 1
    assert target.name == "cpu" or all(" split_k=2 " in choice for choice in offered)
    for choice in offered[: 8 if target.name == "gpu" else 2]:
        assert np.array_equal(
            check(target.device, single, choice, values=values, batch_invariant=True)["y"], expected
        )


def test_the_rule_on_tensor_cores_is_kept(cuda):
    case = BASE.but(heads=1, queries=9, head_size=33, layout="unaligned")
    with cuda.device.plan(case.descriptor(), tensor_cores=TensorCores.REQUIRE) as plan:
        assert plan.tensor_cores
    with cuda.device.plan(case.descriptor(), tensor_cores=TensorCores.FORBID) as plan:
        assert (plan.family, plan.tensor_cores) == (family_of(case, "simt"), False)
    check(cuda.device, case, tensor_cores=TensorCores.FORBID)
    with refused(Status.ERR_UNSUPPORTED, "needs f16 or bf16"):
        cuda.device.plan(case.but(dtype="f32").descriptor(), tensor_cores=TensorCores.REQUIRE)


@both_passes
@pytest.mark.parametrize("name", ["sizes that differ", "f32 turned", "padding mask"])
@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_tuner_accepts_right_results(afresh, request, where, name, backward):
    """Not on the simulator, where its thousands of timed runs would take minutes."""
    device, case = afresh(request.getfixturevalue(where)).device, CASES[name].but(backward=backward)
    with device.plan(case.descriptor(), effort=Effort.TUNE, tune_candidates=4) as plan:
        assert plan.origin == "tuner"
        assert "wrong result" not in plan.explanation


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "message"),
    [
        ("query", "bf16", (2, 37, 64), "query has rank 3; it must have 4 axes"),
        ("query", "s8", (1, 2, 37, 64), "query is s8; it must be f32, f16 or bf16"),
        ("query", "bf16", (1, 2, 37, 257), "query has head size 257; it must be from 1 to 256"),
        ("key", "bf16", (1, 3, 75, 64), "query has 2 heads and key has 3"),
        ("key", "bf16", (1, 2, 75, 32), "key has shape 1x2x75x32.* 1x2x75x64"),
        ("value", "f16", (1, 2, 75, 64), "value is f16; it must be bf16, as query is"),
        ("value", "bf16", (1, 2, 74, 64), "value has shape 1x2x74x64.* 1x2x75x64"),
        ("y", "bf16", (1, 2, 75, 64), "y has shape 1x2x75x64.* 1x2x37x64"),
        ("mask", "bool", (75, 37), "mask has shape 75x37; it must broadcast to 1x2x37x75"),
        ("mask", "u8", (37, 75), "mask is u8; it must be bool, f32, f16 or bf16"),
        ("log_sum_exp", "bf16", (1, 2, 37), "log_sum_exp is bf16; it must be f32"),
        ("log_sum_exp", None, None, "log_sum_exp is NULL"),
        ("dkey", "bf16", (1, 2, 37, 64), "dkey has shape 1x2x37x64.* 1x2x75x64"),
    ],
)
def test_a_bad_operand_is_named(cpu, name, dtype, shape, message):
    case = BASE.but(backward=True)
    with refused(Status.ERR_INVALID, f"attention_gradient: {message}"):
        cpu.device.plan(case.descriptor(case.tensors() | {name: dtype and laid_out(dtype, shape, "bhsd")}))


def test_a_scale_must_be_finite(cpu):
    with refused(Status.ERR_INVALID, "attention: scale is inf; it must be finite"):
        cpu.device.plan(BASE.but(scale=np.inf).descriptor())
