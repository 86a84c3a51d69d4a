"""What a kernel is compiled for and with: older and newer targets, and the user's expression."""

import math

import numpy as np
import pytest

from commands import conv, conv_files, correlate, integers, succeeded
from support.python.binding import Dtype, conv_desc
from targets import real_nvrtc, simulator

X, W = integers(1, 4, 4, 32, dtype=np.float16), integers(32, 1, 1, 32, dtype=np.float16)
SUMS = correlate(X, W) / 8
SMALL = ["--device=cuda:0", "--dtype=f16", "--h=4", "--w=4"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("v > 0 ? v : 0.1f * v", np.where(SUMS > 0, SUMS, 0.1 * SUMS)),
        ("fmaxf(tanhf(v), -INFINITY) + erfcf(v)", np.tanh(SUMS) + np.vectorize(math.erfc)(SUMS)),
    ],
)
def test_an_expression_takes_the_place_of_the_activation(cuda, tmp_path, expression, expected):
    flags = ["--device=cuda:0", "--out-dtype=f32", "--alpha=0.125", "--output-scale=2"]
    y, stderr = conv_files(
        tmp_path, *flags, f"--epilogue={expression}", settings=cuda.settings, input=X, filter=W
    )
    assert f"epilogue='{expression}'" in stderr
    np.testing.assert_allclose(y, 2 * expected, rtol=1e-5, atol=1e-6)


def test_each_expression_has_a_kernel_of_its_own(sim, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPKNIT_CACHE", str(tmp_path / "cache"))
    x, w = (sim.library.channels_last(Dtype.F16, shape) for shape in ((1, 32, 4, 4), (32, 32, 1, 1)))
    with sim.open() as device:
        for expression, kernels in (("v + 1", 1), ("v + 2", 2), ("v + 1", 2)):
            device.plan_conv(conv_desc(x, w, x, expression=expression)).close()
            assert len(list((tmp_path / "cache").iterdir())) == kernels


@pytest.mark.sim
@pytest.mark.parametrize("compiler", ["real", "simulated"])
@pytest.mark.parametrize("expression", ["v +", "velocity * 2", "args.alpha", "sigmoid(v)"])
def test_a_bad_expression_gets_the_compilers_complaint_first(compiler, expression):
    if compiler == "real" and not real_nvrtc():
        pytest.skip("the pinned NVRTC is not installed")
    settings = simulator() | (real_nvrtc() if compiler == "real" else {})
    outcome = conv(*SMALL, f"--epilogue={expression}", settings=settings)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert outcome.stderr.startswith("error: <expression>")
    assert "-arch=" not in outcome.stderr


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("v) + (v", "the ) at character 2 closes nothing"),
        ("fabsf(v", "never closed"),
        ("v // the identity", "holds //"),
        ("v /* the identity", "holds /*"),
        ("v;", "holds ;"),
        ("v \\", "holds \\"),
        ("')' + v", "holds '"),
        ("v\n+ 1", "one line"),
    ],
)
def test_an_expression_is_one_expression(sim, expression, words):
    conv(*SMALL, f"--epilogue={expression}", settings=sim.settings).assert_refused(words)


def test_the_cpu_refuses_an_expression():
    outcome = conv("--epilogue=2 * v")
    assert (outcome.status, outcome.stdout) == (3, "")
    assert "expression" in outcome.stderr.splitlines()[-1]


def targets_compiled(settings, cache, *arguments):
    """From the keys of the kernel cache, after a run that is checked."""
    succeeded(conv(*SMALL, "--ref-check", *arguments, settings=settings | {"WARPKNIT_CACHE": str(cache)}))
    return {entry.read_bytes().splitlines()[-2].split()[1].decode() for entry in cache.iterdir()}


def test_an_older_architecture_goes_through_ptx(cuda, tmp_path):
    assert targets_compiled(cuda.settings, tmp_path / "cache", "--arch=sm_75") == {"-arch=compute_75"}


@pytest.mark.parametrize(
    ("device", "arguments", "target"),
    [
        (90, ["--arch=sm_90a"], "sm_90a"),
        (100, [], "sm_100"),
        (100, ["--arch=sm_90"], "compute_90"),
        (121, [], "compute_120"),  # the stand-in for NVRTC does not know this one
    ],
)
def test_each_gpu_gets_the_nearest_target(sim, tmp_path, device, arguments, target):
    settings = simulator() | {"WARPKNIT_SIM_ARCH": str(device)}
    assert targets_compiled(settings, tmp_path / "cache", *arguments) == {f"-arch={target}"}
