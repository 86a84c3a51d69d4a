"""The Conv, ConvInteger and QLinearConv cases of ONNX's own test data, through the command line."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from commands import conv, succeeded

FLAGS = {"strides": "stride", "dilations": "dilation", "pads": "pad", "group": "groups"}
FILES = {"x": "input", "w": "filter", "bias": "bias", "w_scale": "scale"}
FILES |= {"x_zero_point": "input-zero-point", "w_zero_point": "filter-zero-point"}
FILES |= {"y_zero_point": "output-zero-point"}


def automatic_pads(case):
    """ONNX's SAME padding as explicit leading and trailing pads."""
    attributes = case["attributes"]
    sizes = np.array(case["inputs"]["x"]["shape"][2:])
    strides = np.array(attributes.get("strides", 1))
    spans = (np.array(attributes["kernel_shape"]) - 1) * attributes.get("dilations", 1) + 1
    totals = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
    leading = {"SAME_UPPER": totals // 2, "SAME_LOWER": totals - totals // 2}[attributes["auto_pad"]]
    return [*leading, *(totals - leading)]


def flags_of(case, folder):
    attributes = dict(case["attributes"])
    if "auto_pad" in attributes:
        attributes["pads"] = automatic_pads(case)
    for name, value in attributes.items():
        if name not in ("auto_pad", "kernel_shape"):
            yield f"--{FLAGS[name]}={','.join(map(str, np.atleast_1d(value)))}"
    files = {role: folder / tensor["file"] for role, tensor in case["inputs"].items()}
    if case["op"] == "QLinearConv":
        yield f"--alpha={np.load(files.pop('x_scale')).item()}"
        yield f"--output-scale={1 / np.load(files.pop('y_scale')).item()}"
    if case["op"] == "ConvInteger":
        yield "--out-dtype=s32"
    for role, path in files.items():
        yield f"--{FILES[role]}={path}"


@pytest.mark.parametrize(("op", "count"), [("Conv", 32), ("ConvInteger", 2), ("QLinearConv", 1)])
def test_every_case(target, test_data, tmp_path, op, count):
    folder = test_data / "onnx"
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["op"] == op]
    assert len(cases) >= count

    def run(case):
        output = tmp_path / f"{case['name']}.npy"
        flags = [f"--device={target.device_name}", "--layout=nchw", f"--output={output}", "--ref-check"]
        succeeded(conv(*flags_of(case, folder), *flags, settings=target.settings))
        got, expected = np.load(output), np.load(folder / case["outputs"]["y"]["file"])
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case["name"]
        rtol = 1e-3 if op == "Conv" else 0  # ONNX's own tolerance; integers are exact
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=1e-7, err_msg=case["name"])

    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as threads:
        list(threads.map(run, cases))
