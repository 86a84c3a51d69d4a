"""warpknit conv on files: layouts, types and the epilogue, against NumPy."""

import numpy as np
import pytest

from commands import conv, conv_files, correlate, integers, save

X = integers(2, 7, 6, 5)
W = integers(3, 3, 2, 5)
Y = correlate(X, W)


def channels_first(array):
    return np.ascontiguousarray(np.moveaxis(array, -1, 1))


def test_geometry_and_epilogue_in_both_layouts(tmp_path):
    sums = correlate(X, W, mirrored=True, pad=(2, 1), pad_after=(0, 3), stride=(2, 1), dilation=(1, 2))
    bias, addend = integers(3), integers(*sums.shape)
    expected = 0.5 * sums + bias + addend
    flags = [
        "--pad=2,1,0,3",
        "--stride=2,1",
        "--dilation=1,2",
        "--mode=convolution",
        "--alpha=0.5",
        "--ref-check",
    ]
    y, _ = conv_files(tmp_path, *flags, input=X, filter=W, bias=bias, addend=addend)
    np.testing.assert_array_equal(y, expected)
    first = {"input": channels_first(X), "filter": channels_first(W), "addend": channels_first(addend)}
    y, _ = conv_files(tmp_path, *flags, "--layout=nchw", bias=bias, **first)
    np.testing.assert_array_equal(y, channels_first(expected))


def test_channels_first_files_run_on_the_gpu(cuda, tmp_path):
    x, w = integers(2, 5, 4, 32, dtype=np.float16), integers(32, 3, 3, 32, dtype=np.float16)
    arrays = {"input": channels_first(x), "filter": channels_first(w), "bias": integers(32)}
    y, stderr = conv_files(tmp_path, "--device=cuda:0", "--layout=nchw", settings=cuda.settings, **arrays)
    assert "device: cuda:0" in stderr
    np.testing.assert_array_equal(y, channels_first(correlate(x, w) + arrays["bias"]))


def test_a_sample_has_the_same_bits_in_any_batch(target, tmp_path):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((8, 512, 4, 4), (8, 512, 1, 1)))
    flags = [f"--device={target.device_name}", "--layout=nchw", "--batch-invariant"]
    many, one = (
        conv_files(tmp_path, *flags, settings=target.settings, input=x[:n], filter=w)[0] for n in (8, 1)
    )
    assert many[:1].tobytes() == one.tobytes()


def test_one_spatial_axis(tmp_path):
    y, _ = conv_files(tmp_path, "--pad=0,2", "--w=6", input=X[:, 0], filter=W[:, 0])
    np.testing.assert_array_equal(y, correlate(X[:, 0], W[:, 0], pad_after=2))


def test_an_empty_batch(tmp_path):
    y, _ = conv_files(tmp_path, "--ref-check", input=X[:0], filter=W)
    assert y.shape == (0, *Y.shape[1:])


@pytest.mark.parametrize(
    ("stored", "flags", "dtype", "written", "expected"),
    [
        ("float32", [], "f32", "float32", Y),
        ("float16", [], "f16", "float16", Y),
        ("int8", [], "s8", "int8", Y),
        ("float32", ["--dtype=tf32"], "tf32", "float32", Y),
        ("int8", ["--out-dtype=u8"], "s8", "uint8", np.maximum(Y, 0)),
        ("float32", ["--dtype=bf16"], "bf16", "float32", Y),
        ("float32", ["--dtype=s8", "--out-dtype=f16"], "s8", "float16", Y),
        ("int8", ["--dtype=s4"], "s4", "int8", np.clip(Y, -8, 7)),
        ("int8", ["--dtype=s4", "--out-dtype=s32"], "s4", "int32", Y),
    ],
)
def test_types(tmp_path, stored, flags, dtype, written, expected):
    y, stderr = conv_files(tmp_path, *flags, input=X.astype(stored), filter=W.astype(stored))
    assert f"conv dtype={dtype} " in stderr
    assert y.dtype == written
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [("f8", "f8", "f32"), ("i8", "i8", "s8"), ("f2", "f8", "f16"), ("i8", "f4", "f32"), ("f8", "i8", "f32")],
)
def test_numpys_default_types_give_way_with_a_note(tmp_path, first, second, dtype):
    y, stderr = conv_files(tmp_path, input=X.astype(first), filter=W.astype(second))
    assert f"conv dtype={dtype} " in stderr
    assert stderr.count(f"64 to {dtype}, which rounded 0 of") == (first + second).count("8")
    np.testing.assert_array_equal(y, Y)


def test_conversion_rounds_to_nearest_even_and_says_so(tmp_path):
    x = np.float32([0.5, 1.5, -2.5, 3, 127.4]).reshape(1, -1, 1)
    y, stderr = conv_files(tmp_path, "--dtype=s8", input=x, filter=np.ones((1, 1, 1), np.int8))
    assert list(y.flat) == [0, 2, -2, 3, 127]
    assert "from float32 to s8, which rounded 4 of its values" in stderr


def test_an_integer_bias_is_added_exactly(tmp_path):
    bias = np.array([2**30 + 1, -(2**30) - 1, 0])
    y, _ = conv_files(tmp_path, "--out-dtype=s32", input=X.astype("i1"), filter=W.astype("i1"), bias=bias)
    np.testing.assert_array_equal(y, Y + bias)


def changed(array, value, dtype):
    array = array.astype(dtype)
    array[1, 2, 0, 4] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "flags", "words"),
    [
        ({"filter": W[..., :4]}, [], "has 5 channels, but --filter="),
        ({}, ["--layout=nchw"], "--layout, which is nchw"),
        ({"filter": W[0]}, [], "has 3 axes; it must have 4"),
        ({"input": X[0, 0]}, [], "has 2 axes"),
        ({"filter": integers(3, 8, 2, 5)}, [], "larger than the padded input"),
        ({}, ["--h=8"], "has h=7 with --layout=nhwc, but --h is 8"),
        ({}, ["--k=2"], "has k=3"),
        ({"bias": integers(4)}, [], "has shape (4); it must have (3)"),
        ({"addend": X}, [], "has shape (2, 7, 6, 5); it must have (2, 5, 5, 3)"),
        ({"filter": W.astype("f2")}, [], "holds float16; choose a type for both with --dtype"),
        ({"input": X.astype("i1"), "filter": W.astype("f8")}, [], "--dtype"),
        ({"input": changed(X, 8, "i1")}, ["--dtype=s4"], "holds 8 at [1, 2, 0, 4]; s4 holds -8 to 7"),
        ({"input": changed(X, -129, "i8"), "filter": W.astype("i8")}, [], "holds -129 at [1, 2, 0, 4]"),
        ({"input": changed(X, 1e39, "f8")}, [], "holds 1e+39 at"),
        ({"input": changed(X, 65520, "f4")}, ["--dtype=f16"], "holds 65520 at"),
        ({"input": changed(X, np.nan, "f4")}, ["--dtype=s8"], "holds nan at"),
        ({"input": X.astype("i8"), "filter": changed(W, 200, "i8")}, [], "holds 200 at"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, arrays, flags, words):
    files = save(tmp_path, **{"input": X, "filter": W, **arrays})
    conv(*files, *flags, f"--output={tmp_path}/y.npy").assert_refused(words)
    assert not (tmp_path / "y.npy").exists()
