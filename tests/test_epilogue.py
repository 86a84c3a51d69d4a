"""Zero points, scales, activations and expressions. Written-out values also check the reference."""

import numpy as np
import pytest

from cases import ACTIVATIONS, Case
from support.python.binding import Effort, Status
from trials import Trial, check, conform, epilogue_of, outputs, refused

pytestmark = pytest.mark.conformance

INF, NAN = np.inf, np.nan
QUANTISED = Case(
    "u8",
    c=32,
    k=32,
    pad=1,
    x_zero_point=131,
    w_zero_points="each",
    bias="s32",
    scales="each",
    out_scales="each",
)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_from_tiny_to_huge_arguments(target, activation):
    """The sums are whole, so the reference allows only the activation's own error."""
    sums = [
        *range(-300, 300),
        *(sign * 2**power for sign in (-1, 1) for power in range(9, 16)),
        NAN,
        INF,
        -INF,
    ]
    for alpha in [2**-100, 0.037, 1, 2**100]:
        y = epilogue_of(target.device, sums, out="f32", alpha=alpha, activation=activation)
        assert np.isnan(y[-3])


@pytest.mark.parametrize(
    ("activation", "parameter", "expected"),
    [
        ("relu", None, [0, 0, 1, 7]),
        ("clamp", (-2, 6), [-2, -1, 1, 6]),
        ("clamp", (-INF, 0.5), [-3, -1, 0.5, 0.5]),
        ("leaky_relu", (-2,), [6, 2, 1, 7]),
        ("gelu", None, [-0.0040497, -0.1586553, 0.8413447, 7]),
        ("gelu_tanh", None, [-0.0036374, -0.1588080, 0.8411920, 7]),
        ("gelu_sigmoid", None, [-0.0180713, -0.1542042, 0.8457958, 6.9999531]),
        ("silu", None, [-0.1422776, -0.2689414, 0.7310586, 6.9936226]),
        ("sigmoid", None, [0.0474259, 0.2689414, 0.7310586, 0.9990889]),
    ],
)
def test_known_values_of_the_activations(target, activation, parameter, expected):
    y = epilogue_of(
        target.device, [-3, -1, 1, 7], out="f32", alpha=1, activation=activation, parameter=parameter
    )
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=1e-6)


def test_the_steps_come_in_the_documented_order(target):
    """relu(0.5 * 3 * (sum + 1) + 2 * -4) * -2 + 5"""
    case = {"dtype": "s8", "out": "s32", "alpha": 0.5, "bias": "s32", "beta": 2, "activation": "relu"}
    case |= {"scales": "each", "out_scales": "one", "out_zero_point": 5}
    values = {"bias_values": 1, "scale_values": 3, "y_values": -4, "out_scale_values": -2}
    assert list(epilogue_of(target.device, [1, 5, 7], **case, **values)) == [5, 3, -3]


def test_the_output_scale_and_zero_point_take_one_rounding(target):
    case = {"out": "f32", "alpha": 1, "out_scales": "each", "out_zero_point": -3}
    assert list(epilogue_of(target.device, [3], **case, out_scale_values=1 + 2**-23)) == [3 * 2**-23]


@pytest.mark.parametrize(
    "changes",
    [{"activation": "relu"}, {"scales": "one"}, {"out_scales": "one"}, {"out_zero_point": 2}],
    ids=str,
)
def test_an_s32_output_with_more_than_a_bias_passes_through_f32(cpu, changes):
    case = {"dtype": "s8", "out": "s32", "alpha": 1, "bias": "s32", "bias_values": 2**24, **changes}
    y = epilogue_of(cpu.device, [1], **case, scale_values=1, out_scale_values=1)
    assert list(y) == [2**24 + changes.get("out_zero_point", 0)]


@pytest.mark.parametrize(
    "case",
    [
        QUANTISED,
        QUANTISED.but(w_dtype="s8", w_zero_points=None, scales="one", out_scales=None, packed=True),
        QUANTISED.but(dtype="s8", w_dtype="u8", x_zero_point=0, w_zero_points="one", out="s32", stride=2),
        QUANTISED.but(dtype="s8", x_zero_point=-9, c=5, k=7, bias_layout="broadcast", x_layout="first"),
        QUANTISED.but(groups=32, k=64, packed=True, activation="relu", out_scales="one"),
    ],
    ids=["QLinearConv", "no w zero point", "no x zero point", "odd", "depthwise"],
)
def test_quantised_layers(target, case):
    conform(target.device, case)


def test_padding_adds_nothing_whatever_the_zero_points(target):
    case = QUANTISED.but(image=(3, 3), bias=None, scales=None, out_scales=None, out="s32", x_zero_point=255)
    y = outputs(target.device, case, x=0, w=0, w_zero_point=255)
    assert (y == 32 * 255**2 * np.outer([2, 3, 2], [2, 3, 2])).all()


def test_the_longest_exact_sum_with_zero_points(target):
    """The sum fits s32, although the plain products and the corrections that it can be split into do not."""
    case = Case("u8", n=1, c=33_024, k=32, image=(1, 1), filter=1, out="s32", w_zero_points="one")
    assert (
        outputs(target.device, case.but(x_zero_point=255), x=0, w=255, w_zero_point=0) == -33_024 * 255**2
    ).all()
    assert (
        outputs(target.device, case.but(x_zero_point=254), x=255, w=255, w_zero_point=254) == 33_024
    ).all()


@pytest.mark.parametrize(
    "case",
    [
        Case(bias="f32", beta=0.5, activation="leaky_relu", expression="v > 0 ? v : 0.125f * v"),
        QUANTISED.but(groups=32, activation="clamp", expression="fminf(fmaxf(v, -0.75f), 2.5f)"),
        Case("s8", out="s32", activation="relu", expression="(v + fabsf(v)) / 2"),
    ],
    ids=lambda case: case.activation,
)
def test_an_expression_that_equals_an_activation(cuda, case):
    conform(cuda.device, case)


def test_the_one_call_form_tells_expressions_apart(cuda):
    case = Case("s8", out="f32")
    v = outputs(cuda.device, case)
    for expression, expected in [("tanhf(v) * v", np.tanh(v) * v), ("expf(-v * v)", np.exp(-v * v))]:
        with Trial(cuda.device, case) as trial:
            cuda.device.conv(case.but(expression=expression).descriptor(), trial.args)
            np.testing.assert_allclose(trial.operands["y"].values(trial.result()), expected, 1e-5, 1e-7)


@pytest.mark.parametrize("effort", Effort, ids=lambda effort: effort.name)
def test_a_bad_expression_gives_the_compilers_message(cuda, effort):
    with refused(Status.ERR_COMPILE, "nonesuch"):
        cuda.device.plan_conv(Case(expression="v + nonesuch").descriptor(), effort=effort)


def test_the_cpu_refuses_an_expression(cpu):
    with refused(Status.ERR_UNSUPPORTED, "no compiler for an expression; use a built-in activation"):
        cpu.device.plan_conv(Case(expression="v").descriptor())


def check_tuning(device, case, candidates=1):
    small = case.but(n=1, c=32, k=32, image=(4, 5), filter=(1, 2))
    with device.plan_conv(small.descriptor(), effort=Effort.TUNE, tune_candidates=candidates) as plan:
        assert plan.origin == "tuner"
        assert "wrong result" not in plan.explanation
        check(device, small, plan)


@pytest.mark.parametrize(
    "case",
    [
        QUANTISED.but(activation="clamp", beta=0.5, packed=True),
        Case("f8e4m3", w_dtype="f8e5m2", math="fast_accumulate", scales="one", activation="gelu"),
        Case("f32", math="tf32", bias="bf16", out_scales="each", activation="silu"),
    ],
    ids=lambda case: case.dtype,
)
def test_the_tuner_accepts_right_results(target, afresh, case):
    check_tuning(afresh(target).device, case)


def test_the_tuner_accepts_right_results_of_an_expression(cuda, afresh):
    check_tuning(
        afresh(cuda).device, Case(activation="relu", expression="isnan(sqrtf(v)) ? 0 : v"), candidates=2
    )
