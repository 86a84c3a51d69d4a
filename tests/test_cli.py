"""warpknit conv on random data: the example commands, the output, the check and the choice of kernel."""

import csv
import io
import re
import subprocess

import numpy as np
import pytest

from commands import conv, correlate, succeeded, warpknit
from targets import ROOT

HEADER = "Layer,N,H,W,C,K,R,S,Runtime,GFLOPs"
SMALL = ["--h=6", "--w=5"]
LARGE_EXAMPLE = ["--n=32", "--h=224", "--w=224", "--c=128", "--k=256", "--r=1", "--s=1", "--ref-check"]
EXAMPLES = {
    "1,32,32,32,32,3,3": [],
    "1,224,224,32,32,3,3": ["--n=1", "--h=224", "--w=224", "--c=32", "--k=32", "--r=3", "--s=3"],
}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("Passed.\n"), newline="")))


def benchmark_rows(batches):
    layers = rows_of((ROOT / "bench/shapes/cutlass09.csv").read_text())
    assert len(layers) == 17
    return [[row["name"], str(n), *(row[size] for size in "hwckrs")] for row in layers for n in batches]


def sizes_of(text):
    return [list(row.values())[:8] for row in rows_of(text)]


@pytest.mark.parametrize("sizes", EXAMPLES)
def test_example_commands(sizes):
    outcome = succeeded(warpknit("conv", *EXAMPLES[sizes]))
    header, row = outcome.stdout.splitlines()
    assert header == HEADER
    assert row.startswith(f"conv_1,{sizes},")
    assert [line.split(":")[0] for line in outcome.stderr.splitlines()] == ["problem", "device", "kernel"]
    assert "dtype=s4 out-dtype=s4" in outcome.stderr
    assert "pad=1,1,1,1 groups=1 mode=correlation alpha=1 beta=0" in outcome.stderr


def test_large_example_checks_a_stated_sample(build):
    if "libasan" in subprocess.check_output(["ldd", build / "warpknit"], text=True):
        pytest.skip("10^11 operations take minutes under a sanitizer")
    outcome = succeeded(conv(*LARGE_EXAMPLE))
    assert outcome.stdout.startswith(f"Passed.\n{HEADER}\nconv_1,32,224,224,128,256,1,1,")
    assert re.search(r"a sample of \d+ of the 411041792 elements", outcome.stderr)


@pytest.mark.parametrize("arguments", [*EXAMPLES.values(), LARGE_EXAMPLE])
def test_examples_take_the_gpu(gpu, arguments):
    outcome = succeeded(warpknit("conv", *arguments, "--ref-check", "--json", settings=gpu.settings))
    (result,) = outcome.results
    assert (result["device"], result["tensor_cores"], result["check"]) == ("cuda:0", True, "passed")


def test_benchmark_runs_batch_one_on_the_cpu():
    assert sizes_of(succeeded(conv("--benchmark")).stdout) == benchmark_rows([1])


def test_flags_override_the_benchmark():
    outcome = succeeded(conv("--benchmark", "--n=2", "--h=1", "--w=2", "--k=4", "--ref-check"))
    assert outcome.stdout.count("Passed.") == 1
    expected = [[name, "2", "1", "2", c, "4", r, s] for name, _, _, _, c, _, r, s in benchmark_rows([2])]
    assert sizes_of(outcome.stdout) == expected


@pytest.mark.timeout(180)  # 102 plans, compiled one after the other
def test_benchmark_runs_every_batch_on_the_gpu(gpu):
    outcome = succeeded(conv("--benchmark", "--device=cuda:0", settings=gpu.settings))
    assert sizes_of(outcome.stdout) == benchmark_rows([1, 32, 64, 128, 256, 512])


def test_benchmark_sweeps_the_batches_of_any_table(cuda, tmp_path):
    (tmp_path / "t.csv").write_text("n,c,k,h,w,r,s\n7,32,32,1,1,1,1\n")
    arguments = ["--benchmark", f"--shapes={tmp_path}/t.csv", "--device=cuda:0", "--ref-check"]
    outcome = succeeded(conv(*arguments, settings=cuda.settings))
    assert [int(row["N"]) for row in rows_of(outcome.stdout)] == [1, 32, 64, 128, 256, 512]


def test_rates_count_two_operations_a_product_and_every_tensor_once():
    arguments = [
        "--n",
        "2",
        "--h",
        "9",
        "--w",
        "8",
        "--c=6",
        "--k=4",
        "--groups=2",
        "--stride=2",
        "--dtype=f16",
    ]
    (row,) = rows_of(succeeded(conv(*arguments)).stdout)
    (result,) = succeeded(conv(*arguments, "--json")).results
    outputs = 2 * 5 * 4 * 4
    assert float(row["GFLOPs"]) * float(row["Runtime"]) * 1e6 == pytest.approx(2 * outputs * 27, rel=1e-4)
    assert result["gflops"] * result["runtime_ms"] * 1e6 == pytest.approx(2 * outputs * 27, rel=1e-4)
    moved = 2 * (2 * 9 * 8 * 6 + 4 * 27 + outputs)
    assert result["gbytes_per_s"] * result["runtime_ms"] * 1e6 == pytest.approx(moved, rel=1e-4)


@pytest.mark.parametrize(("arguments", "check"), [([], None), (["--ref-check"], "passed")])
def test_json_is_one_object(arguments, check):
    outcome = succeeded(conv(*SMALL, "--json", "--explain", *arguments))
    (result,) = outcome.results
    assert (result["name"], result["device"], result["check"]) == ("conv_1", "cpu", check)
    assert result["tensor_cores"] is False
    assert f"problem: {result['problem']}\n" in outcome.stderr
    assert f"kernel: family={result['family']} " in outcome.stderr
    assert "origin: model" in outcome.stderr


@pytest.mark.parametrize(
    ("tag", "field"),
    [("h100", "h100"), ('a,"b"\nc\\', 'a,"b"\nc\\'), ("=1+2", "'=1+2"), ("@x", "'@x"), ("größe", "größe")],
)
def test_a_tag_stays_text(tag, field):
    outcome = succeeded(conv(*SMALL, f"--tag={tag}"))
    assert outcome.stdout.startswith(f"Name,{HEADER}\n")
    assert [(row["Name"], row["Layer"]) for row in rows_of(outcome.stdout)] == [(field, "conv_1")]
    assert conv(*SMALL, f"--tag={tag}", "--json").results[0]["tag"] == tag


def test_json_survives_a_tag_that_is_not_utf8():
    assert conv(*SMALL, b"--tag=a\xffb", "--json").results[0]["tag"] == "a\ufffdb"


@pytest.mark.parametrize(
    ("arguments", "understood"),
    [
        ("--r=5 --s=4", "r=5 s=4 stride=1,1 dilation=1,1 pad=2,2,2,2"),
        ("--r=1 --s=7 --stride=2,3 --dilation=1,2", "stride=2,3 dilation=1,2 pad=0,3,0,3"),
        ("--pad=1,2", "pad=1,2,1,2"),
        ("--pad=0,1,2,3 --mode=convolution", "pad=0,1,2,3 groups=1 mode=convolution"),
        (
            "--d=4 --t=3 --stride=1,2,2",
            "d=4 h=9 w=8 c=3 k=5 t=3 r=3 s=3 stride=1,2,2 dilation=1,1,1 pad=1,1,1,1",
        ),
        ("--c=6 --k=9 --groups=3 --alpha -0.5 --beta=2", "groups=3 mode=correlation alpha=-0.5 beta=2"),
        ("--dtype=bf16 --out-dtype=s8", "dtype=bf16 out-dtype=s8"),
    ],
)
def test_geometry(arguments, understood):
    outcome = succeeded(conv("--h=9", "--w=8", "--c=3", "--k=5", "--ref-check", *arguments.split()))
    assert outcome.stdout.startswith("Passed.\n")
    assert understood in outcome.stderr


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_packed_filter_and_addend(target, dtype):
    arguments = [f"--device={target.device_name}", f"--dtype={dtype}", "--beta=1", "--pack-filter"]
    outcome = succeeded(conv(*SMALL, *arguments, "--ref-check", settings=target.settings))
    assert outcome.stdout.startswith("Passed.\n")
    assert f"device: {target.device_name} (" in outcome.stderr
    assert "the filter is packed once" in outcome.stderr


def test_the_gpu_refuses_a_row_and_runs_the_others(cuda, tmp_path):
    (tmp_path / "t.csv").write_text("name,c,k,h,w,r,s,groups\nodd,6,6,4,4,3,3,3\neven,32,32,4,4,1,1,1\n")
    arguments = ["--device=cuda:0", "--dtype=f16", "--family=conv_wgmma", f"--shapes={tmp_path}/t.csv"]
    outcome = conv(*arguments, "--json", settings=cuda.settings)
    assert outcome.status == 3
    assert [(result["name"], result["device"]) for result in outcome.results] == [("even", "cuda:0")]
    assert re.search(r"^error: odd \(line 2\): .*conv_wgmma.*--device=cpu$", outcome.stderr, re.MULTILINE)


def test_too_little_device_memory(cuda):
    conv("--device=cuda:0", "--n=100000000", settings=cuda.settings).assert_refused("memory", "cuda:0")


def test_pins_reach_the_planner():
    (free,) = succeeded(conv("--json")).results
    tile = re.search(r"tile=(\S+)", free["choice"])[1]
    pins = [f"--family={free['family']}", f"--tile={tile}"]
    assert f"tile={tile} split_k=2" in succeeded(conv(*pins, "--split-k=2", "--json")).results[0]["choice"]
    assert (
        f"tile={tile} split_k=2" in succeeded(conv(*pins, "--pin=split_k=2", "--json")).results[0]["choice"]
    )
    assert succeeded(conv(f"--pin={free['choice']}", "--json")).results[0]["choice"] == free["choice"]
    refused = conv("--family=conv_wgmma")
    assert (refused.status, refused.stdout) == (3, "")


@pytest.mark.parametrize(("rule", "used"), [("require", True), ("forbid", False)])
def test_the_flag_for_tensor_cores_overrides_the_environment(cuda, rule, used):
    settings = cuda.settings | {"WARPKNIT_TENSOR_CORES": "forbid" if used else "require"}
    arguments = [*SMALL, "--device=cuda:0", "--dtype=f16", f"--tensor-cores={rule}", "--json"]
    assert succeeded(conv(*arguments, settings=settings)).results[0]["tensor_cores"] is used


def test_comparing_with_and_without_tensor_cores(cuda):
    arguments = [*SMALL, "--device=cuda:0", "--dtype=f16", "--compare-tensor-cores", "--ref-check"]
    results = succeeded(conv(*arguments, "--json", settings=cuda.settings)).results
    assert [(one["tensor_cores"], one["check"]) for one in results] == [(True, "passed"), (False, "passed")]
    outcome = succeeded(conv(*arguments, settings=cuda.settings))
    assert outcome.stdout.startswith(f"Passed.\n{HEADER},TensorCores,Instruction\n")
    rows = [(row["TensorCores"], row["Instruction"]) for row in rows_of(outcome.stdout)]
    assert rows == [("true", results[0]["instruction"]), ("false", results[1]["instruction"])]
    assert re.search(r"^compare: \S+ ms with Tensor Cores and \S+ ms without", outcome.stderr, re.MULTILINE)


def test_the_cpu_has_no_tensor_cores_to_compare():
    outcome = conv("--compare-tensor-cores")
    assert (outcome.status, outcome.stdout) == (3, "")
    conv("--compare-tensor-cores", "--tensor-cores=auto").assert_refused("cannot go with --tensor-cores")


def test_tuning_is_remembered(tmp_path):
    settings = {"WARPKNIT_TUNING_FILE": str(tmp_path / "tuning.txt")}
    (tuned,) = succeeded(conv("--tune", "--tune-candidates=2", "--json", settings=settings)).results
    (later,) = succeeded(conv("--workspace-limit=1GiB", "--json", settings=settings)).results
    assert (tuned["origin"], later["origin"]) == ("tuner", "record")
    assert later["choice"] == tuned["choice"]


def saved_workspace(folder, *arguments):
    succeeded(conv("--save-workspace", *arguments, cwd=folder))
    return {path.stem.split("_")[-1]: np.load(path) for path in folder.glob("conv_1_*.npy")}


def test_the_workspace_is_seeded_and_holds_the_operands_of_the_result(tmp_path):
    saved = saved_workspace(tmp_path, *SMALL, "--c=33", "--k=7", "--beta=1")
    assert sorted(saved) == ["addend", "filter", "input", "output"]
    assert {array.dtype for array in saved.values()} == {np.dtype(np.int8)}
    sums = correlate(saved["input"], saved["filter"], pad=1)
    np.testing.assert_array_equal(saved["output"], np.clip(sums + saved["addend"], -8, 7))
    again = saved_workspace(tmp_path, *SMALL, "--c=33", "--k=7", "--beta=1")
    np.testing.assert_array_equal(again["input"], saved["input"])


@pytest.mark.parametrize(
    ("arguments", "highest"),
    [
        ("", 7),
        ("--r=1 --s=1", 7),
        ("--c=512", 7),
        ("--alpha=0.01", 7),
        ("--beta=1", 7),
        ("--dtype=s8", 127),
        ("--dtype=s8 --c=512", 127),
        ("--dtype=f16 --out-dtype=s4", 7),
        ("--dtype=s8 --out-dtype=f16", 65504),
    ],
)
def test_random_results_neither_saturate_nor_vanish(tmp_path, arguments, highest):
    y = saved_workspace(tmp_path, "--h=12", "--w=12", *arguments.split())["output"].astype(np.float64)
    assert np.mean(np.abs(y) >= highest) < 0.1
    assert np.mean(y == 0) < 0.4


def test_the_suggested_alpha_checks_the_full_range(tmp_path):
    alpha = re.search(r"(--alpha=\S+) checks the full range", conv(*SMALL, "--ref-check").stderr)[1]
    assert "note" not in succeeded(conv(*SMALL, "--ref-check", alpha)).stderr
    values, counts = np.unique(saved_workspace(tmp_path, alpha)["input"], return_counts=True)
    assert list(values) == list(range(-8, 8))
    assert counts.max() < 1.3 * counts.min()


@pytest.mark.parametrize(("alpha", "words"), [(100, "results saturate"), (1e-6, "round to zero")])
def test_a_check_that_proves_little_says_so(alpha, words):
    assert words in succeeded(conv(*SMALL, "--ref-check", f"--alpha={alpha}")).stderr


FAULTY_RUN = """
#include <dlfcn.h>
#include <stdlib.h>
#include <warpknit.h>

wk_status wk_conv_run(const wk_plan *plan, const wk_conv_args *args, void *workspace, wk_stream stream)
{
    __typeof__(wk_conv_run) *real = dlsym(RTLD_NEXT, "wk_conv_run");
    float *element = (float *)args->y + atoi(getenv("SKIPPED_ELEMENT"));
    const float before = *element;
    const wk_status status = real(plan, args, workspace, stream);
    *element = before;
    return status;
}
"""


def test_a_failed_check_names_the_element_and_keeps_the_old_output(tmp_path):
    """The program runs on a library that leaves one element unwritten."""
    fault = tmp_path / "fault.so"
    compiler = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/include", "-xc", "-", "-o", fault]
    subprocess.run(compiler, input=FAULTY_RUN, text=True, check=True)
    settings = {
        "LD_PRELOAD": str(fault),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "SKIPPED_ELEMENT": str(np.ravel_multi_index((1, 4, 2, 7), (2, 6, 5, 32))),
    }
    (tmp_path / "y.npy").write_text("old")
    arguments = [*SMALL, "--n=2", "--dtype=f32", "--ref-check", "--output=y.npy"]

    outcome = conv(*arguments, settings=settings, cwd=tmp_path)
    assert outcome.status == 1
    assert outcome.stdout.startswith(f"Failed.\n{HEADER}\n")
    assert re.search(r"1 wrong; the first, at n=1 k=7 p=4 q=2, is -?nan and should be", outcome.stderr)

    outcome = conv(*arguments, "--json", "--save-workspace", settings=settings, cwd=tmp_path)
    assert (outcome.status, outcome.results[0]["check"]) == (1, "failed")
    assert np.isnan(np.load(tmp_path / "conv_1_2x6x5x32x32x3x3_output.npy")).sum() == 1
    assert (tmp_path / "y.npy").read_text() == "old"
