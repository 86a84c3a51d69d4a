"""warpknit launch."""

import numpy as np
import pytest

from commands import succeeded, warpknit
from user_kernels import needs_cxx

pytestmark = needs_cxx

SOURCE = """
#include "step.h"
__global__ void add(float a, const float *x, float *y, int n)
{
    const int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i] + STEP * TIMES;
}
__global__ void copy(const unsigned char *from, unsigned char *to, int bytes, const int *absent)
{
    for (int i = 0; i < bytes && !absent; i++)
        to[i] = from[i];
}
template <class T> __global__ void store(T value, T *out) { *out = value; }
"""
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launch")
    (folder / "headers").mkdir()
    (folder / "headers" / "step.h").write_text("#define STEP (BASE + 1)\n")
    (folder / "kernels.cu").write_text(SOURCE)
    return folder / "kernels.cu"


@pytest.fixture
def launch(cuda, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    flags = [f"--include={source.parent / 'headers'}", "--define=BASE=4", "--define", "TIMES=2"]
    return lambda kernel, *arguments: warpknit(
        "launch", source, kernel, *flags, "--grid=1", "--block=1", *arguments, settings=cuda.settings
    )


@pytest.mark.parametrize("timing", [[], ["--perf-check"], ["--iterations=3"]])
def test_the_outputs_are_those_of_one_launch(launch, timing):
    arguments = [
        "f32:1.5",
        "in:x.npy",
        "inout:x.npy:y.npy",
        "i32:23",
        "--grid=2,3",
        "--block=4",
        "--shared=1K",
        "--json",
    ]
    (result,) = succeeded(launch("add", *arguments, *timing)).results
    expected = 2.5 * X + 10
    expected[-1, -1, -1] = 23
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)
    np.testing.assert_array_equal(np.load("x.npy"), X)
    assert (result["name"].partition("(")[0], result["shared_bytes"]) == ("add", 1024)
    assert [result[key] for key in ["problem", "family", "tensor_cores", "gflops", "check"]] == [None] * 5
    assert all(result[key] > 0 for key in ["registers", "blocks_per_processor", "occupancy", "runtime_ms"])


def test_an_output_starts_as_zeros_and_the_report_is_csv(launch):
    outcome = succeeded(launch("add", "f32:0", "in:x.npy", "out:a:b.npy:f32:3x1", "s32:1"))
    assert np.load("a:b.npy").tolist() == [[10], [0], [0]]
    assert outcome.stdout.startswith(
        "Kernel,Registers,SharedBytes,LocalBytes,BlocksPerProcessor,Occupancy,Runtime\n"
    )
    assert "input: x.npy, as f32 (2, 3, 4)" in outcome.stderr


@pytest.mark.parametrize(
    ("array", "given", "saved", "expected"),
    [
        (np.int64([2**62 + 1, -3]), "", "i64:2", None),
        (np.asfortranarray(X / 7, ">f8"), "", "f64:2x3x4", np.asfortranarray(X / 7, ">f8").astype("<f8")),
        (np.uint16([65535, 1]), "", "u16:2", None),
        (np.array([True, False]), "", "bool:2", None),
        (np.zeros((0, 3), np.float16), "", "f16:0x3", None),
        (np.float64([1 / 3, 2]), ":f32", "f32:2", np.float32([1 / 3, 2])),
        (np.int64([-128, 127]), ":i8", "i8:2", np.int8([-128, 127])),
        (np.float32([1, 1 + 2**-9, -3]), ":bf16", "u16:3", np.uint16([0x3F80, 0x3F80, 0xC040])),
        (np.uint8([0x38, 0x7E]), "", "f8e4m3:2", np.float32([1, 448])),
    ],
)
def test_arrays_travel_bit_for_bit_unless_they_name_a_type(launch, array, given, saved, expected):
    expected = array if expected is None else expected
    np.save("a.npy", array)
    size = min(array.nbytes, expected.nbytes)
    succeeded(launch("copy", f"in:a.npy{given}", f"out:b.npy:{saved}", f"i32:{size}", "null"))
    np.testing.assert_array_equal(np.load("b.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("c_type", "argument", "expected"),
    [
        ("long long", "i64:-9223372036854775808", np.int64(-(2**63))),
        ("long long", "u64:0xffffffffffffffff", np.uint64(2**64 - 1)),
        ("long long", "f64:0.1", np.float64(0.1)),
        ("short", "f16:-2.5", np.float16(-2.5)),
        ("short", "i16:-010", np.int16(-10)),
    ],
)
def test_scalars_arrive_in_a_template(launch, c_type, argument, expected):
    succeeded(launch(f"store<{c_type}>", argument, f"out:y.npy:{argument.partition(':')[0]}:1"))
    np.testing.assert_array_equal(np.load("y.npy"), np.array([expected]), strict=True)


def test_wrong_input_is_refused_and_nothing_is_saved(launch, tmp_path):
    right = ["f32:1", "in:x.npy", "out:y.npy:f32:4", "i32:1"]
    np.save("large.npy", np.float32([300, 0.5]))
    for last, words in [
        *(
            (number, "must give a number")
            for number in ["i32:2147483648", "i32:1.5", "i32:", "u8:-1", "bool:2", "f16:1e9"]
        ),
        *(
            (text, "must be in:FILE")
            for text in ["5", "q32:1", "in:", "out:y.npy:f32", "out:y.npy:f32:4x", "out::f32:1"]
        ),
        ("inout:x.npy", "must be in:FILE"),
        ("in:absent.npy", "absent.npy"),
        ("in:large.npy:u8", "holds 300"),
        ("in:large.npy:i32", "holds 0.5"),
        ("out:absent/y.npy:f32:1", "absent/y.npy"),
        ("out:z.npy:f32:4000000000x4000000000x4", "too large"),
        ("out:same.npy:f32:1 out:./same.npy:f32:1", "two outputs are both ./same.npy"),
        ("i32:1 --grid=1,65536", "--grid is '1,65536'"),
        ("i64:1", "argument 4 of add"),
        ("--json", "is given 3 arguments; it takes 4"),
    ]:
        launch("add", *right[:3], *last.split()).assert_refused(words)
    launch("add", *right, "--block=2000").assert_refused("2000x1x1")
    launch("add", *right, "--grid=1,1,1,1").assert_refused("three axes")
    launch("ad", *right).assert_refused('no kernel "ad"', "add", "copy")
    launch("add", *["null"] * 65).assert_refused("more than 64")
    launch("add", *right, "--device=cpu").assert_refused("needs a GPU", status=3)
    warpknit("launch", "k.cu").assert_refused("a kernel's name")
    warpknit("launch", "k.cu", "k").assert_refused("--grid is needed")
    broken = launch("add", *right, "--define=TIMES=no_such_name")
    assert broken.status == 2
    assert "no_such_name" in broken.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["large.npy", "x.npy"]


def test_a_kernel_that_faults_saves_nothing(launch, tmp_path):
    outcome = launch("add", "f32:1", "null", "out:y.npy:f32:4", "i32:1")
    assert (outcome.status, outcome.stdout) == (4, "")
    assert not (tmp_path / "y.npy").exists()


@pytest.mark.parametrize(
    ("given", "words"), [("", "as float64, NumPy's default"), (":f32", "from float64 to f32")]
)
def test_float64_gets_a_note(launch, given, words):
    np.save("d.npy", np.ones(2))
    assert words in succeeded(launch("add", "f32:0", f"in:d.npy{given}", "null", "i32:0")).stderr
