"""cuDNN through ctypes, for the int8 convolutions that PyTorch lacks: the handle and the classic API.

Constants have the names of cuDNN's headers, and tests/test_bench.py holds them against those."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from dataclasses import dataclass

from .layers import Layer, logical

CUDNN_TENSOR_NHWC = 1
CUDNN_DATA_FLOAT = 0
CUDNN_DATA_INT8 = 3
CUDNN_DATA_INT32 = 4
CUDNN_CROSS_CORRELATION = 1
CUDNN_TENSOR_OP_MATH = 1
CUDNN_CONVOLUTION_FWD_ALGO_COUNT = 8


class AlgoPerf(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t"""

    _fields_ = (
        ("algo", c_int),
        ("status", c_int),
        ("time", c_float),
        ("memory", c_size_t),
        ("determinism", c_int),
        ("mathType", c_int),
        ("reserved", c_int * 3),
    )


class CudnnError(Exception):
    pass


@functools.cache
def library() -> ctypes.CDLL:
    """The one that PyTorch has loaded, and never another that is installed."""
    loaded = ctypes.CDLL("libcudnn.so.9", mode=os.RTLD_NOLOAD)
    loaded.cudnnGetErrorString.restype = ctypes.c_char_p
    loaded.cudnnGetVersion.restype = c_size_t
    return loaded


def version() -> str:
    number = library().cudnnGetVersion()
    return f"{number // 10000}.{number % 10000 // 100}.{number % 100}"


def call(name: str, *arguments: object) -> None:
    """A plain int is passed as a C int, so anything wider must come wrapped."""
    if status := getattr(library(), f"cudnn{name}")(*arguments):
        detail = ctypes.create_string_buffer(160)
        library().cudnnGetLastErrorString(detail, c_size_t(len(detail)))
        meaning = library().cudnnGetErrorString(status).decode()
        first_line = detail.value.decode(errors="replace").partition("\n")[0]
        raise CudnnError(f"cudnn{name}: {meaning} {first_line}".strip())


def create(kind: str) -> c_void_p:
    """The few that are made last as long as the process."""
    handle = c_void_p()
    call(f"Create{kind}", byref(handle))
    return handle


class Session:
    """A handle that launches into `stream`, and device memory for its workspace."""

    def __init__(self, stream: int, workspace: int, workspace_bytes: int) -> None:
        self.handle = create("")
        self.workspace, self.workspace_bytes = workspace, workspace_bytes
        call("SetStream", self.handle, c_void_p(stream))


@dataclass
class Engine:
    """One of cuDNN's ways to compute y = int8(alpha * conv(x, w)) for a layer."""

    api: str  # "classic" or "graph"
    name: str
    run: Callable[[int, int, int], None]  # on the addresses of x, w and y


def classic_engines(session: Session, layer: Layer, alpha: float) -> list[Engine]:
    """Every algorithm that cuDNN's own search could run."""
    x, y, w, conv = (create(f"{kind}Descriptor") for kind in ("Tensor", "Tensor", "Filter", "Convolution"))
    call("SetTensor4dDescriptor", x, CUDNN_TENSOR_NHWC, CUDNN_DATA_INT8, *logical(layer.x))
    call("SetTensor4dDescriptor", y, CUDNN_TENSOR_NHWC, CUDNN_DATA_INT8, *logical(layer.y))
    call("SetFilter4dDescriptor", w, CUDNN_DATA_INT8, CUDNN_TENSOR_NHWC, *logical(layer.w))
    geometry = (*layer.pad, *layer.stride, *layer.dilation)
    call("SetConvolution2dDescriptor", conv, *geometry, CUDNN_CROSS_CORRELATION, CUDNN_DATA_INT32)
    call("SetConvolutionMathType", conv, CUDNN_TENSOR_OP_MATH)
    found, count = (AlgoPerf * CUDNN_CONVOLUTION_FWD_ALGO_COUNT)(), c_int()
    call("FindConvolutionForwardAlgorithm", session.handle, x, w, conv, y, len(found), byref(count), found)

    def run(algorithm: int, x_data: int, w_data: int, y_data: int) -> None:
        inputs = (byref(c_float(alpha)), x, c_void_p(x_data), w, c_void_p(w_data))
        workspace = (c_void_p(session.workspace), c_size_t(session.workspace_bytes))
        output = (byref(c_float(0)), y, c_void_p(y_data))
        call("ConvolutionForward", session.handle, *inputs, conv, algorithm, *workspace, *output)

    usable = {
        one.algo for one in found[: count.value] if one.status == 0 and one.memory <= session.workspace_bytes
    }
    return [Engine("classic", f"algorithm {one}", functools.partial(run, one)) for one in sorted(usable)]
