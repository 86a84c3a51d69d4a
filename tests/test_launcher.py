"""Users' own kernels, launched: arguments, shapes, the cache, tuning and the macro."""

import ctypes
import itertools
import os
from ctypes import c_bool, c_byte, c_double, c_float, c_int, c_int64, c_short

import numpy as np
import pytest

from compiler import STRICT, output_of
from support.python import header
from support.python.binding import Error, Status
from support.python.launcher import Kernel, Module, module_desc, strings, xyz
from targets import BUILD, ROOT
from toolkit import unsanitized
from user_kernels import INSTANCES, SOURCE, OnDevice, needs_cxx, refused

pytestmark = needs_cxx

X = np.arange(100, dtype=np.float32)


class Affine(ctypes.Structure):
    _fields_ = (("a", c_float), ("b", c_double))


@pytest.fixture
def module(cuda):
    with Module.load(cuda.device, code=SOURCE, instances=INSTANCES) as loaded:
        yield loaded


def check_saxpy(device, module):
    with OnDevice.of(device, X) as x, OnDevice.of(device, X[::-1].copy()) as y:
        module.kernel("saxpy").launch(4, 32, c_float(3), x, y, c_int(99))
        assert y.read().tolist() == [*(3 * X + X[::-1])[:99], 0]


def sanitizer_runs(device):
    """The driver's way to count parameters is a refused call, so this needs --report-api-errors no."""
    with Module.load(device, code=SOURCE) as module:
        check_saxpy(device, module)


def test_a_kernel_runs(cuda, module):
    check_saxpy(cuda.device, module)
    module.kernel("idle").launch(1, 1)
    cuda.device.synchronize()


def test_each_axis_of_the_grid_and_the_block_arrives(cuda, module):
    expected = np.moveaxis(np.indices((4, 3, 2, 2, 5, 7), np.int32), 0, -1).copy()
    with OnDevice.of(cuda.device, np.zeros_like(expected)) as out:
        module.kernel("places").launch((2, 3, 4), (7, 5, 2), out)
        np.testing.assert_array_equal(out.read(), expected)


def test_arguments_of_every_width_arrive(cuda, module):
    with OnDevice.of(cuda.device, np.zeros(6)) as out:
        values = c_byte(-3), c_short(-300), c_int64(2**40), Affine(0.5, 0.1), c_bool(True)
        module.kernel("widths").launch(1, 1, out, *values)
        assert out.read().tolist() == [-3, -300, 2**40, 0.5, 0.1, 1]


def test_instances_are_found_as_they_were_written(cuda, module):
    for name, expected in zip(INSTANCES, [np.int32([7]), np.float32([3])], strict=True):
        with OnDevice.of(cuda.device, np.zeros_like(expected)) as out:
            module.kernel(name).launch(1, 1, out)
            assert out.read() == expected


def test_wrong_launches_are_refused_and_do_nothing(cuda, module):
    saxpy, most = module.kernel("saxpy"), cuda.device.info().shared_bytes_per_block
    with OnDevice.of(cuda.device, X) as y:
        right = c_float(3), y, y, c_int(100)
        for blocks, threads, values, shared, words in [
            (4, 32, right[:3], 0, "saxpy is given 3 arguments; it takes 4, of 4, 8, 8, 4 bytes"),
            (4, 32, (*right, y), 0, "given 5 arguments"),
            (4, 32, (c_double(3), *right[1:]), 0, "argument 1 of saxpy, counted from 1, has 8 bytes"),
            (4, 32, (*right[:3], c_int64(100)), 0, "argument 4 of saxpy"),
            (-1, 32, right, 0, "a grid of -1x1x1"),
            (2**32 + 1, 32, right, 0, "a grid of 4294967297x1x1"),
            ((1, 65536), 32, right, 0, "a grid of 1x65536x1"),
            (4, 0, right, 0, "blocks of 0x1x1"),
            (4, (64, 32), right, 0, "blocks of 64x32x1"),
            (4, (1, 1, 65), right, 0, "64 along z"),
            (4, 32, right, most + 1, f"0 to {most}"),
            (4, 32, right, -1, "-1 bytes"),
        ]:
            with refused(Status.ERR_INVALID, words):
                saxpy.launch(blocks, threads, *values, shared=shared)
        saxpy.launch((4, 0), 32, *right)
        np.testing.assert_array_equal(y.read(), X)
        saxpy.launch(4, 32, *right, shared=most)
        np.testing.assert_array_equal(y.read(), 4 * X)


def test_wrong_descriptors_are_refused(cuda, cpu, tmp_path):
    for fields, words in [
        ({}, "both NULL"),
        ({"path": tmp_path / "absent.cu"}, "absent.cu cannot be read: No such file"),
        ({"path": tmp_path}, "Is a directory"),
        ({"code": ""}, "is empty"),
        ({"code": b"a\0b\0"}, "neither text"),
        ({"path": BUILD / "libwarpknit.so"}, "for the host"),
        ({"code": SOURCE, "include_folders": [tmp_path / "absent"]}, "absent"),
        ({"code": SOURCE, "headers": ["alone.h"]}, "alone.h"),
        ({"code": "// PTX\n.version 8.0", "defines": ["A=1"]}, "takes no defines"),
    ]:
        with refused(Status.ERR_INVALID, words):
            Module.load(cuda.device, **fields)
    with refused(Status.ERR_UNSUPPORTED, "needs a GPU"):
        Module.load(cpu.device, code=SOURCE)
    with refused(Status.ERR_COMPILE, "mine.cu", "no_such_name"):
        Module.load(cuda.device, "mine.cu", "__global__ void k() { no_such_name = 1; }")


def test_occupancy_falls_with_shared_memory(cuda, module):
    saxpy, info = module.kernel("saxpy"), cuda.device.info()
    blocks, share = saxpy.occupancy(250)
    assert blocks >= 4
    assert 0.5 <= share <= 1
    assert saxpy.occupancy(250, info.shared_bytes_per_block) == (1, pytest.approx(share / blocks))
    assert saxpy.occupancy(256) == (blocks, share)
    with refused(Status.ERR_INVALID, "2048"):
        saxpy.occupancy(2048)


# ---- The cache -------------------------------------------------------------------------------------------


def value_of(device, *arguments, **fields):
    with Module.load(device, *arguments, **fields) as module, OnDevice.of(device, np.int32([0])) as out:
        module.kernel().launch(1, 1, out)
        return out.read()[0]


STORE = "\n__global__ void store(int *out) { *out = VALUE; }\n"


def test_the_cache_follows_what_the_source_includes(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPKNIT_CACHE", str(tmp_path / "cache"))
    early, late, source = tmp_path / "early", tmp_path / "late", tmp_path / "store.cu"
    for folder in early, late, late / "deep":
        folder.mkdir()
    source.write_text("  #  include <deep/outer.h>" + STORE)
    (late / "deep/outer.h").write_text('#pragma once\n#include "../deep/outer.h"\n#include "inner.h"\n')
    inner = late / "deep/inner.h"

    def value(base=0):
        return value_of(cuda.device, source, include_folders=[early, late], defines=[f"BASE={base}"])

    def entries():
        return {(entry, entry.stat().st_ino) for entry in (tmp_path / "cache").iterdir()}

    inner.write_text("#define VALUE (BASE + 1)\n")
    assert value() == 1
    first, written = entries(), inner.stat()
    assert value() == 1
    assert entries() == first != set()
    inner.write_text("#define VALUE (BASE + 2)\n")
    os.utime(inner, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert value() == 2
    assert value(10) == 12
    (early / "deep").mkdir()
    (early / "deep/outer.h").write_text("#define VALUE 3\n")
    assert value() == 3


@pytest.mark.parametrize("way", ["macro", "option", "query", "memory"])
def test_the_cache_is_not_fooled_by_an_unusual_include(cuda, tmp_path, way):
    def value(number):
        text = f"#define VALUE {number}\n"
        if way != "query" or number == 2:
            (tmp_path / "value.h").write_text(text)
        code, fields = {
            "macro": ('#define FILE "value.h"\n#include FILE', {"include_folders": [tmp_path]}),
            "option": ('#include "value.h"', {"options": [f"-I{tmp_path}"]}),
            "query": (
                '#if __has_include("value.h")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif',
                {"include_folders": [tmp_path]},
            ),
            "memory": ('#include "value.h"', {"headers": ["other.h", "", "value.h", text]}),
        }[way]
        return value_of(cuda.device, code=code + STORE, **fields)

    assert [value(1), value(2)] == [1, 2]


# ---- Tuning ----------------------------------------------------------------------------------------------

TUNED = """
static_assert(WASTE >= 0, "no negative waste");
__global__ void twice(const float *x, float *y, int n)
{
    for (int i = 0; i < EACH; i++) {
        const int at = (blockIdx.x * blockDim.x + threadIdx.x) * 2 + i;
        for (int again = 0; again <= WASTE && at < n; again++)
            ((volatile float *)y)[at] = FACTOR * x[at];
    }
}
"""


def tune(target, constants, block_sizes=(), x=None, y=None):
    """The winner, and each trial's failure."""
    heard = {}

    def launch(_context, trial, stream):
        threads = trial[0].threads.x
        try:
            Kernel(target.library, trial[0].kernel).launch(
                -(-50 // threads), threads, x, y, c_int(100), stream=stream
            )
        except Error as error:
            return error.status
        return Status.OK

    def check(context, trial, stream):
        y.write(-X, stream)
        return launch(context, trial, stream) != Status.OK or bool((y.read(stream) == 2 * X).all())

    def visit(_context, trial, failure):
        heard[(*trial[0].constants[:2], trial[0].threads.x)] = failure and failure.decode()

    desc = header.TuneDesc(
        module=ctypes.pointer(module_desc(code=TUNED, defines=["FACTOR=2"])),
        constants=strings(constants),
        block_sizes=(header.Xyz * len(block_sizes))(*map(xyz, block_sizes)),
        block_size_count=len(block_sizes),
        launch=header.TrialLauncher(launch),
        check=header.TrialChecker(check),
        visit=header.TrialVisitor(visit),
    )
    handle, best = ctypes.c_void_p(), header.Trial()
    target.library.call("kernel_tune", target.device.handle, desc, None, handle, best)
    with Module(target.library, handle.value):
        assert check(None, [best], 0)
    return best, heard


def test_tuning_leaves_out_what_fails(cuda):
    with OnDevice.of(cuda.device, X) as x, OnDevice.of(cuda.device, X) as y:
        best, heard = tune(cuda, ["EACH=1,2", "WASTE=-1,0"], [2048, 32, 64], x, y)
        with refused(Status.ERR_INVALID, "no trial", "failed its check"):
            tune(cuda, ["EACH=1", "WASTE=0"], [32], x, y)
    assert list(heard) == list(itertools.product([1, 2], [-1, 0], [2048, 32, 64]))
    assert [trial for trial, failure in heard.items() if not failure] == [(2, 0, 32), (2, 0, 64)]
    assert "no negative waste" in heard[2, -1, 64]
    assert "2048x1x1" in heard[2, 0, 2048]
    assert "check" in heard[1, 0, 32]
    assert not heard[(*best.constants[:2], best.threads.x)]
    assert best.microseconds > 0


def test_tuning_takes_the_kernel_that_does_least(gpu):
    with OnDevice.of(gpu.device, X) as x, OnDevice.of(gpu.device, X) as y:
        best, _ = tune(gpu, ["EACH=2", "WASTE=5000,0,9000"], [32], x, y)
    assert best.constants[1] == 0


@pytest.mark.parametrize("constant", ["EACH", "=1", "EACH=", "EACH=1,", "EACH=1,x", "EACH=1.5"])
def test_constants_must_be_lists_of_integers(sim, constant):
    with refused(Status.ERR_INVALID, f'desc->constants[0] is "{constant}"'):
        tune(sim, [constant])


# ---- From C and C++ --------------------------------------------------------------------------------------

PROGRAM = r"""
#include <warpknit.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) if ((call) != WK_OK) return printf("%s", wk_last_error()), 1
struct affine { float a; double b; };

int main(int argc, char **argv)
{
    const char *const instances[] = {"fill<int, 7>", "fill<float, 2 + 1>", NULL};
    wk_module_desc desc = WK_MODULE_DESC_INIT;
    wk_device *device;
    wk_module *module;
    const wk_kernel *widths, *idle;
    void *out;
    double got[6];
    desc.code = argv[argc - 1];
    desc.instances = instances;
    CHECK(wk_device_open("cuda", &device));
    CHECK(wk_module_load(device, &desc, &module));
    CHECK(wk_module_get_kernel(module, "widths", &widths));
    CHECK(wk_module_get_kernel(module, "idle", &idle));
    CHECK(wk_allocate(device, sizeof got, &out));

    const struct affine d = {0.5F, 0.25};
    const signed char a = -3;
    short b = 7;
    const size_t blocks = 1;
    CHECK(WK_LAUNCH(idle, blocks, 32U, 0, NULL));
    CHECK(WK_LAUNCH(widths, wk_xyz_of(1, 1, 1), 1, sizeof got, NULL, out, a, b++, 1LL << 40, d, (bool)true));
    CHECK(wk_download(device, got, out, sizeof got, NULL));
    printf("%g %g %.0f %g %g %g %d\n", got[0], got[1], got[2], got[3], got[4], got[5], b);

    WK_LAUNCH(widths, 1, 1, 0, NULL, got, a, b, 5, d, (bool)true); /* an array is a pointer, and 5 an int */
    puts(wk_last_error());
    WK_LAUNCH(idle, 1, 1, 0, NULL, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16);
    puts(wk_last_error());
#ifdef __cplusplus
    const struct { unsigned x, y, z; } dim3 = {2, 3, 65};
    WK_LAUNCH(idle, dim3, dim3, 0, nullptr);
#else
    WK_LAUNCH(idle, 1, wk_xyz_of(2, 3, 65), 0, NULL);
#endif
    puts(wk_last_error());
}
"""


@unsanitized
@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c11"), ("c++", "c++11")])
def test_the_macro_launches_in_one_line(cuda, tmp_path, compiler, standard):
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = [*STRICT, f"-std={standard}", "-I", ROOT / "include", f"-Wl,-rpath,{BUILD}"]
    output_of(compiler, *flags, tmp_path / "main.c", BUILD / "libwarpknit.so", "-o", tmp_path / "main")
    values, size, count, block = output_of(tmp_path / "main", SOURCE, env=cuda.environment).splitlines()
    assert values == f"-3 7 {2**40} 0.5 0.25 1 8"
    assert size.startswith("argument 4 of widths")
    assert "given 16 arguments; it takes 0" in count
    assert "2x3x65" in block


# ---- The driver ------------------------------------------------------------------------------------------


def test_a_launch_makes_only_the_driver_calls_that_it_must(sim):
    driver = ctypes.CDLL(sim.settings["WARPKNIT_DRIVER"])
    with Module.load(sim.device, code=SOURCE, instances=INSTANCES) as module:
        idle, before = module.kernel("idle"), driver.wk_sim_call_count()
        idle.launch(1, 1)
        assert driver.wk_sim_call_count() - before == len(["current context", "push", "launch", "pop"])


def test_a_failure_of_any_driver_call_leaves_nothing_behind(sim):
    driver = ctypes.CDLL(sim.settings["WARPKNIT_DRIVER"])
    handles, before = driver.wk_sim_live_handles(), driver.wk_sim_call_count()

    def use():
        with Module.load(sim.device, code=SOURCE, instances=INSTANCES) as module:
            module.kernel("widths").occupancy(32)
            module.kernel("idle").launch(1, 1)
            return driver.wk_sim_call_count()

    for nth in range(1, use() - before + 1):
        driver.wk_sim_fail_call(c_int64(nth))
        with refused(Status.ERR_DEVICE, "told to fail"):
            use()
        assert driver.wk_sim_live_handles() == handles
