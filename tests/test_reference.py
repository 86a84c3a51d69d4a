"""The reference against numpy, and its checker against planted errors. The library plays no part."""

import ctypes
import functools
import itertools
import math

import numpy as np
import pytest

from cases import ACTIVATIONS, INPUT_TYPES, PARAMETERS, Case, Report, reference_checker
from numpy_conv import convolve, nearest
from support.python.binding import ConvArgs, ConvDesc, Dtype
from targets import BUILD
from tensors import FP8, SUM_OUTPUT_TYPES, HostTensor, fp8_values, from_cells


@functools.cache
def reference():
    library = ctypes.CDLL(str(BUILD / "libwarpknit_reference.so"))
    problem = [ctypes.POINTER(ConvDesc), ctypes.POINTER(ConvArgs)]
    element = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int64]
    for function, result, arguments in [
        (library.ref_obstacle, ctypes.c_char_p, problem[:1]),
        (library.ref_conv, ctypes.c_bool, problem),
        (library.ref_conv_element, ctypes.c_double, [*problem, ctypes.c_void_p]),
        (library.ref_load, ctypes.c_double, element),
        (library.ref_store, None, [*element, ctypes.c_double]),
    ]:
        function.restype, function.argtypes = result, arguments
    return library


class Solved:
    """A case, its operands and the reference's y, as bytes and as numbers."""

    def __init__(self, case, **values):
        self.case, self.operands = case, case.operands(**values)
        addresses = {name: tensor.bytes.ctypes.data for name, tensor in self.operands.items()}
        self.args = ConvArgs(**addresses)
        self.bytes = self.operands["y"].bytes.copy()
        assert reference().ref_conv(case.descriptor(), ConvArgs(**{**addresses, "y": self.bytes.ctypes.data}))
        self.y = self.operands["y"].values(self.bytes)

    def values(self, name):
        return self.operands[name].values(self.operands[name].bytes)

    def channel_values(self, name, otherwise, trailing_axes):
        return self.values(name).reshape(-1, *[1] * trailing_axes) if name in self.operands else otherwise

    def check_bytes(self, data, budget=2**62):
        report = Report()
        assert reference_checker()(self.case.descriptor(), self.args, data.ctypes.data, budget, report)
        return report

    def check(self, y, **options):
        result = HostTensor(*self.case.layouts()["y"])
        result.bytes = self.bytes.copy()
        result.assign(y)
        return self.check_bytes(result.bytes, **options)

    def check_with(self, index, value, **options):
        y = self.y.copy()
        y[index] = value
        return self.check(y, **options)


def numpy_sums(solved):
    case = solved.case
    geometry = {name: case.axes(name) for name in ["stride", "dilation", "pad", "pad_after"]}
    x = solved.values("x") - case.x_zero_point
    w = solved.values("w") - solved.channel_values("w_zero_point", 0, 1 + len(case.image))
    return convolve(x, w, groups=case.groups, mirrored=case.mirrored, **geometry)


NUMPY_ACTIVATIONS = {
    "identity": lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "clamp": lambda v: v.clip(*PARAMETERS["clamp"]),
    "leaky_relu": lambda v: np.maximum(v, PARAMETERS["leaky_relu"][0] * v),
    "gelu": lambda v: v / 2 * (1 + np.vectorize(math.erf)(v / math.sqrt(2))),
    "gelu_tanh": lambda v: v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
    "gelu_sigmoid": lambda v: v / (1 + np.exp(-1.702 * v)),
    "silu": lambda v: v / (1 + np.exp(-v)),
    "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
}


def numpy_result(solved):
    """A product of two floats is exact in a double, which therefore stands in for a fused multiply-add."""
    case, sums = solved.case, numpy_sums(solved)
    bias, scale, out_scale = (
        solved.channel_values(name, otherwise, len(case.image))
        for name, otherwise in [("bias", 0), ("scale", 1), ("out_scale", 1)]
    )
    if case.bias == "s32":
        sums, bias = sums + bias, 0
    factor = np.float32(case.scale) * np.asarray(scale, np.float32)
    y = np.float32(factor.astype(np.float64) * np.float32(sums) + bias)
    if case.beta:
        y = np.float32(np.float32(case.beta) * solved.values("addend" if case.addend_layout else "y") + y)
    y = np.float32(NUMPY_ACTIVATIONS[case.activation](np.float64(y)))
    zero_point = case.descriptor().epilogue.contents.out_zero_point
    return nearest(case.y_dtype, np.float32(np.float64(y) * out_scale + zero_point))


SMALL = Case(c=6, k=9, filter=(2, 3))
GEOMETRIES = {
    "plain": SMALL,
    "1d": SMALL.but(image=(11,), filter=4, stride=3, pad=2),
    "3d": SMALL.but(image=(4, 5, 6), filter=(2, 3, 2), stride=(1, 2, 1), dilation=(2, 1, 3), pad=(1, 0, 2)),
    "uneven": SMALL.but(stride=(2, 3), dilation=(3, 2), pad=(4, 0), pad_after=(1, 5)),
    "mirrored": SMALL.but(image=(4, 5, 6), filter=(2, 3, 4), dilation=(2, 1, 1), pad=1, mirrored=True),
    "groups": SMALL.but(c=9, groups=3, pad=1),
    "depthwise": SMALL.but(c=9, groups=9),
    "gaps": SMALL.but(x_layout="window", w_layout="slice", y_layout="unaligned", beta=0.5),
    "addend": SMALL.but(x_layout="broadcast", addend_layout="slice", beta=-0.75, bias="f16"),
    "threads": Case(c=32, k=33, image=(20, 21), pad=1),
}


@pytest.mark.parametrize("dtype", INPUT_TYPES)
@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometry_agrees_with_numpy(name, dtype):
    solved = Solved(GEOMETRIES[name].but(dtype=dtype))
    np.testing.assert_array_equal(solved.y, numpy_result(solved))
    assert solved.operands["y"].gaps_are_intact(solved.bytes)
    report = solved.check_bytes(solved.bytes)
    assert (report.elements, report.checked, report.wrong) == (solved.y.size, solved.y.size, 0)

    for index in np.random.default_rng(0).integers(solved.y.shape, size=(5, solved.y.ndim)):
        element = reference().ref_conv_element(solved.case.descriptor(), solved.args, index.ctypes.data)
        assert element == solved.y[tuple(index)]


@pytest.mark.parametrize("out", SUM_OUTPUT_TYPES)
@pytest.mark.parametrize(("dtype", "bias"), [("f16", "f32"), ("f32", None), ("s8", "s32"), ("s8", "bf16")])
def test_epilogue_agrees_with_numpy(dtype, bias, out):
    solved = Solved(SMALL.but(dtype=dtype, out=out, bias=bias, beta=0.3, x_layout="first", w_layout="first"))
    np.testing.assert_array_equal(solved.y, numpy_result(solved))


@pytest.mark.parametrize("kind", ["each", "one"])
@pytest.mark.parametrize(("dtype", "w_dtype"), [("u8", "u8"), ("u8", "s8"), ("s8", "u8")])
def test_zero_points_and_scales_agree_with_numpy(dtype, w_dtype, kind):
    quantised = SMALL.but(
        dtype=dtype, w_dtype=w_dtype, x_zero_point=100, pad=1, bias="s32", out_zero_point=99
    )
    solved = Solved(quantised.but(w_zero_points=kind, scales=kind, out_scales=kind, out="u8"))
    np.testing.assert_array_equal(solved.y, numpy_result(solved))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_agree_with_numpy(activation):
    solved = Solved(
        SMALL.but(dtype="s8", out="f32", activation=activation, bias="f32", beta=0.5, out_scales="each")
    )
    np.testing.assert_allclose(solved.y, numpy_result(solved), rtol=2**-23, atol=2**-48)


@pytest.mark.parametrize(("activation", "other"), list(itertools.permutations(ACTIVATIONS[4:], 2)))
def test_one_smooth_activation_does_not_pass_for_another(activation, other):
    case = SMALL.but(dtype="s8", out="f32", activation=activation)
    report = Solved(case).check(Solved(case.but(activation=other)).y)
    assert report.wrong > 0.9 * report.checked


def test_a_sum_whose_bounds_straddle_the_lowest_point_of_an_activation():
    """The sum may be anywhere within 0.25 of -1.25, and SiLU is lowest at -1.28."""
    case = Case("f32", n=1, c=2, k=1, image=(1,), filter=1, alpha=1, activation="silu")
    solved = Solved(case, x=[[2**20], [-(2**20) - 1.25]], w=1)
    assert [solved.check(y).wrong for y in (-0.2785, -0.27846, -0.269, -0.268)] == [1, 0, 0, 1]


def test_an_expression_cannot_be_checked():
    solved, desc = Solved(SMALL), SMALL.but(expression="v").descriptor()
    assert reference().ref_obstacle(SMALL.descriptor()) is None
    assert b"cannot evaluate an expression" in reference().ref_obstacle(desc)
    assert not reference().ref_conv(desc, solved.args)
    assert not reference_checker()(desc, solved.args, solved.bytes.ctypes.data, 2**62, Report())


@pytest.mark.parametrize("dtype", FP8)
def test_every_fp8_value_and_every_tie(dtype):
    code, cells, values = Dtype[dtype.upper()], np.arange(256, dtype=np.uint8), fp8_values(dtype)
    np.testing.assert_array_equal(
        [reference().ref_load(code, cells.ctypes.data, i) for i in range(256)], values
    )
    finite = np.unique(values[np.isfinite(values)])
    ties = (finite[1:] + finite[:-1]) / 2
    for number in [*values, *ties, *np.nextafter(ties, 0), *np.nextafter(ties, 2 * ties), 1e9, -np.inf]:
        reference().ref_store(code, cells.ctypes.data, 0, number)
        np.testing.assert_equal(values[cells[0]], nearest(dtype, number)[()])


@pytest.mark.parametrize(("dtype", "infinity"), [("f16", 0x7C00), ("bf16", 0x7F80)])
def test_every_16_bit_value_and_every_tie(dtype, infinity):
    code, cells = Dtype[dtype.upper()], np.arange(2**16, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        values = from_cells(dtype, cells.view(np.float16) if dtype == "f16" else cells)
    address = cells.ctypes.data
    np.testing.assert_array_equal([reference().ref_load(code, address, i) for i in range(2**16)], values)

    def stored(numbers):
        for i, number in enumerate(numbers.tolist()):
            reference().ref_store(code, address, i, number)
        return cells[: len(numbers)].copy()

    below = np.arange(infinity)
    steps = np.diff(values[:infinity])
    ties = values[:infinity] + np.append(steps, steps[-1]) / 2
    np.testing.assert_array_equal(stored(ties), below + below % 2)
    np.testing.assert_array_equal(stored(np.nextafter(ties, 0)), below)
    np.testing.assert_array_equal(stored(-np.nextafter(ties, np.inf)), 0x8000 + below + 1)
    assert stored(np.array([np.nan]))[0] & 0x7FFF > infinity


def test_padding_under_an_infinite_weight_is_nan():
    solved = Solved(Case(n=1, c=1, k=1, image=(3,), pad=1, alpha=1), x=1, w=[np.inf, 1, 1])
    np.testing.assert_array_equal(solved.y.ravel(), [np.nan, np.inf, np.inf])


@pytest.mark.parametrize(("dtype", "out"), [("s4", "s4"), ("s8", "s8"), ("s8", "s32"), ("s8", "f32")])
def test_the_least_error_from_integers_is_caught_and_the_first_is_named(dtype, out):
    solved = Solved(GEOMETRIES["threads"].but(dtype=dtype, out=out))
    y, first = solved.y.copy(), (0, 5, 19, 3)
    for index in [first, (0, 6, 0, 0), (1, 0, 19, 20)]:
        y[index] = np.nextafter(np.float32(y[index]), 99) if out == "f32" else int(y[index]) ^ 1
    report = solved.check(y)
    assert (report.wrong, tuple(report.index[:4])) == (3, first)
    assert (report.got, report.expected) == (y[first], solved.y[first])


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_one_step_in_a_float_passes_only_next_to_a_tie(dtype):
    solved = Solved(Case(dtype, c=32, filter=1))
    report = solved.check_bytes((solved.bytes.view(np.uint16) + 1).view(np.uint8))
    assert report.wrong > 0.9 * report.checked


def test_an_integer_from_floats_may_be_off_by_one_only_at_a_tie():
    case = Case("f32", n=1, c=2, k=1, image=(2,), filter=1, out="s8", alpha=1)
    solved = Solved(case, x=[[1.25, 1.25], [1.25, 1.249]], w=1)
    assert [solved.check(y).wrong for y in ([2, 2], [3, 2], [1, 2], [2, 3])] == [0, 0, 1, 1]


@pytest.mark.parametrize("signs", ["mixed", "positive"])
def test_f32_sums_pass_even_if_they_truncate_but_shortcuts_do_not(signs):
    case = Case(n=1, c=512, k=8, image=(16,), filter=1, out="f32", alpha=1)
    random = np.random.default_rng(0)
    x, w = (random.normal(size=shape) for shape in [(1, 512, 16), (8, 512, 1)])
    solved = Solved(case, x=x, w=w) if signs == "mixed" else Solved(case, x=abs(x), w=abs(w))
    products = np.moveaxis(solved.values("x") * solved.values("w"), 1, 0)

    def truncate(values):
        return (values.view(np.uint64) >> 29 << 29).view(np.float64)

    def wrong(terms, rounding):
        return solved.check(functools.reduce(lambda total, term: rounding(total + term), terms)).wrong

    assert wrong(products, np.float32) == wrong(products[::-1], truncate) == 0
    assert wrong(np.sort(products, axis=0), truncate) == 0
    assert wrong(products, np.float16) > solved.y.size / 2
    assert wrong(products[1:], np.float32) > solved.y.size / 2


def test_tf32_passes_only_where_it_is_permitted():
    case = Case("f32", c=16, filter=1)
    exact = Solved(case)

    def cut(bits):
        values = {name: np.float32(exact.values(name)).view(np.uint32) >> bits << bits for name in "xw"}
        return Solved(case, **{name: cells.view(np.float32) for name, cells in values.items()}).y

    assert exact.check(cut(13)).wrong > 0.9 * exact.y.size
    assert Solved(case.but(math="tf32")).check(cut(13)).wrong == 0
    assert Solved(case.but(math="tf32")).check(cut(16)).wrong > 0.3 * exact.y.size


def test_fp8_sums_may_lose_small_terms_for_128_terms_or_with_permission_for_all():
    """In 14 bits, 256 + 2^-6 is 256."""
    case = Case("f8e4m3", n=1, c=4096, k=1, image=(1,), filter=1, out="f32", alpha=1)
    values = {"x": np.array([256, *[2**-6] * 4095])[:, None], "w": 1}
    first_run_lost, all_lost = 256 + (4096 - 128) / 64, 256
    assert [Solved(case, **values).check(y).wrong for y in (first_run_lost, all_lost)] == [0, 1]
    assert Solved(case.but(math="fast_accumulate"), **values).check(all_lost).wrong == 0


@pytest.mark.parametrize(
    "case", [Case(c=512), Case("f32", c=512, math="tf32"), Case("f8e5m2", c=32)], ids=repr
)
def test_small_whole_numbers_get_no_tolerance(case):
    solved = Solved(case.but(out="f32", alpha=1), x=3, w=5)
    assert solved.check_with((0, 0, 0, 0), solved.y[0, 0, 0, 0] + 1).wrong == 1


def test_nan_and_infinity_must_agree():
    values = [np.nan, np.inf, -np.inf, 65504]
    solved = Solved(Case(n=1, c=1, k=1, image=(4,), filter=1, alpha=1), x=values, w=1)
    for i, j in itertools.product(range(4), repeat=2):
        assert solved.check_with((0, 0, i), values[j]).wrong == (i != j)


def test_a_spare_nibble_must_be_zero():
    solved = Solved(SMALL.but(dtype="s4"))
    solved.bytes[4] |= 0x10
    report = solved.check_bytes(solved.bytes)
    assert (report.wrong, report.index[:4]) == (1, [0, 9, 0, 0])


def test_saturated_outputs_are_counted():
    solved = Solved(SMALL.but(dtype="s4", alpha=1 / 8))
    rounded = np.rint(numpy_sums(solved) / 8)
    assert 0 < solved.check(solved.y).saturated == np.count_nonzero((rounded < -8) | (rounded > 7))


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.999])
def test_a_sample_keeps_to_its_budget_and_holds_the_corners_and_edges(share):
    solved = Solved(Case("s8", n=3, c=4, k=70, image=(21, 25), pad=1, out="s32"))
    elements = int(share * solved.y.size)
    budget = elements * solved.case.terms
    report = solved.check(solved.y + 1, budget=budget)
    assert report.wrong == report.checked
    assert 0.8 * elements <= report.checked <= max(elements, 2 * 9 * 16)
    for index in itertools.product([0, 2], [0, 69], [0, 10, 20], [0, 12, 24]):
        assert solved.check_with(index, solved.y[index] + 1, budget=budget).wrong == 1


def test_a_sample_finds_any_wrong_channel_or_row():
    solved = Solved(Case("s8", n=3, c=4, k=70, image=(21, 25), pad=1, out="s32"))
    budget = solved.y.size * solved.case.terms // 20
    for index in [*(np.s_[:, k] for k in range(70)), *(np.s_[1, :, row] for row in range(21))]:
        assert solved.check_with(index, solved.y[index] + 1, budget=budget).wrong
