"""What the tests of users' own kernels share."""

import contextlib
import ctypes
import shutil

import numpy as np
import pytest

from support.python.binding import Error

needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="the simulator builds users' kernels as C++")

SOURCE = """
struct affine { float a; double b; };

extern "C" __global__ void saxpy(float a, const float *x, float *y, int n)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = a * x[i] + y[i];
}

__global__ void places(int *out)
{
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const unsigned row = (block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y;
    int *own = out + 6 * (row * blockDim.x + threadIdx.x);
    own[0] = blockIdx.z, own[1] = blockIdx.y, own[2] = blockIdx.x;
    own[3] = threadIdx.z, own[4] = threadIdx.y, own[5] = threadIdx.x;
}

__global__ void widths(double *out, signed char a, short b, long long c, affine d, bool e)
{
    out[0] = a, out[1] = b, out[2] = c, out[3] = d.a, out[4] = d.b, out[5] = e;
}

__global__ void idle() {}

template <class T, int N> __global__ void fill(T *out) { *out = N; }
"""
INSTANCES = ["fill<int, 7>", "fill<float, 2 + 1>"]


class OnDevice(ctypes.c_void_p):
    """An array on the device, which is also its address as an argument."""

    @classmethod
    @contextlib.contextmanager
    def of(cls, device, array):
        self = cls(device.allocate(array.nbytes))
        self.device, self.like = device, array
        try:
            self.write(array)
            yield self
        finally:
            device.free(self.value)

    def write(self, array, stream=0):
        self.device.upload(self.value, array.ctypes.data, array.nbytes, stream)

    def read(self, stream=0):
        result = np.empty_like(self.like)
        self.device.download(result.ctypes.data, self.value, result.nbytes, stream)
        return result


@contextlib.contextmanager
def refused(status, *words):
    with pytest.raises(Error) as failure:
        yield failure
    assert failure.value.status == status, failure.value
    for word in words:
        assert word in failure.value.message
