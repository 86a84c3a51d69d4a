"""As much of CuPy as warpknit uses, on the simulated driver, whose memory the host can reach.

The current stream is a non-blocking one, so its work is not done until get() waits for that very stream."""

import contextlib
import ctypes
import math
import os
from types import SimpleNamespace

import numpy as np

_driver, _context, _stream = ctypes.CDLL(os.environ["WARPKNIT_DRIVER"]), ctypes.c_void_p(), ctypes.c_void_p()
assert not _driver.cuInit(0)
assert not _driver.cuDevicePrimaryCtxRetain(ctypes.byref(_context), 0)
assert not _driver.cuCtxPushCurrent_v2(_context)
assert not _driver.cuStreamCreate(ctypes.byref(_stream), 1)
cuda = SimpleNamespace(get_current_stream=lambda gpu: SimpleNamespace(ptr=_stream.value))

_tensor_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CUDA, _DEVICE_OFFSET = 2, 8


class ndarray:  # noqa: N801
    device = contextlib.nullcontext()

    def __init__(self, view):
        self._view, self.shape, self.strides, self.dtype = view, view.shape, view.strides, view.dtype

    def transpose(self, axes):
        return ndarray(self._view.transpose(axes))

    def get(self):
        before = self._view.copy()
        assert not _driver.cuStreamSynchronize(_stream)
        assert before.tobytes() != self._view.tobytes(), "the work was not in the current stream"
        return self._view.copy()

    def __dlpack_device__(self):
        return _CUDA, 0

    def __dlpack__(self, *, stream=None):
        assert stream == -1
        capsule = self._view.__dlpack__()
        ctypes.c_int32.from_address(_tensor_in(capsule, b"dltensor") + _DEVICE_OFFSET).value = _CUDA
        return capsule


def empty(shape, dtype):
    address, size = ctypes.c_uint64(), math.prod(shape) * np.dtype(dtype).itemsize
    assert not _driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
    return ndarray(np.frombuffer((ctypes.c_char * size).from_address(address.value), dtype).reshape(shape))


def asarray(values):
    made = empty(values.shape, values.dtype)
    made._view[...] = values
    return made
