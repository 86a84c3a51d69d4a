"""The attention command, on ONNX's own cases and on others."""

import json

import numpy as np
import pytest

from attention_cases import GRADIENTS, Attention, assert_right, values_of
from commands import save, succeeded, warpknit

FLAGS = {"q": "query", "k": "key", "v": "value", "mask": "mask"}


def attention(*arguments, **options):
    return warpknit("attention", "--device=cpu", "--iterations=1", *arguments, **options)


@pytest.mark.conformance
def test_every_onnx_case(target, test_data, tmp_path):
    folder, output = test_data / "onnx", tmp_path / "y.npy"
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["op"] == "Attention"]
    assert len(cases) >= 14
    for case in cases:
        flags = [f"--{FLAGS[role]}={folder / one['file']}" for role, one in case["inputs"].items()]
        for name, value in case["attributes"].items():
            flags.append({"is_causal": f"--causal={bool(value)}".lower(), "scale": f"--scale={value}"}[name])
        flags += [f"--device={target.device_name}", f"--output={output}", "--ref-check"]
        succeeded(attention(*flags, settings=target.settings))
        got, expected = np.load(output), np.load(folder / case["outputs"]["y"]["file"])
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case["name"]
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-7, err_msg=case["name"])  # ONNX's own


@pytest.mark.parametrize("backward", [False, True])
def test_files_in_bshd(tmp_path, backward):
    case = Attention(
        "f32", 2, 4, 2, queries=5, keys=7, head_size=8, value_size=3, mask="bool", mask_axes="h1k"
    )
    case = case.but(backward=backward, causal=True, scale=0.25)
    operands = case.operands()
    given = values_of(operands, ["query", "key", "value", "dy"])
    arrays = {
        name.replace("dy", "grad-output"): np.float32(one).swapaxes(1, 2).copy()
        for name, one in given.items()
    }
    flags = save(tmp_path, **arrays, mask=values_of(operands, ["mask"])["mask"] != 0)
    files = (
        {name: f"grad-{name[1:]}" for name in GRADIENTS}
        if backward
        else {"y": "output", "log_sum_exp": "log-sum-exp"}
    )
    flags += [f"--{flag}={tmp_path / flag}.npy" for flag in files.values()]
    flags += ["--layout=bshd", "--causal", "--scale=0.25", f"--pass={'gradient' if backward else 'forward'}"]
    assert succeeded(attention(*flags, "--ref-check")).stdout.startswith("Passed.")
    results = {name: np.load(tmp_path / f"{flag}.npy") for name, flag in files.items()}
    assert_right(
        case, operands, {name: one.swapaxes(1, 2) if one.ndim == 4 else one for name, one in results.items()}
    )


def test_a_gradient_of_random_data_is_checked_and_timed(target):
    operations = 2 * (3 * 32 + 2 * 16)
    flags = [
        "--shape=2,4,9,32",
        "--key-heads=2",
        "--keys=20",
        "--value-size=16",
        "--dtype=bf16",
        "--pass=gradient",
    ]
    outcome = attention(
        *flags, f"--device={target.device_name}", "--ref-check", "--json", settings=target.settings
    )
    (result,) = succeeded(outcome).results
    assert result["check"] == "passed"
    assert "key-heads=2 keys=20 value-size=16 pass=gradient" in result["problem"]
    assert result["gflops"] * result["runtime_ms"] * 1e6 == pytest.approx(
        operations * 2 * 4 * 9 * 20, rel=0.01
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shape=4,9,32"], "the query has 3 axes"),
        (["--shape=1,4,9,300"], "head size 300"),
        (["--shape=1,4,9,32", "--key-heads=3"], "query has 4 heads and key has 3"),
        (["--shape=1,4,9,32", "--grad-key=k.npy"], "need --pass=gradient"),
        (["--shape=1,4,9,32", "--pass=gradient", "--output=y.npy"], "the forward pass's"),
        (["--query=q.npy", "--keys=3"], "files give their own sizes"),
    ],
)
def test_bad_flags_are_named(flags, words):
    attention(*flags).assert_refused(words)
