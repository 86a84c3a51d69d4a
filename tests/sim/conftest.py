"""Fixtures that reach the stand-ins directly, without the library."""

import os
import shutil
import tempfile
from unittest import mock

import pytest
from runner import Compiler, Driver

from targets import load_library, real_nvrtc, simulator


@pytest.fixture(scope="session")
def sim_compiler():
    return Compiler(simulator()["WARPKNIT_NVRTC"])


@pytest.fixture(scope="session")
def real_nvrtc_path(private_environment, tmp_path_factory):
    info = load_library(real_nvrtc(), tmp_path_factory.getbasetemp()).system_info()
    assert info.nvrtc_path, info.nvrtc_advice
    return info.nvrtc_path.decode()


@pytest.fixture
def new_driver(tmp_path):
    """Loads a copy of the driver stand-in with settings of its own, such as new_driver(ARCH=80)."""

    def load(**settings):
        path = shutil.copy(simulator()["WARPKNIT_DRIVER"], tempfile.mkdtemp(dir=tmp_path))
        with mock.patch.dict(os.environ, {f"WARPKNIT_SIM_{name}": str(v) for name, v in settings.items()}):
            return Driver(path)

    return load


@pytest.fixture
def driver(new_driver):
    with new_driver() as opened:
        yield opened
