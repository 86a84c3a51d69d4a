"""Every operation takes NumPy's default types, refuses a bad file by its flag, and writes whole files."""

import csv
import io
import os
import resource

import numpy as np
import pytest

from commands import integers, save, succeeded, warpknit

X, ROW, W = integers(2, 4, 4, 8), integers(8), integers(8, 1, 1, 8)
ATTENDED = {"query": X, "key": X + 1, "value": X - 1}
# A command line that ends in a result's flag, and its files.
RUNS = {
    "conv --dtype=f32 --output": {"input": X, "filter": W, "bias": ROW, "addend": X, "scale": ROW},
    "conv --pass=data-gradient --output": {"grad-output": X, "filter": W},
    "conv --pass=weight-gradient --output": {"grad-output": X, "input": X},
    "conv --pass=bias-gradient --output": {"grad-output": X},
    "gemm --dtype=f32 --trans-b --output": {"a": X, "b": X},
    "map --op=square --dtype=f32 --output": {"input": X},
    "convert --out-dtype=f16 --output": {"input": X, "scale": ROW},
    "permute --dtype=f32 --output": {"input": X},
    "reduce --axes=1 --output": {"input": X},
    "reduce --op=argmax --axes=1 --output": {"input": X},
    "histogram --range=-4,4 --output": {"input": X},
    "pool --window=2 --output": {"input": X},
    "softmax --pass=gradient --output": {"input": X, "grad-output": X + 1},
    "norm --output": {"input": X, "scale": ROW, "bias": ROW},
    "attention --output": ATTENDED,
    "attention --pass=gradient --grad-key": {**ATTENDED, "grad-output": X},
}


def run(folder, line, arrays, *more, **options):
    *words, result = line.split()
    flags = [f"{result}=y.npy", *save(folder, **arrays), "--device=cpu", *more]
    return warpknit(*words, *flags, cwd=folder, **options)


def result_of(folder, line, arrays, *more):
    outcome = succeeded(run(folder, line, arrays, *more))
    return np.load(folder / "y.npy"), outcome.stderr


@pytest.mark.parametrize("line", RUNS)
def test_float64_and_int64_give_the_result_of_float32(tmp_path, line):
    expected, said = result_of(tmp_path, line, RUNS[line])
    assert "note" not in said
    for kind in ">f8", "<i8":
        arrays = {flag: np.asfortranarray(array, kind) for flag, array in RUNS[line].items()}
        got, said = result_of(tmp_path, line, arrays)
        np.testing.assert_array_equal(got, expected, strict=True)
        assert said.count(f"was converted from {np.dtype(kind).name}") >= len(arrays) - ("convert" in line)


@pytest.mark.parametrize("line", RUNS)
def test_a_failure_leaves_the_old_result(tmp_path, line):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (140, 140))

    (tmp_path / "y.npy").write_text("old")
    flag, array = [*RUNS[line].items()][-1]
    run(tmp_path, line, RUNS[line] | {flag: array.astype(object)}).assert_refused(
        f"--{flag}=", "object array"
    )
    run(tmp_path, line, RUNS[line] | {flag: np.full(array.shape, 1e300)}).assert_refused(
        f"--{flag}=", "1e+300"
    )
    assert run(tmp_path, line, RUNS[line], preexec_fn=limit_files).status == 4
    assert {*os.listdir(tmp_path)} == {f"{name}.npy" for name in ["y", *RUNS[line]]}
    assert (tmp_path / "y.npy").read_text() == "old"


def test_bytes_stay_bytes_where_the_operation_takes_them(tmp_path):
    x = np.uint8([[[3], [200], [7]]])
    for line, expected in [
        ("reduce --op=max --output", np.uint8(200)),
        ("reduce --output", np.float32(210)),
        ("pool --global --output", np.uint8([[[200]]])),
        ("pool --global --kind=average --output", np.float32([[[70]]])),
        ("histogram --bins=2 --range=0,256 --output", np.int64([2, 1])),
    ]:
        np.testing.assert_array_equal(result_of(tmp_path, line, {"input": x})[0], expected, strict=True)


def test_default_types_give_way_to_another_files_floats(tmp_path):
    arrays = {"query": X.astype("f8"), "key": X.astype("f2"), "value": X.astype("i8")}
    assert result_of(tmp_path, "attention --output", arrays)[0].dtype == np.float16
    np.save(tmp_path / "b.npy", np.float32(0.5))
    y, _ = result_of(tmp_path, "map --op=add --output", {"input": np.arange(2)}, "--input=b.npy")
    np.testing.assert_array_equal(y, np.float32([0.5, 1.5]), strict=True)


def test_integers_that_a_double_cannot_hold(tmp_path):
    x = [2**53 + 1, 2**63 - 1]
    assert result_of(tmp_path, "convert --output", {"input": np.uint64(x)})[0].tolist() == x
    assert "rounded 2 of" in result_of(tmp_path, "convert --dtype=f32 --output", {"input": np.int64(x)})[1]
    for beyond in np.uint64(2**63), np.float64(2**63):
        run(tmp_path, "convert --dtype=s64 --output", {"input": beyond}).assert_refused("s64 holds")


@pytest.mark.parametrize(
    ("line", "arrays", "words"),
    [
        ("gemm --output", {"a": np.full(3, 100), "b": np.full(3, 100)}, "--out-dtype=s32"),
        ("map --alpha=-1 --output", {"input": np.int64([2**24 + 1])}, "beyond 2^24"),
        ("softmax --iterations=5 --output", {"input": X}, "only with --perf-check"),
    ],
)
def test_what_would_surprise_gets_a_note(tmp_path, line, arrays, words):
    assert words in result_of(tmp_path, line, arrays)[1]


def test_a_mask_may_come_from_a_pipe_but_not_as_integers(tmp_path):
    mask, saved = np.tri(4, dtype=bool), io.BytesIO()
    np.save(saved, mask)
    expected, _ = result_of(tmp_path, "attention --causal --output", ATTENDED)
    succeeded(run(tmp_path, "attention --output", ATTENDED, "--mask=/dev/stdin", input=saved.getvalue()))
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=1e-6)
    run(tmp_path, "attention --output", ATTENDED | {"mask": mask * 1}).assert_refused("int64", "as bool")


@pytest.mark.parametrize("line", ["gemm --m=1 --n=1", "softmax", "pool --global", "attention --keys=1"])
def test_the_flags_of_every_operation_need_no_others_and_a_tag_stays_text(line):
    flags = ["--device=cpu", "--dtype=tf32", "--iterations=1", '--tag=@a,"b"\x1b[2J\r']
    (row,) = csv.DictReader(io.StringIO(succeeded(warpknit(*line.split(), *flags)).stdout))
    assert row["Name"] == '\'@a,"b"?[2J?'
