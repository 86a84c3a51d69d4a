"""The commands map, convert and permute, with ONNX's cases."""

import json
import re

import numpy as np
import pytest

from commands import integers, succeeded, warpknit


def result_of(target, folder, command, *flags, inputs):
    paths = [folder / f"{index}.npy" for index in range(len(inputs))]
    for path, values in zip(paths, inputs, strict=True):
        np.save(path, values)
    files = [*(f"--input={path}" for path in paths), f"--output={folder / 'y.npy'}"]
    succeeded(warpknit(command, f"--device={target.device_name}", *files, *flags, settings=target.settings))
    return np.load(folder / "y.npy")


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def test_files_of_two_types_broadcast(cpu, tmp_path):
    a, b = integers(4, 1, dtype=np.float16), integers(2, 1, 5, dtype=np.int32)
    flags = ["--op=multiply", "--alpha=0.5", "--activation=relu", "--ref-check"]
    assert_same(
        result_of(cpu, tmp_path, "map", *flags, inputs=[a, b]), np.maximum(a * b / 2, 0).astype(np.float16)
    )


def test_an_expression(cuda, tmp_path):
    a, b = integers(3, 4), integers(4)
    assert_same(result_of(cuda, tmp_path, "map", "--expression=a * b + 1", inputs=[a, b]), a * b + 1)
    random = [
        "map",
        "--expression=a + 0.5f * fabsf(c)",
        "--shape=12",
        "--iterations=1",
        "--device=cuda",
        "--explain",
    ]
    assert re.findall(r" (\w)=f32:12", succeeded(warpknit(*random, settings=cuda.settings)).stderr) == list(
        "abcy"
    )


def test_quantising_to_s4_and_back(cpu, tmp_path):
    x, scales = integers(3, 7, reach=9) / 4, np.array([[1], [2.5], [8]], np.float32)
    np.save(tmp_path / "scales.npy", scales)
    flags = ["--out-dtype=s4", f"--scale={tmp_path / 'scales.npy'}", "--output-zero-point=-1", "--ref-check"]
    packed = result_of(cpu, tmp_path, "convert", *flags, inputs=[x])
    assert_same(packed, np.rint(x * scales - 1).clip(-8, 7).astype(np.int8))
    flags = ["--dtype=s4", "--out-dtype=f32", "--input-zero-point=-1", "--scale=0.5"]
    assert_same(result_of(cpu, tmp_path, "convert", *flags, inputs=[packed]), (packed + np.float32(1)) / 2)


@pytest.mark.parametrize(
    "x",
    [np.asfortranarray(2**62 + np.arange(24).reshape(2, 3, 4)).astype(">i8"), integers(2, 3, 4) > 0],
    ids=["s64", "bool"],
)
def test_a_permutation_keeps_the_type_and_the_digits(cpu, tmp_path, x):
    got = result_of(cpu, tmp_path, "permute", "--axes=-1,0,1", "--ref-check", inputs=[x])
    assert_same(got, x.transpose(2, 0, 1).astype(x.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    "line",
    [
        "map --op=add --dtype=s32 --shape=9,9",
        "convert --out-dtype=s4 --scale=6 --shape=5,7",
        "permute --shape=0,3",
    ],
)
def test_random_data_is_checked_and_timed(line):
    (result,) = succeeded(
        warpknit(*line.split(), "--device=cpu", "--ref-check", "--json", "--iterations=1")
    ).results
    assert (result["check"], result["family"]) == ("passed", "map_cpu")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("map --op=add --expression=a", "give only one"),
        ("map --expression=a --ref-check", "only a GPU can evaluate"),
        ("permute --axes=0", "each of the input's 2 axes"),
        ("permute --axes=0,2", "-2 to 1"),
        ("permute --axes=1,-1", "names axis 1 again"),
        ("convert --output-zero-point=0.5", "whole number"),
    ],
)
def test_refusals(line, words):
    warpknit(*line.split(), "--shape=2,3", "--device=cpu").assert_refused(words)


@pytest.mark.parametrize(("op", "count"), [("Gelu", 4), ("Transpose", 7)])
def test_onnx(target, test_data, tmp_path, op, count):
    folder = test_data / "onnx"
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["op"] == op]
    assert len(cases) >= count
    for case in cases:
        attributes = case["attributes"]
        line = [
            "permute",
            *([f"--axes={','.join(map(str, attributes['perm']))}"] if "perm" in attributes else []),
        ]
        if op == "Gelu":
            line = [
                "map",
                f"--activation={'gelu-tanh' if attributes.get('approximate') == 'tanh' else 'gelu'}",
            ]
        x, expected = (
            np.load(folder / case["inputs"]["x"]["file"]),
            np.load(folder / case["outputs"]["y"]["file"]),
        )
        got = result_of(target, tmp_path, *line, "--ref-check", inputs=[x])
        np.testing.assert_allclose(
            got, expected, rtol=1e-3 * (op == "Gelu"), err_msg=case["name"], strict=True
        )
