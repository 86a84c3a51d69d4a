"""Arrays on a GPU: their stream, the workspace from their framework, users' kernels and bundles."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from compiler import output_of
from targets import real_nvrtc, simulator

HERE = Path(__file__).parent
IMPORTS = "import cupy, numpy, pytest, warpknit as wk\n"


@pytest.fixture
def simulated(environment):
    """With a stand-in for CuPy."""
    path = os.pathsep.join([str(HERE / "standin"), environment["PYTHONPATH"]])
    return environment | simulator() | {"PYTHONPATH": path}


def test_on_the_simulator(simulated):
    output_of(sys.executable, HERE / "on_a_gpu.py", "cupy", env=simulated)


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_real_framework(environment, framework):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    output_of(sys.executable, HERE / "on_a_gpu.py", framework, env=environment)


TYPED = """
source = "template <class, int> struct Box; __global__ void f(float *, Box<int, 2> *, unsigned long long) {}"
with pytest.raises(wk.InvalidError, match="argument 3 is -1, but the parameter is unsigned long long"):
    wk.Kernel(source)(1, 1, cupy.empty([1], "f"), None, -1)
"""


def test_a_number_takes_its_parameters_type(simulated):
    output_of(sys.executable, "-c", IMPORTS + TYPED, env=simulated | real_nvrtc())


CONVOLVE = """
def convolve(side):
    x, w = (cupy.asarray(numpy.ones(shape, "f")) for shape in [(1, 4, side, side), (4, 4, 3, 3)])
    assert (wk.conv(x, w).get() == 36).all()
"""
DEPLOY = """
with pytest.raises(wk.MissingError, match="NVRTC"):
    convolve(8)
with pytest.raises(wk.InvalidError, match="bundle"):
    wk.load_bundle(open("bundle", "rb").read()[:-1])
wk.load_bundle("bundle", "cuda:0")
convolve(12)
"""


def test_a_bundle_serves_without_nvrtc(simulated, tmp_path):
    absent = {"WARPKNIT_NVRTC": str(tmp_path / "none"), "WARPKNIT_CACHE": str(tmp_path / "cache")}
    for program, settings in (("convolve(8); wk.export_bundle('bundle')", {}), (DEPLOY, absent)):
        output_of(sys.executable, "-c", IMPORTS + CONVOLVE + program, env=simulated | settings, cwd=tmp_path)
