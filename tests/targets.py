"""The places where a test can run, and the tools that it finds on this machine."""

import importlib.metadata
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from support.python.binding import Device, Library, build_folder

ROOT = Path(__file__).parents[1]
BUILD = build_folder()


def wheel_file(wheel, name):
    """The path of a file in one of NVIDIA's wheels, or None if that wheel is not installed."""
    try:
        files = importlib.metadata.files(wheel)
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((str(file.locate()) for file in files if file.name == name), None)


def real_nvrtc():
    """Settings that select the pinned NVRTC, or none where the library is to find the machine's own."""
    path = wheel_file("nvidia-cuda-nvrtc", "libnvrtc.so.13")
    return {"WARPKNIT_NVRTC": path} if path else {}


def simulator():
    """Settings that select the simulated driver and its compiler."""
    return {
        "WARPKNIT_DRIVER": str(BUILD / "libwarpknit_sim_driver.so"),
        "WARPKNIT_NVRTC": str(BUILD / "libwarpknit_sim_nvrtc.so"),
    }


def private_copy(path, scratch):
    """Each copy of a shared library has its own state, so one process can have many with other settings."""
    return shutil.copy(path, tempfile.mkdtemp(dir=scratch))


def load_library(settings, scratch):
    """A library of its own, which has found its driver and NVRTC under these settings."""
    library = Library(private_copy(BUILD / "libwarpknit.so", scratch))
    with mock.patch.dict(os.environ, settings):
        library.system_info()
    return library


@dataclass
class Target:
    name: str  # "cpu", "sim" or "gpu"
    device_name: str  # for wk_device_open and --device
    settings: dict  # what a process needs in its environment to reach this target
    library: Library
    device: Device  # shared by all tests: open another to start with no kernels loaded

    @property
    def environment(self):
        return {**os.environ, **self.settings}

    def open(self):
        return self.library.open(self.device_name)


def open_target(name, scratch):
    settings = {"cpu": {}, "sim": simulator(), "gpu": real_nvrtc()}[name]
    device_name = "cpu" if name == "cpu" else "cuda:0"
    library = load_library(settings, scratch)
    return Target(name, device_name, settings, library, library.open(device_name))
