"""The programs that use the pipeline or several GPUs: conv --devices, the examples and the benchmark."""

import os
import pty
import re
import subprocess

import numpy as np
import pytest

from bench.report import HOST
from commands import correlate, integers, save, succeeded, warpknit
from compiler import output_of
from pipelines import PLACES

TWO = {"WARPKNIT_SIM_DEVICES": "2"}
LAYER = ["--n=7", "--h=5", "--w=6", "--c=16", "--k=16", "--chunk=2", "--iterations=1"]


@pytest.fixture(params=PLACES)
def spread(request):
    """Runs conv on two devices."""
    names = {"cpu": "cpu,cpu", "sim": "cuda:0,cuda:1", "gpu": "cuda:0,cuda:0"}[request.param]
    settings = request.getfixturevalue(request.param).settings | TWO
    return lambda *arguments: warpknit("conv", f"--devices={names}", *arguments, settings=settings)


@pytest.mark.parametrize(
    "flags",
    [
        "--dtype=f16 --beta=0.5",
        "--dtype=s4 --c=15 --k=9 --alpha=0.02",
        "--dtype=f32 --layout=nchw --pass=data-gradient",
        "--dtype=f32 --transposed",
    ],
)
def test_conv_is_right_on_two_devices(spread, flags):
    outcome = succeeded(spread(*LAYER, *flags.split(), "--ref-check", "--json"))
    (result,) = outcome.results
    assert result["check"] == "passed"
    shares = re.findall(
        r"pipeline: (\S+) took (\d) samples in chunks of 2: upload .* kernel .* download", outcome.stderr
    )
    assert ",".join(name for name, _ in shares) == result["device"]
    assert [share for _, share in shares] == ["4", "3"]


@pytest.mark.parametrize("samples", [0, 5])
def test_conv_takes_files(spread, tmp_path, samples):
    x, w, bias = integers(samples, 4, 5, 8), integers(6, 3, 3, 8), integers(6)
    succeeded(spread(*save(tmp_path, input=x, filter=w, bias=bias), f"--output={tmp_path / 'y.npy'}"))
    assert np.array_equal(np.load(tmp_path / "y.npy"), correlate(x, w) + bias)


def test_conv_mixes_the_cpu_with_a_gpu_and_plans_twice_to_compare(cuda):
    flags = [*LAYER, "--dtype=f16", "--beta=0.5", "--ref-check", "--json"]
    mixed = succeeded(warpknit("conv", "--devices=cpu,cuda", *flags, settings=cuda.settings))
    assert mixed.results[0]["tensor_cores"]
    both = succeeded(
        warpknit("conv", "--devices=cuda", *flags, "--compare-tensor-cores", settings=cuda.settings)
    )
    assert [result["tensor_cores"] for result in both.results] == [True, False]
    assert both.stderr.count("took 7 samples") == 2


def test_progress_is_shown_on_a_terminal_alone(program):
    command = [program, "conv", "--devices=cpu", *LAYER]
    ours, theirs = pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"2 of 7 samples...\r\033[K4 of 7 samples..." in shown
    assert "of 7" not in succeeded(warpknit(*command[1:])).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--devices=cpu,tpu", '"tpu"'),
        ("--devices=cpu,", '""'),
        ("--devices=cpu --device=cpu", "cannot go with --device"),
        ("--devices=cpu --pass=weight-gradient", "sums over the batch"),
        ("--devices=cpu --pack-filter", "--pack-filter"),
        ("--devices=cpu --chunk=0", "--chunk"),
        ("--chunk=2", "needs --devices"),
        (f"--devices=cpu{',cpu' * 64}", "more than 64"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_flags(flags, words):
    warpknit("conv", *flags.split()).assert_refused(words)


def test_a_missing_gpu_is_named(sim):
    warpknit("conv", "--devices=cuda:0,cuda:1", settings=sim.settings).assert_refused("no cuda:1", status=3)


def test_the_pipeline_example(target, build):
    """Each of an image's 1024 results sums 16 channels."""
    printed = output_of(build / "pipeline", 13, env=target.environment | TWO).splitlines()
    assert printed[0] == f"sum {1024 * 16 * sum(n % 10 for n in range(13))}"
    assert sum(int(line.split()[2]) for line in printed[1:]) == 13


@pytest.fixture
def nccl_example(build):
    if not (build / "nccl_weight_gradient").exists():
        pytest.skip("NCCL or the CUDA toolkit is not installed")
    return build / "nccl_weight_gradient"


def assert_summed_everywhere(printed, gpus):
    total = 6 * 6 * sum(range(21))
    lines = [line for line in printed.splitlines() if line.startswith("cuda:")]
    assert lines == [f"cuda:{index} has gradients from {total} to {total}" for index in range(gpus)]


def test_the_nccl_example(gpu, nccl_example):
    assert_summed_everywhere(output_of(nccl_example, env=gpu.environment), gpu.library.system_info().gpus)


# Simulated memory is the host's, and work in the legacy stream is done at once.
NCCL_STAND_IN = """
static float *buffers[2];
static unsigned long length, given;
int ncclCommInitAll(void) { return 0; }
int ncclCommDestroy(void) { return 0; }
int ncclGroupStart(void) { return 0; }
const char *ncclGetErrorString(void) { return "?"; }
int ncclAllReduce(float *from, float *to, unsigned long count) {
    buffers[given++] = to;
    length = count;
    return from != to;
}
int ncclGroupEnd(void) {
    for (unsigned long i = 0; i < length; i++)
        buffers[1][i] = buffers[0][i] += buffers[1][i];
    return given != 2;
}
"""


def test_the_nccl_example_shares_its_batch_among_two_simulated_gpus(sim, nccl_example, tmp_path):
    stand_in = tmp_path / "libnccl.so.2"
    output_of("cc", "-shared", "-fPIC", "-xc", "-", "-o", stand_in, input=NCCL_STAND_IN)
    settings = TWO | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert_summed_everywhere(output_of(nccl_example, env=sim.environment | settings), 2)


def test_the_benchmark_rehearses(target, build):
    printed = output_of(build / "warpknit_pipeline_bench", target.device_name, env=target.environment)
    figures = {name: float(value) for name, value in map(str.split, printed.splitlines())}
    assert all(figures[name] > 0 for name in HOST if name.startswith("pipeline_"))
    assert len(figures) == 1 + 4 * 8
