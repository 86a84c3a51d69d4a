"""The commands reduce, histogram and pool, and ONNX's own cases through them."""

import json

import numpy as np
import pytest

from commands import integers, save, succeeded, warpknit
from test_onnx import FLAGS, explicit_geometry

COUNTS = {"ReduceSum": 12, "ReduceMean": 10, "ReduceMax": 10, "ReduceMin": 10, "ArgMax": 12}
COUNTS |= {"MaxPool": 12, "AveragePool": 12, "GlobalAveragePool": 2}


def reduce_arguments(case, folder):
    attributes = dict(case["attributes"])
    axes = attributes.pop("axes", [attributes.pop("axis", 0)] if case["op"] == "ArgMax" else [])
    if "axes" in case["inputs"]:
        axes = np.load(folder / case["inputs"]["axes"]["file"]).tolist()
    otherwise = "none" if attributes.pop("noop_with_empty_axes", 0) else "all"
    yield from ["reduce", f"--op={case['op'].removeprefix('Reduce').lower()}"]
    yield f"--axes={','.join(map(str, axes)) or otherwise}"
    yield from ["--keep-axes"] * attributes.pop("keepdims", 1)
    yield from ["--last-of-ties"] * attributes.pop("select_last_index", 0)
    assert attributes == {}


def pool_arguments(case, folder):
    yield from ["pool", "--layout=nchw", f"--kind={'max' if 'Max' in case['op'] else 'average'}"]
    yield from ["--global"] * ("Global" in case["op"])
    window = {"shape": [0, 0, *case["attributes"].get("kernel_shape", [])]}
    switches = {"ceil_mode": "--ceil-mode", "count_include_pad": "--count-padding"}
    for name, value in explicit_geometry(case | {"inputs": case["inputs"] | {"w": window}}).items():
        if name in switches:
            yield from [switches[name]] * value
        elif name != "auto_pad":
            yield f"--{(FLAGS | {'kernel_shape': 'window'})[name]}={','.join(map(str, value))}"


@pytest.mark.conformance
@pytest.mark.parametrize(("op", "count"), COUNTS.items())
def test_every_onnx_case(target, test_data, tmp_path, op, count):
    folder = test_data / "onnx"
    cases = [case for case in json.loads((folder / "cases.json").read_text()) if case["op"] == op]
    assert len(cases) >= count
    for case in cases[:: 4 if target.name == "sim" and "Pool" in op else 1]:  # each window is a kernel
        arguments = [*(pool_arguments if "Pool" in op else reduce_arguments)(case, folder)]
        arguments += [
            f"--{'output' if name == 'y' else name}={tmp_path / name}.npy" for name in case["outputs"]
        ]
        arguments += [f"--input={folder / case['inputs']['x']['file']}", f"--device={target.device_name}"]
        if target.name == "sim" and "Pool" not in op:
            arguments.append("--tile=1x2x2")  # so that the cases share kernels
        succeeded(warpknit(*arguments, "--ref-check", settings=target.settings))
        for name, output in case["outputs"].items():
            got, expected = np.load(tmp_path / f"{name}.npy"), np.load(folder / output["file"])
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), case["name"]
            rtol = 1e-3 if got.dtype.kind == "f" else 0  # ONNX's own tolerance
            np.testing.assert_allclose(got * 1.0, expected * 1.0, rtol=rtol, atol=1e-7, err_msg=case["name"])


def results_of(folder, x, command, *arguments, second=None):
    paths = {name: folder / f"{name}.npy" for name in ["output", second] if name}
    flags = [f"--{name}={path}" for name, path in paths.items()]
    succeeded(warpknit(command, "--device=cpu", *save(folder, input=x), *flags, *arguments))
    return [np.load(path) for path in paths.values()]


def test_files(tmp_path):
    x = integers(2, 4, 6, 3)
    mean, variance = results_of(
        tmp_path, x, "reduce", "--op=mean", "--axes=-1,1", "--correction=1", second="variance"
    )
    np.testing.assert_allclose([mean, variance], [x.mean((1, 3)), x.var((1, 3), ddof=1)], 1e-6)
    assert results_of(tmp_path, x, "reduce")[0].tolist() == x.sum()
    (counts,) = results_of(tmp_path, x, "histogram", "--bins=4", "--range=-2,2")
    assert np.array_equal(counts, np.histogram(x, 4, (-2, 2))[0])
    y, indices = results_of(tmp_path, x, "pool", "--window=2", "--stride=2", second="indices")
    assert np.array_equal(y, x.reshape(2, 2, 2, 3, 2, 3).max((2, 4)))
    assert np.array_equal(
        y.reshape(2, 6, 3), np.take_along_axis(x.reshape(2, 24, 3), indices.reshape(2, 6, 3), 1)
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "reduce --op=mean --with-variance --axes=0 --dtype=bf16",
        "histogram",
        "pool --kind=average --window=3 --pad=1",
    ],
)
def test_random_data_is_checked_and_timed(arguments):
    flags = ["--shape=30,9,8,5", "--device=cpu", "--ref-check", "--iterations=1", "--json"]
    (result,) = succeeded(warpknit(*arguments.split(), *flags)).results
    assert (result["check"], result["gbytes_per_s"] > 0) == ("passed", True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("reduce --axes=3", "--axes has 3"),
        ("reduce --axes=1,-2", "axis 1 twice"),
        ("reduce --axes=first", "--axes is first"),
        ("reduce --with-variance", "--op=mean"),
        ("reduce --op=mean --correction=1", "--correction needs"),
        ("reduce --last-of-ties", "--op=argmax"),
        ("histogram --range=2,1", "--range is 2,1"),
        ("histogram --range=1", "--range is 1"),
        ("histogram --bins=0", "--bins"),
        ("pool", "--window"),
        ("pool --window=2,2", "1D pooling takes one value"),
        ("pool --window=9", "larger than the padded input"),
        ("pool --global --stride=2", "--global cannot go"),
        ("pool --window=2 --count-padding", "--count-padding with average"),
    ],
)
def test_refusals(arguments, words):
    warpknit(*arguments.split(), "--shape=2,3,4", "--device=cpu").assert_refused(words)
