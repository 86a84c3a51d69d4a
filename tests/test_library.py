"""The library as a linker and a compiler see it."""

import os
import re
import shutil

import pytest

from compiler import compile_and_run, output_of
from support.python.header import FUNCTIONS

PROGRAM = """
#include <warpknit.h>

#include <stdio.h>

int main(void)
{
    const int64_t shape[] = {1, 1, 1};
    const wk_tensor one = wk_tensor_contiguous(WK_F32, 3, shape);
    const float x = 6, w = 7;
    float y = 0;
    wk_epilogue epilogue = WK_EPILOGUE_INIT;
    wk_plan_options options = WK_PLAN_OPTIONS_INIT;
    wk_conv_desc desc = WK_CONV_DESC_INIT;
    wk_conv_args args = WK_CONV_ARGS_INIT;
    wk_device *device = NULL;
    desc.x = desc.w = desc.y = &one;
    desc.epilogue = &epilogue;
    args.x = &x;
    args.w = &w;
    args.y = &y;
    if (wk_device_open("cpu", &device) || wk_conv(device, &desc, &args, &options, NULL))
        return printf("%s", wk_last_error());
    wk_device_close(device);
    printf("%g %s %d.%d.%d", y, wk_version(), WK_VERSION_MAJOR, WK_VERSION_MINOR, WK_VERSION_PATCH);
    return 0;
}
"""


@pytest.fixture(autouse=True)
def as_shipped(build):
    if "sanitized" in build.name:
        pytest.skip("sanitizers add symbols, size and libraries")


def symbols(*arguments):
    return set(
        re.findall(r"^(\S+) [A-Z] ", output_of("nm", "-P", "--defined-only", *arguments), re.MULTILINE)
    )


def test_the_shared_library_exports_the_header_and_nothing_else(build):
    assert symbols("--dynamic", build / "libwarpknit.so") == {f"wk_{name}" for name in FUNCTIONS}


def test_the_static_library_takes_no_name_without_the_prefix(build):
    names = symbols("--extern-only", build / "libwarpknit.a")
    assert "wk_conv" in names
    assert {name for name in names if not name.startswith("wk_")} == set()


def test_the_library_needs_only_the_c_library(build):
    needed = re.findall(r"\(NEEDED\).*\[([^.]+)", output_of("readelf", "--dynamic", build / "libwarpknit.so"))
    assert {name for name in needed if not name.startswith("ld-")} <= {"libc", "libm", "libdl", "libpthread"}
    assert "libc" in needed


@pytest.mark.parametrize("name", ["warpknit", "libwarpknit.so"])
def test_no_library_is_sought_in_the_current_folder(build, name):
    paths = re.findall(r"PATH\).*\[(.*)\]", output_of("readelf", "--dynamic", build / name))
    assert [one for path in paths for one in path.split(":") if not one.startswith(("$ORIGIN", "/"))] == []


def test_the_library_cannot_print_exit_or_abort(build):
    used = set(re.findall(r"^(\w+)", output_of("nm", "-PDu", build / "libwarpknit.so"), re.MULTILINE))
    assert "free" in used
    forbidden = {
        "stdout",
        "stderr",
        "printf",
        "__printf_chk",
        "puts",
        "perror",
        "exit",
        "abort",
        "__assert_fail",
    }
    assert used & forbidden == set()


def test_the_library_is_under_three_megabytes(build):
    assert (build / "libwarpknit.so").stat().st_size < 3_000_000


@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("standard", ["c99", "c17", "c++11"])
def test_a_program_builds_and_runs(build, tmp_path, standard, linking):
    compiler = os.environ.get("CXX", "c++") if "++" in standard else None
    if compiler and not shutil.which(compiler.split()[0]):
        pytest.skip("no C++ compiler")
    libraries = {
        "shared": [build / "libwarpknit.so", f"-Wl,-rpath,{build}"],
        "static": [build / "libwarpknit.a", "-pthread", "-lm", "-ldl"],
    }[linking]
    y, loaded, compiled = compile_and_run(
        PROGRAM, tmp_path, f"-std={standard}", *libraries, compiler=compiler
    ).split()
    assert (y, loaded) == ("42", compiled)
