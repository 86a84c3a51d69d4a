"""wk_pipeline from Python, on NumPy arrays and with Python functions as callbacks."""

import contextlib
import ctypes

import numpy as np
import pytest

from support.python import header
from support.python.binding import Error, Status

PLACES = ["cpu", pytest.param("sim", marks=pytest.mark.sim), pytest.param("gpu", marks=pytest.mark.gpu)]


def view(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


@contextlib.contextmanager
def pinned(device, values):
    """A copy of the array in pinned memory."""
    address = ctypes.c_void_p()
    device.library.call("allocate_pinned", device.handle, values.nbytes, address)
    try:
        copy = view(address.value, values.shape, values.dtype)
        copy[...] = values
        yield copy
    finally:
        device.library.c.wk_free_pinned(device.handle, address)


def pipeline_desc(devices, arrays, **fields):
    """`arrays` are pairs of a role and bytes."""
    handles = (ctypes.c_void_p * len(devices))(*(device and device.handle for device in devices))
    counts = {"device_count": len(devices), "array_count": len(arrays)}
    return header.PipelineDesc(
        devices=handles, arrays=(header.Array * len(arrays))(*arrays), **(counts | fields)
    )


class Pipeline(contextlib.AbstractContextManager):
    def __init__(self, devices, arrays, chunk_samples, **fields):
        self.library, self.devices, self.handle = devices[0].library, devices, ctypes.c_void_p()
        desc = pipeline_desc(devices, arrays, chunk_samples=chunk_samples, **fields)
        self.library.call("pipeline_create", desc, self.handle)

    def __exit__(self, *exception):
        self.library.c.wk_pipeline_destroy(self.handle)

    def run(self, samples, host, **callbacks):
        """`host` has arrays, addresses or None. A callback takes the chunk, and may return a status."""
        surprises = []

        def wrapped(callback):
            def call(_context, chunk):
                try:
                    return callback(chunk.contents) or Status.OK
                except Error as error:
                    return error.status
                except BaseException as surprise:
                    surprises.append(surprise)
                    return Status.ERR_INVALID

            return header.ChunkCallback(call)

        addresses = [one.ctypes.data if isinstance(one, np.ndarray) else one for one in host]
        args = header.PipelineArgs(
            samples=samples,
            host=(ctypes.c_void_p * len(host))(*addresses),
            **{name: wrapped(callback) for name, callback in callbacks.items()},
        )
        try:
            self.library.call("pipeline_run", self.handle, args)
        finally:
            if surprises:
                raise surprises[0]

    def report(self, index):
        report = header.PipelineReport()
        self.library.call("pipeline_get_report", self.handle, index, report)
        return report
