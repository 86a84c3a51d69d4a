"""What test_gpu_arrays.py runs in a process of its own: on_a_gpu.py cupy|torch."""

import importlib
import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpknit as wk
from manual import samples
from numpy_conv import convolve

framework = importlib.import_module(sys.argv[1])
if sys.argv[1] == "torch":
    framework.cuda.set_stream(framework.cuda.Stream())
    upload, download = lambda x: framework.tensor(x, device="cuda"), lambda x: x.cpu().numpy()
else:
    upload, download = framework.asarray, lambda x: x.get()

IS_SIMULATED = "WARPKNIT_DRIVER" in os.environ  # and then no symbol holds its parameters' types
SOURCE = """
struct Pair { int first, second; };
__global__ void typed(float *y, const double *x, float a, long long b, bool c, Pair d, const int *none)
{
    y[threadIdx.x] = a * x[threadIdx.x] + b + c + d.second + (none ? 1000 : OFFSET);
}
extern "C" __global__ void plain(float *y, float a, int b, short c) { y[blockIdx.y] = a + b + c; }
"""


def check_operations():
    random = np.random.default_rng(0)
    x, w = (random.integers(-7, 8, shape).astype(np.float16) for shape in [(2, 16, 6, 6), (16, 16, 3, 3)])
    split = wk.Options(pin="family=conv_simt split_k=2")  # which takes a workspace
    y = wk.conv(upload(x), upload(w), epilogue=wk.Epilogue(expression="v + 1"), dtype="f32", options=split)
    assert_array_equal(download(y), convolve(x.astype(float), w.astype(float)) + 1)
    y = wk.conv(wk.convert(upload(x), "s4"), wk.pack_filter(wk.convert(upload(w), "s4")), dtype="s32")
    assert_array_equal(download(y), convolve(x.astype(float), w.astype(float)))
    assert_array_equal(download(wk.map(upload(x), upload(x), expression="a * b - 1")), x * x - 1)
    with pytest.raises(wk.CompileError, match="nonesuch"):
        wk.map(upload(x), expression="nonesuch")
    with pytest.raises(wk.InvalidError, match=r"numpy\.ndarray cannot stand beside"):
        wk.conv(upload(x), w)
    if sys.argv[1] == "torch":
        with pytest.raises(wk.InvalidError, match="w is on cuda:0, but x is on cpu"):
            wk.conv(framework.tensor(x), upload(w))


def check_kernels():
    typed, plain = (wk.Kernel(SOURCE, name, defines={"OFFSET": 100}) for name in ("typed", "plain"))
    x, y = upload(np.arange(4.0)), upload(np.zeros(4, np.float32))
    typed(1, 4, y, x, 2.0 if IS_SIMULATED else 2, 10, True, np.int32([0, 20]).tobytes(), None)
    assert download(y).tolist() == [131, 133, 135, 137]
    plain((1, 3), 1, y, 0.5, -2, np.int16(7))
    assert download(y).tolist() == [5.5, 5.5, 5.5, 137]
    for call, pattern in [
        (lambda: plain(1, 1, y, 0.5, 2**31, 0), "argument 3 is 2147483648"),
        (lambda: plain(1, 1, y, np.float64(1), 0, 0), "8 bytes"),
        (lambda: plain(1, 1, y), "4"),
        (lambda: wk.Kernel(SOURCE, "other", defines={"OFFSET": 0})(1, 1, y), "(?s)plain.*typed|typed.*plain"),
    ]:
        with pytest.raises(wk.InvalidError, match=pattern):
            call()


check_operations()
check_kernels()
if sys.argv[1] == "cupy":
    for sample in samples("python.md", "python"):
        if "cupy" in sample:
            exec(sample, {})
