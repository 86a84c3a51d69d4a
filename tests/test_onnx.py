"""The Conv cases of ONNX's own test data, through the command line."""

import json

import numpy as np

from commands import conv, succeeded

FLAGS = {"strides": "stride", "dilations": "dilation", "pads": "pad", "group": "groups"}
FILES = {"x": "input", "w": "filter", "bias": "bias"}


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
    for role, tensor in case["inputs"].items():
        yield f"--{FILES[role]}={folder / tensor['file']}"


def test_every_conv_case(test_data, tmp_path):
    folder = test_data / "onnx"
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["op"] == "Conv"]
    assert len(cases) >= 32
    for case in cases:
        output = tmp_path / f"{case['name']}.npy"
        succeeded(conv(*flags_of(case, folder), "--layout=nchw", f"--output={output}", "--ref-check"))
        got, expected = np.load(output), np.load(folder / case["outputs"]["y"]["file"])
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case["name"]
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-7, err_msg=case["name"])  # ONNX's own
