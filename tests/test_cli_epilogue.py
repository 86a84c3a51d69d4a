"""warpknit conv with activations, scales, zero points and the 8-bit types, against NumPy."""

import math

import numpy as np
import pytest

from commands import conv, conv_files, correlate, integers, save, succeeded

X = integers(2, 5, 4, 6)
W = integers(3, 3, 2, 6)
V = correlate(X, W) / 8


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


ACTIVATIONS = {
    "none": V,
    "relu": np.maximum(V, 0),
    "clamp:-1,2.5": np.clip(V, -1, 2.5),
    "clamp:-inf,0": np.minimum(V, 0),
    "leaky-relu:0.25": np.where(V < 0, V / 4, V),
    "gelu": V / 2 * (1 + np.vectorize(math.erf)(V / math.sqrt(2))),
    "gelu-tanh": V / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (V + 0.044715 * V**3))),
    "gelu-sigmoid": V * sigmoid(1.702 * V),
    "silu": V * sigmoid(V),
    "sigmoid": sigmoid(V),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(tmp_path, activation):
    flags = [f"--activation={activation}", "--alpha=0.125", "--ref-check"]
    y, stderr = conv_files(tmp_path, *flags, input=X, filter=W)
    assert f" activation={activation}\n" in stderr
    np.testing.assert_allclose(y, ACTIVATIONS[activation], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("as_files", [False, True])
def test_one_value_is_a_number_or_a_file(tmp_path, as_files):
    values = {"input-zero-point": 3, "filter-zero-point": -1, "scale": 0.25, "output-scale": 2}
    values["output-zero-point"] = 100
    flags = [f"--{name}={value}" for name, value in values.items()]
    if as_files:
        flags = save(tmp_path, **{name: np.array(value) for name, value in values.items()})
    x, w = (X + 3).astype(np.uint8), (W - 1).astype(np.int8)
    y, stderr = conv_files(tmp_path, *flags, "--pad=1", "--ref-check", input=x, filter=w)
    assert "dtype=u8 out-dtype=u8" in stderr
    assert "filter-dtype=s8" in stderr
    assert y.dtype == np.uint8
    np.testing.assert_array_equal(y, np.clip(np.rint(correlate(X, W, pad=1) / 2 + 100), 0, 255))


def test_a_value_for_each_channel(target, tmp_path):
    zero, scale, bias = np.uint8([3, 100, 250]), np.float32([1, 0.5, -2]), np.int32([5, -7, 9])
    arrays = {
        "input": X.astype(np.int8),
        "filter": (W + zero[:, None, None, None]).astype(np.uint8),
        "bias": bias,
    }
    arrays |= {"filter-zero-point": zero, "scale": scale, "output-scale": scale[::-1]}
    flags = [f"--device={target.device_name}", "--activation=relu", "--out-dtype=f32", "--ref-check"]
    y, _ = conv_files(tmp_path, *flags, settings=target.settings, **arrays)
    np.testing.assert_array_equal(y, np.maximum((8 * V + bias) * scale, 0) * scale[::-1])


@pytest.mark.parametrize(
    ("dtype", "expected"), [("f8e4m3", [1, 1.25, 20, 448]), ("f8e5m2", [1, 1.25, 20, 896])]
)
def test_fp8_travels_as_float32(tmp_path, dtype, expected):
    x, w = np.float32([0.51, 0.625, 10, 448]).reshape(1, -1, 1), np.float32([[[2]]])
    y, stderr = conv_files(tmp_path, f"--dtype={dtype}", "--fast-accumulate", input=x, filter=w)
    assert (y.dtype, list(y.flat)) == (np.float32, expected)
    assert f"to {dtype}, which rounded 1 of" in stderr


@pytest.mark.parametrize(
    ("arguments", "understood"),
    [
        ("--dtype=tf32", "dtype=tf32 out-dtype=f32"),
        ("--dtype=f8e4m3 --filter-dtype=f8e5m2 --out-dtype=f16", "filter-dtype=f8e5m2"),
        ("--dtype=f16 --layout=nchw --activation=silu --beta=1", "layout=nchw activation=silu"),
        ("--dtype=s8 --out-dtype=s4 --layout=nchw", "layout=nchw"),
    ],
)
def test_random_data(target, arguments, understood):
    sizes = ["--h=6", "--w=5", "--c=8", "--k=6", f"--device={target.device_name}"]
    outcome = succeeded(conv(*sizes, "--ref-check", *arguments.split(), settings=target.settings))
    assert understood in outcome.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "--dtype=u8",
        "--dtype=u8 --c=512",
        "--dtype=u8 --input-zero-point=90 --filter-zero-point=140 --output-zero-point=128",
        "--dtype=u8 --filter-dtype=s8 --scale=0.5 --output-scale=4 --output-zero-point=128",
    ],
)
def test_random_u8_results_neither_saturate_nor_vanish(tmp_path, arguments):
    succeeded(conv("--h=12", "--w=12", "--output=y.npy", *arguments.split(), cwd=tmp_path))
    y = np.load(tmp_path / "y.npy")
    assert np.mean((y == 0) | (y == 255)) < 0.1
    assert len(np.unique(y)) > 20


@pytest.mark.parametrize(
    ("arrays", "flags", "words"),
    [
        ({"scale": np.ones(4)}, [], "has shape (4); it must have (3), a value for each output channel"),
        ({"output-scale": np.ones((3, 1))}, [], "has shape (3, 1)"),
        ({"scale": np.ones(0)}, [], "has shape (0)"),
        ({"input-zero-point": np.ones(6)}, ["--dtype=s8"], "holds 6 values; it must hold one"),
        (
            {"filter-zero-point": np.array([0, 1.5, 0])},
            ["--dtype=s8"],
            "gives 1.5; it must give a whole number",
        ),
        ({}, ["--dtype=u8"], "u8 holds 0 to 255"),
        ({"input": X * 200}, ["--dtype=f8e4m3"], "f8e4m3 holds -448 to 448"),
    ],
)
def test_values_that_do_not_fit_are_refused(tmp_path, arrays, flags, words):
    conv(*save(tmp_path, **{"input": X, "filter": W, **arrays}), *flags).assert_refused(words)
