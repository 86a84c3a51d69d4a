"""The convolutions and matrix products of ONNX's own test data, through the command line."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from commands import succeeded, warpknit

FLAGS = {"strides": "stride", "dilations": "dilation", "pads": "pad", "group": "groups"}
FLAGS |= {"output_padding": "output-padding", "alpha": "alpha", "beta": "beta"}
FILES = {"x": "input", "w": "filter", "bias": "bias", "w_scale": "scale"}
FILES |= {"x_zero_point": "input-zero-point", "w_zero_point": "filter-zero-point"}
FILES |= {"y_zero_point": "output-zero-point"}
FILES |= {"a": "a", "b": "b", "c": "addend", "a_zero_point": "a-zero-point", "b_zero_point": "b-zero-point"}
COUNTS = {"Conv": 32, "ConvInteger": 2, "QLinearConv": 1, "ConvTranspose": 14}
COUNTS |= {"Gemm": 12, "MatMul": 7, "MatMulInteger": 1}


def explicit_geometry(case):
    """The attributes, with SAME padding as leading and trailing pads, and output_shape as padding."""
    attributes = dict(case["attributes"])
    if not attributes.keys() & {"auto_pad", "output_shape"}:
        return attributes
    sizes, taps = (np.array(case["inputs"][name]["shape"][2:]) for name in "xw")
    strides = np.array(attributes.get("strides", 1))
    spans = (taps - 1) * attributes.get("dilations", 1) + 1
    if "output_shape" in attributes:
        return attributes | {"output_padding": attributes["output_shape"] - (sizes - 1) * strides - spans}
    totals = np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0)
    totals = spans - strides if case["op"] == "ConvTranspose" else totals
    leading = {"SAME_UPPER": totals // 2, "SAME_LOWER": totals - totals // 2}[attributes["auto_pad"]]
    return attributes | {"pads": [*leading, *(totals - leading)]}


def arguments_of(case, folder):
    yield from ["conv", "--layout=nchw"] if "Conv" in case["op"] else ["gemm"]
    for name, value in explicit_geometry(case).items():
        if name in ("transA", "transB"):
            yield f"--trans-{name[-1].lower()}={bool(value)}".lower()
        elif name not in ("auto_pad", "kernel_shape", "output_shape", "broadcast"):
            yield f"--{FLAGS[name]}={','.join(map(str, np.atleast_1d(value)))}"
    if case["op"] == "ConvTranspose":
        yield "--transposed"
    files = {role: folder / tensor["file"] for role, tensor in case["inputs"].items()}
    if case["op"] == "QLinearConv":
        yield f"--alpha={np.load(files.pop('x_scale')).item()}"
        yield f"--output-scale={1 / np.load(files.pop('y_scale')).item()}"
    if case["op"].endswith("Integer"):
        yield "--out-dtype=s32"
    for role, path in files.items():
        yield f"--{FILES[role]}={path}"


@pytest.mark.parametrize(("op", "count"), COUNTS.items())
def test_every_case(target, test_data, tmp_path, op, count):
    folder = test_data / "onnx"
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["op"] == op]
    assert len(cases) >= count

    def run(case):
        output = tmp_path / f"{case['name']}.npy"
        flags = [f"--device={target.device_name}", f"--output={output}", "--ref-check"]
        succeeded(warpknit(*arguments_of(case, folder), *flags, settings=target.settings))
        got, expected = np.load(output), np.load(folder / case["outputs"]["y"]["file"])
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case["name"]
        rtol = 1e-3 if got.dtype.kind == "f" else 0  # ONNX's own tolerance; integers are exact
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=1e-7, err_msg=case["name"])

    with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as threads:
        list(threads.map(run, cases))
