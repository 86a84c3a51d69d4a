"""warpknit gemm, and conv's other passes."""

import numpy as np
import pytest

from commands import conv, conv_files, integers, save, succeeded, warpknit
from numpy_conv import correlate_batches, spread


def gemm(*arguments):
    return warpknit("gemm", "--device=cpu", "--iterations=1", *arguments)


def gemm_files(folder, *arguments, **arrays):
    succeeded(gemm(*save(folder, **arrays), f"--output={folder}/y.npy", "--ref-check", *arguments))
    return np.load(folder / "y.npy")


def test_gemm_prints_its_own_columns():
    lines = succeeded(gemm("--m=5", "--n=6", "--k=7", "--batch=2", "--ref-check")).stdout.splitlines()
    assert lines[:2] == ["Passed.", "Layer,M,N,K,Runtime,GFLOPs"]
    *sizes, milliseconds, gflops = lines[2].split(",")
    assert sizes == ["gemm_1", "5", "6", "7"]
    assert float(milliseconds) * float(gflops) * 1e6 == pytest.approx(2 * 2 * 5 * 6 * 7, rel=1e-3)


@pytest.mark.parametrize("dtype", ["f32", "s4"])
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_gemm_of_files(tmp_path, transposed, dtype):
    arrays = {"a": integers(2, 1, 3, 5), "b": integers(4, 5, 7)}
    stored = {name: array.swapaxes(-1, -2) if name in transposed else array for name, array in arrays.items()}
    flags = [
        f"--dtype={dtype}",
        "--out-dtype=f32",
        "--activation=relu",
        *(f"--trans-{name}" for name in transposed),
    ]
    y = gemm_files(tmp_path, *flags, **stored, bias=integers(7), addend=integers(3, 1))
    np.testing.assert_array_equal(y, np.maximum(arrays["a"] @ arrays["b"] + integers(7) + integers(3, 1), 0))


@pytest.mark.parametrize(("a", "b"), [((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,))])
def test_vectors_are_taken_as_numpy_takes_them(tmp_path, a, b):
    product = np.asarray(integers(*a) @ integers(*b))
    y = gemm_files(tmp_path, a=integers(*a), b=integers(*b), addend=product)
    np.testing.assert_array_equal(y, 2 * product, strict=True)


def test_a_table_of_products(tmp_path):
    (tmp_path / "t.csv").write_text(
        "name,m,n,k,trans_a,trans_b\none,3,4,5,1,0\nbad,4000000000,4000000000,5,1,0\ntwo,6,7,8,0,1\n"
    )
    outcome = gemm(f"--shapes={tmp_path}/t.csv", "--k=9", "--column-major", "--ref-check", "--json")
    assert outcome.status == 2
    assert "bad (line 3): the output would be" in outcome.stderr
    assert [(one["name"], one["check"]) for one in outcome.results] == [("one", "passed"), ("two", "passed")]
    assert "m=6 n=7 k=9 batch=1 trans-b column-major" in outcome.results[1]["problem"]


def test_gemm_refusals(tmp_path):
    a, b, addend, scalar = save(
        tmp_path, a=integers(3, 4), b=integers(5, 4), addend=integers(2), bias=np.float32(1)
    )
    gemm(a, b).assert_refused("3x4", "5x4")
    gemm(a).assert_refused("--a needs --b")
    gemm(a, b, "--trans-b", "--m=7").assert_refused("m=3", "--m is 7")
    gemm(a, b, "--trans-b", addend).assert_refused("--addend", "shape (2)", "(3, 5)")
    gemm(a, scalar.replace("--bias", "--b")).assert_refused("has 0 axes")
    gemm("--m=4000000000", "--n=4000000000").assert_refused("overflows")


@pytest.mark.parametrize(
    ("a", "b", "flags", "words"),
    [
        ((3, 4), (5, 6), ["--trans-b"], "3x4 and b has shape 5x6; a's 4 columns must match b's 6 columns"),
        ((3, 4), (5, 6), ["--trans-a"], "3x4 and b has shape 5x6; a's 3 rows must match b's 5 rows"),
        ((4,), (5,), [], "4 and b has shape 5; a's 4 elements must match b's 5 elements"),
        ((2, 3, 4), (3, 5, 4), ["--trans-b"], "2x3x4 and b has shape 3x5x4; along each batch axis"),
    ],
)
def test_gemm_names_shapes_as_the_files_have_them(tmp_path, a, b, flags, words):
    gemm(*save(tmp_path, a=integers(*a), b=integers(*b)), *flags).assert_refused(f"a has shape {words}")


@pytest.mark.parametrize("transposed", [[], ["--transposed", "--output-padding=1,0"]])
@pytest.mark.parametrize("which", ["forward", "data-gradient", "weight-gradient", "bias-gradient"])
def test_each_pass_on_random_data(which, transposed):
    flags = ["--h=6", "--w=7", "--c=4", "--k=6", "--groups=2", "--stride=2", "--beta=0.5", "--ref-check"]
    assert succeeded(conv(f"--pass={which}", *flags, *transposed)).stdout.startswith("Passed.")


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_each_pass_of_files(tmp_path, layout):
    def stored(array):
        return np.moveaxis(array, 1, -1) if layout == "nhwc" and array.ndim > 1 else array

    def agrees(expected, *flags, **arrays):
        files = {name.replace("dy", "grad-output"): stored(array) for name, array in arrays.items()}
        result, _ = conv_files(tmp_path, f"--layout={layout}", "--groups=2", "--ref-check", *flags, **files)
        np.testing.assert_array_equal(result, stored(expected))

    x, w, dy = integers(2, 4, 8, 7), integers(6, 2, 3, 2), integers(2, 6, 4, 8)
    geometry, flags = {"stride": (2, 1), "pad": 1, "groups": 2}, ["--stride=2,1", "--pad=1"]
    dx, dw = spread(dy, w, x.shape, **geometry), correlate_batches(x, dy, (3, 2), **geometry)
    agrees(dx, "--pass=data-gradient", *flags, "--h=8", filter=w, dy=dy)
    agrees(dw + w, "--pass=weight-gradient", *flags, "--r=3", input=x, dy=dy, addend=w)
    agrees(dy.sum((0, 2, 3)), "--pass=bias-gradient", dy=dy)
    agrees(dy.sum((0, 2, 3)), "--pass=bias-gradient", *flags, dy=dy)
    flags += ["--transposed", "--output-padding=1,0"]
    agrees(dx, *flags, input=dy, filter=w)
    agrees(dw, "--pass=weight-gradient", *flags, input=dy, dy=x)


def test_refusals_of_passes(tmp_path):
    w, dy = save(tmp_path, filter=integers(6, 3, 3, 4), **{"grad-output": integers(2, 4, 4, 6)})
    conv(dy).assert_refused("--grad-output needs a gradient")
    conv("--pass=data-gradient", dy).assert_refused("needs --filter")
    conv("--pass=data-gradient", w, dy, "--stride=2").assert_refused("--h is needed")
    conv("--pass=data-gradient", w, dy, "--h=9", "--w=6").assert_refused("(2, 4, 4, 6)", "(2, 7, 4, 6)")
    conv("--pass=data-gradient", "--activation=relu").assert_refused("alpha, beta and the addend")
    conv("--pass=weight-gradient", "--dtype=s8").assert_refused("floating-point")
    conv("--pass=data-gradient", "--pack-filter").assert_refused("--pack-filter")
    conv("--output-padding=1").assert_refused("needs --transposed")
