"""The operations on NumPy's arrays, and what the extension does for any array."""

import importlib
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import warpknit as wk
from numpy_conv import convolve, correlate_batches, spread


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact."""
    return np.random.default_rng(shape).integers(-7, 8, shape).astype(dtype)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def close(got, expected):
    assert_allclose(got, expected.detach() if torch.is_tensor(expected) else expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("layout", [np.copy, channels_last])
def test_a_convolution_and_its_gradients_keep_the_layout(layout):
    x, w = layout(whole(2, 4, 9, 8)), whole(6, 2, 3, 2)
    geometry = wk.Geometry(stride=(2, 1), padding=[(1, 2), 0], dilation=(1, 2), groups=2, mirrored=True)
    same = {
        "stride": (2, 1),
        "pad": (1, 0),
        "pad_after": (2, 0),
        "dilation": (1, 2),
        "groups": 2,
        "mirrored": True,
    }
    y = wk.conv(x, w, geometry)
    dx, dw = wk.conv_data_gradient(y, w, x.shape, geometry), wk.conv_weight_gradient(y, x, w.shape, geometry)
    assert_array_equal(y, convolve(x, w, **same))
    assert_array_equal(dx, spread(y, w, x.shape, **same))
    assert_array_equal(dw, correlate_batches(x, y, w.shape[2:], **same))
    assert (y.strides, dx.strides) == (layout(y).strides, x.strides)
    assert_array_equal(wk.conv_bias_gradient(y, out=np.ones(6, "f"), accumulate=True), y.sum((0, 2, 3)) + 1)


def test_a_transposed_convolution():
    x, w = whole(1, 2, 5), whole(2, 3, 3)
    expected = functional.conv_transpose1d(torch.tensor(x), torch.tensor(w), None, 2, 1, 1)
    assert_array_equal(
        wk.conv(x, w, wk.Geometry(stride=2, padding=1, output_padding=1, transposed=True)), expected
    )


def test_the_epilogue_writes_into_a_view():
    x, w, bias, scale = whole(1, 3, 5), whole(2, 3, 2), whole(2), np.float32([2, 0.5])
    larger = np.ones((1, 5, 4), np.float32)
    ending = wk.Epilogue(bias=bias, scale=scale, alpha=2, beta=3, activation="clamp:-9,50", out_zero_point=1)
    view = larger[:, 1::2]
    assert wk.conv(x, w, epilogue=ending, out=view) is view
    assert_array_equal(view, (2 * scale[:, None] * convolve(x, w) + bias[:, None] + 3).clip(-9, 50) + 1)
    assert (larger[:, ::2] == 1).all()


def test_integers_zero_points_and_packed_filters():
    x, w = whole(2, 5, 6, 6), whole(3, 5, 3, 3)
    nibbles = wk.convert(x, "s4")
    assert (nibbles.shape, nibbles.data.shape) == (x.shape, (2, 3, 6, 6))
    assert_array_equal(wk.convert(nibbles, np.float32), x)
    assert_array_equal(wk.conv(nibbles, wk.pack_filter(wk.convert(w, "s4")), dtype="s32"), convolve(x, w))
    narrow = wk.conv(nibbles, wk.convert(w, "s4"), dtype="s4")
    assert_array_equal(wk.convert(narrow, "f32"), convolve(x, w).clip(-8, 7))
    shifted = wk.convert(x, np.uint8, zero_point=9), wk.convert(w, "u8", zero_point=7)
    got = wk.conv(*shifted, x_zero_point=9, w_zero_point=np.uint8([7]), dtype=np.int32)
    assert_array_equal(got, convolve(x, w))


def test_gemm_broadcasts_and_takes_transposed_views():
    a, b, addend = whole(2, 1, 5, 7), whole(3, 4, 7).transpose(0, 2, 1), whole(5, 1)
    assert_array_equal(wk.gemm(a, b, wk.Epilogue(addend=addend, activation="relu")), (a @ b + addend).clip(0))


def test_maps():
    a, b = channels_last(whole(2, 3, 4)), whole(3, 1)
    total = wk.map(b, a, op="add", alpha=2, activation="leaky-relu:0.5")
    assert_array_equal(total, np.maximum(2 * (a + b), a + b))
    assert total.strides == a.strides
    assert_array_equal(wk.convert(a, "s8", scale=b * 9), (a * b * 9).clip(-128, 127))
    turned = wk.permute(a, (-1, 0, 1))
    assert_array_equal(turned, a.transpose(2, 0, 1))
    assert turned.flags.c_contiguous
    assert_array_equal(wk.convert(wk.permute(wk.convert(a, "s4"), (1, 2, 0)), "f32"), a.transpose(1, 2, 0))


def test_reductions():
    x = normal(3, 4, 6, 5)
    close(wk.reduce(x), x.sum(dtype=float))
    assert_array_equal(wk.reduce(x, "argmax", -2, keepdims=True), x.argmax(-2, keepdims=True), strict=True)
    close(wk.mean_and_variance(x, (0, 2), correction=1), (x.mean((0, 2)), x.var((0, 2), ddof=1)))
    assert_array_equal(wk.histogram(x, 8, -2, 2), np.histogram(x, 8, (-2, 2))[0])
    close(wk.pool(x, "average"), x.mean((2, 3), keepdims=True))
    expected = functional.max_pool2d(torch.tensor(x), 3, 2, 1, ceil_mode=True, return_indices=True)
    assert_array_equal(
        wk.pool(x, "max", 3, stride=2, padding=1, ceil_mode=True, return_indices=True), expected
    )


def with_gradients(function, *arrays):
    tensors = [torch.tensor(one, dtype=torch.float64, requires_grad=True) for one in arrays]
    y = function(*tensors)
    dy = normal(1, *y.shape)[0]
    return y, dy, torch.autograd.grad(y, tensors, torch.tensor(dy).double())


def test_softmax_and_norms_with_their_gradients():
    x, scale, bias = normal(3, 4, 5), normal(4, 5), whole(4, 5)
    expected, dy, (dx,) = with_gradients(lambda x: x.log_softmax(1), x)
    close(y := wk.softmax(x, 1, log=True), expected)
    close(wk.softmax_gradient(y, dy, 1, log=True), dx)

    expected, dy, gradients = with_gradients(
        lambda x, *rest: functional.layer_norm(x, (4, 5), *rest), x, scale, bias
    )
    y, statistics = wk.norm(x, scale, bias, axis=1, return_statistics=True)
    for got, each in zip(
        [y, *wk.norm_gradient(x, dy, statistics, scale, axis=1)], [expected, *gradients], strict=True
    ):
        close(got, each)
    close(wk.norm(x, kind="rms", epsilon=0.5), functional.rms_norm(torch.tensor(x), (5,), eps=0.5))


def test_attention_with_its_gradients():
    given = normal(2, 5, 4, 8).transpose(0, 2, 1, 3), normal(2, 2, 7, 8), normal(2, 2, 7, 3)
    expected, dy, gradients = with_gradients(
        lambda *all_three: functional.scaled_dot_product_attention(
            *all_three, is_causal=True, enable_gqa=True
        ),
        *given,
    )
    y, statistic = wk.attention(*given, causal=True, return_log_sum_exp=True)
    assert y.transpose(0, 2, 1, 3).flags.c_contiguous
    found = wk.attention_gradient(*given, y, statistic, dy, causal=True)
    for got, each in zip([y, *found], [expected, *gradients], strict=True):
        close(got, each)


def test_pytorchs_tensors_give_tensors(device):
    x, w = (torch.tensor(one, device=device).bfloat16() for one in (whole(2, 8, 5, 5), whole(4, 8, 1, 1)))
    y = wk.conv(x.to(torch.float8_e4m3fn), w.to(torch.float8_e5m2), dtype=torch.float32)
    assert torch.equal(y, functional.conv2d(x.float(), w.float()))
    eights = x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn)
    ending = wk.Epilogue(activation="none")
    assert torch.equal(wk.conv(*eights, epilogue=ending, math="fast-accumulate", dtype="f32"), y)
    assert torch.equal(wk.map(x._neg_view(), x > 0, op="multiply"), -x.relu())


X, W = whole(1, 2, 4, 4), whole(3, 2, 1, 1)


def test_settings_may_be_none_and_their_numbers_arrays():
    np.testing.assert_array_equal(wk.conv(X, W, None, None, options=wk.Options(pin=None)), wk.conv(X, W))
    in_arrays = wk.Geometry(stride=np.array([2, 1]), padding=np.array([[0, 1], [2, 0]]), dilation=np.int64(1))
    in_tuples = wk.Geometry(stride=(2, 1), padding=((0, 1), (2, 0)))
    np.testing.assert_array_equal(wk.conv(X, W, in_arrays), wk.conv(X, W, in_tuples))


READ_ONLY = np.broadcast_to(X, X.shape)


@pytest.mark.parametrize(
    ("call", "kind", "pattern"),
    [
        (lambda: wk.conv(X, whole(3, 5, 1, 1)), ValueError, r"x has 2.* 5|5.* x has 2"),
        (lambda: wk.conv(X, W.astype(float)), NotImplementedError, "w has the type float64"),
        (lambda: wk.softmax(X.astype(complex)), wk.UnsupportedError, "lacks the type complex128"),
        (lambda: wk.softmax(X, dtype="bf16"), wk.UnsupportedError, "numpy has no type bfloat16"),
        (lambda: wk.softmax(X[:, ::-1]), wk.InvalidError, "must not be negative"),
        (lambda: wk.softmax(X, 4), wk.InvalidError, "axis is 4"),
        (lambda: wk.softmax(X, out=READ_ONLY), wk.InvalidError, "out is read-only"),
        (lambda: wk.softmax(X.tolist()), TypeError, "not a list"),
        (lambda: wk.softmax(np.zeros([1] * 9, "f")), wk.UnsupportedError, "9 axes"),
        (lambda: wk.conv(torch.tensor(X), W), wk.InvalidError, "ndarray cannot stand beside"),
        (lambda: wk.conv(X, W, wk.Geometry(stride=(1, 2, 3))), wk.InvalidError, "stride has 3 values"),
        (lambda: wk.conv(X, W, wk.Geometry(padding="same")), wk.InvalidError, "'same'.*whole numbers"),
        (lambda: wk.conv(X, W, wk.Geometry(dilation=1.5)), wk.InvalidError, "1.5.*whole numbers"),
        (lambda: wk.conv(X, W, wk.Epilogue()), wk.InvalidError, "must be None or a warpknit.Geometry"),
        (lambda: wk.softmax(X, options="tune"), wk.InvalidError, "must be None or a warpknit.Options"),
        (
            lambda: wk.conv(X, W, epilogue=wk.Epilogue(beta=1)),
            wk.InvalidError,
            "neither an addend nor an out",
        ),
        (
            lambda: wk.conv(X, W, epilogue=wk.Epilogue(activation="clamp:1")),
            wk.InvalidError,
            "takes 2 number",
        ),
        (lambda: wk.conv(X.astype("i1"), W.astype("i1")), wk.InvalidError, "s8.*give dtype or out"),
        (lambda: wk.gemm(*[wk.convert(X, "s4", s4_axis=3)] * 2), wk.InvalidError, "s4.*give dtype or out"),
        (lambda: wk.load_bundle(b"", 0), wk.InvalidError, "device is 0"),
        (lambda: wk.Epilogue(X), TypeError, "positional"),
        (lambda: wk.conv(X, wk.pack_filter(W, 3)), wk.InvalidError, "packed for 3 groups"),
        (lambda: wk.conv(X, W, options=wk.Options(pin="family=x")), wk.UnsupportedError, "family"),
        (lambda: wk.conv(X, W, options=wk.Options(tensor_cores="require")), wk.UnsupportedError, "required"),
        (lambda: wk.map(X, expression="a + 1"), wk.UnsupportedError, "expression"),
        (lambda: wk.map(*[X] * 7), wk.InvalidError, "7 inputs"),
        (lambda: wk.convert(wk.Int4(X.astype("u1"), 4), "f32"), wk.InvalidError, "adjacent along its axis"),
        (lambda: wk.permute(X, (0, 1, 1, 2)), wk.InvalidError, "each of 4 axes once"),
        (lambda: wk.Kernel("")(1, 1, X), wk.InvalidError, "on a GPU"),
    ],
)
def test_refusals(call, kind, pattern):
    with pytest.raises(kind, match=pattern):
        call()


def test_a_bundle_of_the_cpu(tmp_path):
    wk.export_bundle(tmp_path / "bundle", "cpu")
    wk.load_bundle(tmp_path / "bundle", device="cpu")
    with pytest.raises(wk.InvalidError, match="bundle"):
        wk.load_bundle((tmp_path / "bundle").read_bytes()[:-1], "cpu")


@pytest.mark.parametrize("name", ["warpknit", "warpknit.torch", "warpknit.torch.functional"])
def test_a_public_module_shows_only_what_it_lists(name):
    module = importlib.import_module(name)
    shown = {one for one in vars(module) if not one.startswith("_")}
    assert shown - ({"torch"} if module is wk else set()) == set(module.__all__)


def test_a_read_only_input_is_taken():
    assert_array_equal(wk.map(READ_ONLY, op="square"), X * X)


def test_other_threads_run_during_a_call():
    """A thread that held the GIL throughout could not be seen with only a part of its result."""
    x, w, seen = np.ones((64, 32, 32, 32), "f"), np.ones((32, 32, 3, 3), "f"), set()
    for _ in range(20):
        y = np.zeros((64, 32, 30, 30), "f")
        worker = threading.Thread(target=wk.conv, args=(x, w), kwargs={"out": y})
        worker.start()
        while worker.is_alive():
            seen.add(int(np.count_nonzero(y[:, 0, 0, 0])))
        if seen - {0, 64}:
            break
    assert seen - {0, 64}


def test_the_environment_asks_for_tuning_once(tmp_path, monkeypatch):
    records = tmp_path / "tuning.txt"
    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(records))
    x = whole(1, 2, 11, 3)
    wk.conv(x, W)
    assert not records.exists()
    monkeypatch.setenv("WARPKNIT_TUNE", "1")
    assert_array_equal(wk.conv(x, W), convolve(x, W))
    assert "x=f32:1x2x1x11x3" in records.read_text()
    first = records.stat().st_mtime_ns
    wk.conv(x, W)
    assert records.stat().st_mtime_ns == first
    monkeypatch.setenv("WARPKNIT_TUNE", "yes")
    with pytest.raises(wk.InvalidError, match="WARPKNIT_TUNE"):
        wk.conv(x, W)
