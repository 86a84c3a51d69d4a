"""What only a real GPU has the speed, the memory or the tools for."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from cases import CHANNELS_FIRST, TENSOR_CORE_TYPES, Case, assert_right, benchmark_layers
from covering import variety
from support.python.binding import ConvArgs, Effort
from targets import ROOT
from trials import Trial, check, conform

SAMPLE = 2**27  # multiplications that the reference spends on a large result
WITH_SANITIZER_RUNS = [
    file.stem for file in sorted(ROOT.glob("tests/test_*.py")) if "\ndef sanitizer_runs(" in file.read_text()
]


@pytest.mark.parametrize("layer", benchmark_layers("f16"))
@pytest.mark.parametrize("dtype", TENSOR_CORE_TYPES)
def test_benchmark_layers(gpu, dtype, layer):
    case = benchmark_layers(dtype)[layer].but(packed=dtype == "s4")
    conform(gpu.device, case, budget=SAMPLE)
    conform(gpu.device, case.but(n=1), budget=SAMPLE)


@pytest.mark.parametrize(
    ("dtype", "layer", "n"),
    [("f16", "conv_17", 1), ("bf16", "conv_5", 32), ("s8", "conv_12", 32), ("s4", "conv_3", 32)],
)
def test_tuned_benchmark_layers(gpu, afresh, dtype, layer, n):
    device, case = afresh(gpu).device, benchmark_layers(dtype)[layer].but(n=n)
    with device.plan_conv(case.descriptor(), effort=Effort.TUNE, tune_candidates=8) as plan:
        assert plan.origin == "tuner"
        assert "wrong result" not in plan.explanation
        check(device, case, plan, budget=SAMPLE)


def check_images_at(device, image, offsets):
    """Runs a batch that reaches past the last of `offsets`, in bytes, and checks the images that hold them
    and the last one. The others are never filled in or fetched. x and y must be equally large."""
    operands = image.operands()
    x, y = operands["x"], operands["y"]
    batch = image.but(n=offsets[-1] // x.size + 2)
    x_images = {n: np.roll(x.bytes, 2 * n) for n in [*(offset // x.size for offset in offsets), batch.n - 1]}
    with Trial(device, image, operands) as trial, device.plan_conv(batch.descriptor()) as default:
        args = ConvArgs(
            x=device.allocate(batch.n * x.size), w=trial.args.w, y=device.allocate(batch.n * y.size)
        )
        trial.callback(device.free, args.x)
        trial.callback(device.free, args.y)
        for choice in variety(default, 3):
            for n, data in x_images.items():
                device.upload(args.x + n * x.size, data.ctypes.data, x.size)
                device.upload(args.y + n * y.size, y.bytes.ctypes.data, y.size)
            with device.plan_conv(batch.descriptor(), pin=choice) as plan:
                plan.run(args, trial.prepare(plan))
            for n, x.bytes in x_images.items():
                result = np.empty(y.size, np.uint8)
                device.download(result.ctypes.data, args.y + n * y.size, y.size)
                assert_right(image, operands, result, SAMPLE // 8)


def test_tensors_past_four_gibibytes(gpu):
    image = Case(n=1, c=128, k=128, image=(131, 127), pad=1)
    for case in [image, image.but(dtype="s8", filter=1, pad=0), image.but(dtype="s4")]:
        check_images_at(gpu.device, case, [0, 2**30, 2**31, 2**32])


@pytest.mark.parametrize("layout", [{}, CHANNELS_FIRST])
@pytest.mark.parametrize("side", [14, 16])
def test_patch_embeddings_at_full_size(gpu, side, layout):
    """Gathering warps then go round their ring many times."""
    case = Case("bf16", n=128, c=3, k=768, image=(224, 224), filter=side, stride=side, **layout)
    conform(gpu.device, case, budget=SAMPLE)


def run_under_sanitizer(gpu, tool, *arguments, options=()):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not on PATH")
    # `timeout` ends the whole process group, and with it a hung kernel.
    command = ["timeout", "--signal=KILL", "100", "compute-sanitizer", f"--tool={tool}", *options]
    command += ["--error-exitcode=1", "--print-limit=5", sys.executable, ROOT / "tests/sanitizer_runs.py"]
    environment = gpu.environment | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [*command, *arguments], env=environment, capture_output=True, text=True, check=False
    )
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer does not support this device")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "running" in done.stdout


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["f16", "f32", "u8", "s4"])
@pytest.mark.parametrize(("tool", "choices"), [("memcheck", 3), ("racecheck", 1)])
def test_compute_sanitizer_finds_nothing_in_convolutions(gpu, tool, choices, dtype):
    run_under_sanitizer(gpu, tool, dtype, str(choices))


@pytest.mark.long
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("module", WITH_SANITIZER_RUNS)
def test_compute_sanitizer_finds_nothing_elsewhere(gpu, tool, module):
    # The launcher counts a kernel's parameters by asking for one too many.
    options = ["--report-api-errors=no"] * (module == "test_launcher")
    run_under_sanitizer(gpu, tool, module, options=options)
