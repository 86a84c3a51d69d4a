"""The commands softmax and norm."""

import json

import numpy as np
import pytest

from commands import save, succeeded, warpknit

ONNX = {
    "Softmax": (10, ["softmax"]),
    "LogSoftmax": (10, ["softmax", "--log"]),
    "LayerNormalization": (12, ["norm", "--kind=layer"]),
    "RMSNormalization": (12, ["norm", "--kind=rms"]),
}
FLAGS = {"x": "input", "y": "output", "inv_std_dev": "inverse-deviation"}


def on(target, *arguments):
    flags = [f"--device={target.device_name}", "--ref-check", "--iterations=1"]
    return succeeded(warpknit(*arguments, *flags, settings=target.settings))


@pytest.mark.conformance
@pytest.mark.parametrize("op", ONNX)
def test_every_onnx_case(target, test_data, tmp_path, op):
    folder, (count, command) = test_data / "onnx", ONNX[op]
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["op"] == op]
    assert len(cases) >= count
    # The simulator compiles slowly, so it runs them all in the same few kernels.
    pin = ["--pin=tile=4x32x4 run=1 depth=1 stage=hold"] if target.name == "sim" else []
    for case in cases:
        paths = {name: folder / one["file"] for name, one in case["inputs"].items()}
        paths |= {name: tmp_path / f"{name}.npy" for name in case["outputs"]}
        flags = [f"--{FLAGS.get(name, name)}={value}" for name, value in (case["attributes"] | paths).items()]
        on(target, *command, *flags, *pin)
        for name, one in case["outputs"].items():
            got, expected = np.load(paths[name]), np.load(folder / one["file"])
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case["name"]
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-7, err_msg=case["name"])


def test_the_gradient_of_a_softmax_starts_from_x(cpu, tmp_path):
    x, dy = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    files = save(tmp_path, **{"input": x, "grad-output": dy})
    on(cpu, "softmax", "--pass=gradient", "--axis=0", *files, f"--output={tmp_path}/dx.npy")
    y = np.exp(x) / np.exp(x).sum(0)
    np.testing.assert_allclose(np.load(tmp_path / "dx.npy"), y * (dy - (y * dy).sum(0)), atol=1e-6)


def test_a_norm_writes_each_gradient_to_its_file(target, tmp_path):
    x, dy = np.random.default_rng(0).normal(size=(2, 6, 8)).astype(np.float32)
    files = save(tmp_path, **{"input": x, "grad-output": dy})
    on(
        target,
        "norm",
        "--pass=gradient",
        *files,
        *(f"--{name}={tmp_path}/{name}.npy" for name in ("grad-scale", "grad-bias")),
    )
    normalised = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "grad-scale.npy"), (dy * normalised).sum(0), atol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "grad-bias.npy"), dy.sum(0), atol=1e-5)


def test_random_data_gives_csv_or_json(cpu):
    flags = ["softmax", "--shape=6,50", "--dtype=bf16", "--out-dtype=f32"]
    verdict, heading, row = on(cpu, *flags).stdout.splitlines()
    assert (verdict, heading) == ("Passed.", "Layer,Shape,Runtime,GFLOPs,GBps")
    assert row.startswith("softmax_1,6x50,")
    (result,) = on(cpu, *flags, "--pass=gradient", "--json").results
    assert result["problem"] == "softmax dtype=bf16 out-dtype=f32 shape=6,50 axis=1 pass=gradient"
    assert result["check"] == "passed"
    assert result["gbytes_per_s"] * result["runtime_ms"] * 1e6 == pytest.approx(300 * (2 + 2 + 4), rel=1e-4)


def test_a_large_result_is_checked_on_a_sample_of_whole_rows(cpu):
    assert (
        "a sample of 5000000 of the 6000000 elements"
        in on(cpu, "norm", "--kind=rms", "--shape=6000,1000").stderr
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("norm --scale=x.npy", "--scale needs --input too"),
        ("softmax --shape=2,3 --input=x.npy", "--shape stands for a file"),
        ("softmax --shape=2,3 --axis=2", "--axis has 2; the axes of the input are -2 to 1"),
        ("softmax --shape=2,3 --dtype=s8", "it must be one of f32|tf32|f16|bf16"),
        ("softmax --shape=4294967296,4294967296", "no tensor can be"),
        ("softmax --input=x.npy --pass=gradient", "--input needs --grad-output too"),
        ("softmax --input=x.npy --grad-output=x.npy", "--grad-output needs --pass=gradient"),
        ("softmax --input=x.npy --output=absent/y.npy", "--output=absent/y.npy"),
        ("norm --input=x.npy --scale=x.npy", "scale has shape 2x3; it must broadcast to 3"),
        ("norm --input=x.npy --output=y.npy --mean=./y.npy", "--output and --mean are both ./y.npy"),
        ("norm --input=x.npy --epsilon=-1", "--epsilon is -1"),
        ("norm --shape=2,3 --pass=gradient --mean=m.npy", "--mean needs --pass=forward"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, words):
    np.save(tmp_path / "x.npy", np.zeros((2, 3), np.float32))
    warpknit(*arguments.split(), "--device=cpu", cwd=tmp_path).assert_refused(words)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "arguments", ["softmax --shape=669,128,50259", "norm --shape=2200000000,2 --dtype=bf16"]
)
def test_more_than_four_billion_elements(gpu, arguments):
    """The sample has the last rows. The first needs 35 GB on the GPU and on the host."""
    if gpu.device.info().memory_bytes < 38e9:
        pytest.skip("too little memory")
    assert on(gpu, *arguments.split()).stdout.startswith("Passed.")
