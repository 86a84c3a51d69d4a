"""What can be held of the benchmarks without a GPU: cuDNN's constants, the work, the verdicts and failing."""

import ctypes
import json
import os
import subprocess
import sys

import pytest

from bench import cudnn, cudnn_graph
from bench.layers import TABLES, read_layers
from bench.report import Results, Row, summary
from bench.work import WORK
from compiler import TOOLKIT, values_of
from support.python.binding import Dtype, Math
from targets import ROOT


def test_constants_are_those_of_cudnn(tmp_path):
    if not (TOOLKIT / "include" / "cudnn.h").exists():
        pytest.skip("cudnn.h is not installed")
    ours = {
        name: value for name, value in (vars(cudnn) | vars(cudnn_graph)).items() if name.startswith("CUDNN_")
    }
    ours |= {f"CUDNN_BACKEND_{kind.name}_DESCRIPTOR": int(kind) for kind in cudnn_graph.Kind}
    ours |= {f"CUDNN_TYPE_{name}": number for name, (number, _) in cudnn_graph.TYPES.items()}
    ours |= {f"CUDNN_ATTR_{name}": number for name, (number, _) in cudnn_graph.ATTRIBUTES.items()}
    ours["sizeof(cudnnConvolutionFwdAlgoPerf_t)"] = ctypes.sizeof(cudnn.AlgoPerf)
    for name, _ in cudnn.AlgoPerf._fields_:
        ours[f"offsetof(cudnnConvolutionFwdAlgoPerf_t, {name})"] = getattr(cudnn.AlgoPerf, name).offset
    assert values_of(list(ours), "cudnn.h", tmp_path, "-isystem", TOOLKIT / "include") == ours


@pytest.mark.parametrize(
    ("index", "dtype", "model", "microseconds"),
    [
        (0, Dtype.F16, "H100", 21.4),  # bound by memory
        (0, Dtype.F16, "H200", 14.9),
        (0, Dtype.S4, "H100", 5.4),
        (16, Dtype.F16, "H100", 9.3),  # bound by arithmetic
        (16, Dtype.S8, "H100", 4.6),
    ],
)
def test_floors(index, dtype, model, microseconds):
    assert round(read_layers()[index].floor_us(dtype, model), 1) == microseconds


def test_floors_of_strides_groups_depth_and_f32():
    layers = {layer.name: layer for layer in read_layers(TABLES / "mixed.csv")}
    floors = {"1x1_s2": 12.9, "resnext": 8.6, "depthwise31": 30.9, "unet3d": 36.3, "audio1d": 75.4}
    assert {name: round(layers[name].floor_us(Dtype.F16, "H100"), 1) for name in floors} == floors
    f32 = [round(layers["3x3_7"].floor_us(Dtype.F32, "H100", mode)) for mode in (Math.TF32, Math.DEFAULT)]
    assert f32 == [19, 145]


@pytest.mark.parametrize(
    ("ratios", "default", "verdicts"),
    [
        ([1.0, 2.0], 1.02, ["goal", "goal"]),
        ([1.0, 1.5], 1.08, ["bar", "bar"]),
        ([1.0, 1.42], 1.12, ["MISSED", "MISSED"]),  # the arithmetic mean would pass
        ([0.96, 3.0], 1.0, ["MISSED", "goal"]),  # one layer is too slow
        ([3.0], 1.0, ["-", "-"]),  # one layer is lacking
    ],
)
def test_verdicts(monkeypatch, ratios, default, verdicts):
    rows = [Row("layer", "", 1, 10 * ratio, 10, 10 * default, 11, "", "", "", 0) for ratio in ratios]
    monkeypatch.setattr("bench.work.read_layers", lambda table: read_layers(table)[:2])
    words = summary(Results(rows={"f16": rows})).splitlines()[-1].split()
    assert [words[-3], words[-1]] == verdicts


def test_single_rows_have_targets_of_their_own():
    ratios = {"depthwise7": 3.1, "depthwise31": 4.9, "stem7x7": 2}
    rows = [Row(name, "", 1, 10 * ratio, None, 10, None, "", "", "", 0) for name, ratio in ratios.items()]
    lines = summary(Results(rows={"mixed": rows})).splitlines()[-3:]
    assert [line.split()[-1] for line in lines] == ["goal", "MISSED", "bar"]


def test_every_section_has_the_layers_that_it_names():
    for work in WORK.values():
        names = [layer.name for layer in work.layers()]
        assert len(set(names)) == len(names) > 0
        assert set(work.row_targets) <= set(names)


def test_peers_of_our_own_are_made_comparable():
    (large,), (patches,), plain = WORK["past-2g"].layers(), WORK["patches"].layers(), read_layers()[0]
    assert WORK["past-2g"].peer_us(large, 63, "H100") == 64
    assert WORK["fused"].peer_us(plain, 10, "H100") == pytest.approx(10 + 2 * 32 * 56 * 56 * 256 / 3e6)
    assert patches.as_product().floor_us(Dtype.BF16, "H100") == patches.floor_us(Dtype.BF16, "H100")


def bench(*arguments):
    """Runs with the GPU hidden."""
    environment = os.environ | {"WARPKNIT_DRIVER": "/absent/libcuda.so.1"}
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


def test_a_failed_section_sets_the_status_and_the_next_still_runs(tmp_path):
    done = bench("s8", "host", "pipeline", "--json", tmp_path / "out.json", "--html", tmp_path / "out.html")
    results = json.loads((tmp_path / "out.json").read_text())
    assert done.returncode == 1
    assert list(results["failures"]) == ["s8", "host", "pipeline"]
    assert "pipeline: WARPKNIT_DRIVER" in (tmp_path / "out.html").read_text()
    assert results["host"]["library_mb"] > 0
    assert "FAILED host (1): warpknit: WARPKNIT_DRIVER" in done.stdout.partition("== summary")[2]


@pytest.mark.parametrize("argument", ["f64", "--layers=conv_99", "--candidates=0", "--json=/absent/out.json"])
def test_a_bad_argument_is_named_before_anything_runs(argument):
    done = bench(argument)
    assert (done.returncode, done.stdout) == (2, "")
    assert argument.rpartition("=")[2] in done.stderr.splitlines()[-1]
