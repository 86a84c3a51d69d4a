"""NVIDIA's tools for `warpknit inspect` and `warpknit profile`: the real ones, and stand-ins."""

import shutil

import pytest

from compiler import TOOLKIT, output_of
from disassembly import CUOBJDUMP, NVDISASM
from targets import BUILD, ROOT, real_nvrtc, wheel_file


def installed(name):
    return shutil.which(name) or shutil.which(TOOLKIT / "bin" / name)


NVCC, PTXAS = (wheel_file("nvidia-cuda-nvcc", name) or installed(name) for name in ["nvcc", "ptxas"])
needs_nvcc = pytest.mark.skipif(not NVCC, reason="no nvcc, from nvidia-cuda-nvcc or a toolkit")
unsanitized = pytest.mark.skipif(
    BUILD.name == "sanitized", reason="it spends its time in NVIDIA's tools, or limits the program's memory"
)


def pinned_tools():
    """Settings that select the wheels' tools, where those are installed."""
    tools = {"CUOBJDUMP": CUOBJDUMP, "NVDISASM": NVDISASM, "NVCC": NVCC, "PTXAS": PTXAS}
    return real_nvrtc() | {f"WARPKNIT_{name}": path for name, path in tools.items() if path}


def build_example(name, chip, folder):
    output_of(NVCC, f"-arch=sm_{chip}", ROOT / "examples" / f"{name}.cu", "-o", folder / name)
    return folder / name


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)
