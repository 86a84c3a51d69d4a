"""CUB's sum and cublasSasum. nvcc builds them when they are first needed."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from .case import PeerMissingError, Tensors
from .operands import device_bytes

WORKSPACE_BYTES = 32 << 20


@functools.cache
def library() -> ctypes.CDLL:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise PeerMissingError("there is no nvcc")
    with tempfile.TemporaryDirectory() as folder:
        built, source = f"{folder}/sum_peers.so", Path(__file__).with_suffix(".cu")
        options = ["-O2", "-arch=native", "-shared", "-Xcompiler=-fPIC", "-lcublas"]
        done = subprocess.run(
            [nvcc, source, *options, "-o", built], capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise PeerMissingError(f"nvcc failed: {done.stderr}")
        try:
            return ctypes.CDLL(built)
        except OSError as error:
            raise PeerMissingError(str(error)) from error


@functools.cache
def workspace() -> torch.Tensor:
    return device_bytes(WORKSPACE_BYTES)


def total_by(function: str, given: Tensors) -> Tensors:
    x, y = given["x"], given["x"].new_empty(())
    if not x.is_cuda:
        raise PeerMissingError("it needs a GPU")
    call, address = getattr(library(), function), ctypes.c_void_p
    call.argtypes = [address, ctypes.c_int, address, address, ctypes.c_size_t, address]
    stream = torch.cuda.current_stream().cuda_stream
    if status := call(x.data_ptr(), x.numel(), y.data_ptr(), workspace().data_ptr(), WORKSPACE_BYTES, stream):
        raise PeerMissingError(f"{function} gave status {status}")
    return {"y": y}


by_cub = functools.partial(total_by, "sum_by_cub")
by_cublas = functools.partial(total_by, "sum_by_cublas")
