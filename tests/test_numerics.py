"""The corners of the arithmetic. Expected values are written out here, so they also check the reference."""

import numpy as np
import pytest

from cases import Case
from numpy_conv import convolve, nearest
from tensors import FLOATS, FP8, fp8_values
from trials import epilogue_of, outputs

pytestmark = pytest.mark.conformance

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("out", ["s4", "s8", "s32"])
@pytest.mark.parametrize("dtype", ["f16", "s8", "s4"])
def test_ties_round_to_even(target, dtype, out):
    y = epilogue_of(target.device, [-7, -5, -3, -1, 1, 3, 5, 7], dtype=dtype, out=out, alpha=0.5)
    assert list(y) == [-4, -2, -2, 0, 0, 2, 2, 4]


@pytest.mark.parametrize(("out", "first"), [("f16", 2048), ("bf16", 256)])
def test_floating_point_ties_round_to_even(target, out, first):
    y = epilogue_of(target.device, [1, 2, 3, 5], dtype="s8", out=out, alpha=1, bias="s32", bias_values=first)
    assert list(y - first) == [0, 2, 4, 4]


@pytest.mark.parametrize(
    ("out", "alpha", "expected"),
    [
        ("s4", 4, [-8, -8, -4, 4, 7, 7]),
        ("s8", 64, [-128, -128, -64, 64, 127, 127]),
        ("s32", 2**30, [-(2**31), -(2**31), -(2**30), 2**30, 2**31 - 1, 2**31 - 1]),
        ("f8e4m3", 2**8, [-448, -448, -256, 256, 448, 448]),
        ("u8", 128, [0, 0, 0, 255, 255, 255]),
        ("f16", 2**15, [-INF, -INF, -(2**15), 2**15, INF, INF]),
    ],
)
@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_narrow_types_saturate_and_the_others_overflow(target, dtype, out, alpha, expected):
    assert (
        list(epilogue_of(target.device, [-8, -2, -1, 1, 2, 7], dtype=dtype, out=out, alpha=alpha)) == expected
    )


@pytest.mark.parametrize(
    ("out", "expected"),
    [
        ("f16", [NAN, INF, -INF]),
        ("bf16", [NAN, INF, -INF]),
        ("f32", [NAN, INF, -INF]),
        ("f8e4m3", [NAN, 448, -448]),
        ("f8e5m2", [NAN, 57344, -57344]),
        ("u8", [0, 255, 0]),
        ("s4", [0, 7, -8]),
        ("s8", [0, 127, -128]),
        ("s32", [0, 2**31 - 1, -(2**31)]),
    ],
)
def test_nan_and_infinity_in_each_output_type(target, out, expected):
    np.testing.assert_array_equal(epilogue_of(target.device, [NAN, INF, -INF], out=out, alpha=1), expected)


@pytest.mark.parametrize(
    "case",
    [
        Case(c=96),
        Case("bf16", c=21, k=9, stride=2, x_layout="first"),
        Case("f32", c=12, groups=4, dilation=2),
        Case("f8e4m3", c=40, filter=(2, 3)),
        Case(c=3, filter=5, stride=2),
        Case(c=1, k=1, filter=4),
        Case(c=64, groups=16),
        Case(c=32, groups=32, filter=(3, 5)),
    ],
    ids=repr,
)
def test_a_nan_reaches_just_the_outputs_that_depend_on_it(target, case):
    """Tiles read across the ends of rows, images and groups, and must not let what they find there in."""
    case = case.but(n=3, image=(8, 9), pad=1)
    x = np.ones((3, case.c, 8, 9))
    x[1, 0, 0, 0] = x[1, -1, 7, 8] = x[2, case.c // 2, 4, 5] = NAN
    geometry = {name: getattr(case, name) for name in ["stride", "dilation", "pad", "groups"]}
    expected = np.isnan(convolve(x, np.ones(case.tensors()["w"].shape), **geometry))
    assert np.array_equal(np.isnan(outputs(target.device, case, x=x)), expected)


def test_an_infinite_weight_stays_in_its_channel_and_meets_padding_as_a_zero(target):
    case = Case(c=96, pad=1)
    w = np.ones((64, 96, 3, 3))
    w[5, 0, 0, 1] = INF
    y = outputs(target.device, case, x=1, w=w)
    assert np.isnan(y[:, 5, 0]).all()
    assert (y[:, 5, 1:] == INF).all()
    assert np.isfinite(np.delete(y, 5, axis=1)).all()


@pytest.mark.parametrize("out", FLOATS)
def test_y_is_not_read_when_beta_is_zero(target, out):
    assert list(epilogue_of(target.device, [1, 2], out=out, alpha=1, y_values=NAN)) == [1, 2]


def test_subnormals_are_kept(target):
    assert list(epilogue_of(target.device, [2**-24, -(2**-15)], alpha=1)) == [2**-24, -(2**-15)]


def test_the_bias_is_added_with_one_rounding(target):
    """3 * (1 + 2^-23) is no f32, so a product that is rounded on its own leaves 4 * 2^-23."""
    y = epilogue_of(target.device, [3], out="f32", alpha=1 + 2**-23, bias="f32", bias_values=-3)
    assert list(y) == [3 * 2**-23]


def test_the_addend_is_added_with_one_rounding(target):
    y = epilogue_of(target.device, [-3], out="f32", alpha=1, beta=1 + 2**-23, y_values=3)
    assert list(y) == [3 * 2**-23]


@pytest.mark.parametrize("dtype", ["s8", "s4"])
@pytest.mark.parametrize(
    ("bias", "expected"),
    [(2**31 - 3, [2**31 - 10, 2**31 - 2, 2**31 - 1]), (3 - 2**31, [-(2**31), 4 - 2**31, 10 - 2**31])],
)
def test_an_integer_bias_is_added_exactly_and_saturates(target, dtype, bias, expected):
    y = epilogue_of(target.device, [-7, 1, 7], dtype=dtype, out="s32", alpha=1, bias="s32", bias_values=bias)
    assert list(y) == expected


@pytest.mark.parametrize(
    ("dtype", "c", "x", "w", "expected"),
    [
        ("s8", 131_040, -128, -128, 131_040 * 2**14),
        ("s8", 131_040, 127, 127, 131_040 * 127**2),
        ("s8", 140_000, -128, -128, 2**31 - 1),
        ("s8", 140_000, -128, 127, -(2**31)),
        ("s4", 140_000, -8, -8, 140_000 * 64),  # overflows if both sides are widened to 16 times their value
    ],
)
def test_long_integer_sums_are_exact_and_then_saturate(target, dtype, c, x, w, expected):
    case = Case(dtype, n=1, c=c, k=32, image=(1, 1), filter=1, out="s32", alpha=1)
    assert (outputs(target.device, case, x=x, w=w) == expected).all()


@pytest.mark.parametrize("dtype", FP8)
def test_every_fp8_value_is_read_and_every_tie_rounds_to_even(target, dtype):
    values = fp8_values(dtype)
    np.testing.assert_array_equal(epilogue_of(target.device, values, dtype=dtype, out="f32", alpha=1), values)
    finite = np.unique(values[np.isfinite(values)])
    ties = (finite[1:] + finite[:-1]) / 2
    sums = np.concatenate([ties, *(np.nextafter(np.float16(ties), np.float16(end)) for end in (-INF, INF))])
    np.testing.assert_array_equal(epilogue_of(target.device, sums, out=dtype, alpha=1), nearest(dtype, sums))


def test_long_fp8_sums_are_kept_in_f32(target):
    """Left in 14 bits, the sum would stop growing at 2^14."""
    case = Case("f8e4m3", n=1, c=2**15, k=32, image=(1, 1), filter=1, out="f32", alpha=1)
    assert (outputs(target.device, case, x=1, w=1) == 2**15).all()


def test_f16_is_summed_in_f32(target):
    case = Case(n=1, c=4096 + 32, k=32, image=(1, 1), filter=1, out="f32", alpha=1)
    assert (outputs(target.device, case, x=33, w=1) == 33 * 4128).all()


def test_f32_is_not_rounded_to_fewer_digits(target):
    assert list(epilogue_of(target.device, [1 + 2**-23, 2115], dtype="f32", alpha=1)) == [1 + 2**-23, 2115]
