"""Holds src/cuda/driver.h and nvrtc.h against NVIDIA's own headers, where those are installed."""

import re
from pathlib import Path

import pytest

from compiler import TOOLKIT, output_of, values_of
from targets import ROOT, wheel_file

# For each of our headers: NVIDIA's, the wheel that has it, our table of functions and their result type.
HEADERS = {
    "driver.h": (
        "cuda.h",
        "nvidia-cuda-runtime",
        "WK_NEWER_DRIVER_FUNCTIONS(X) WK_DRIVER_FUNCTIONS",
        "CUresult",
    ),
    "nvrtc.h": ("nvrtc.h", "nvidia-cuda-nvrtc", "WK_NVRTC_FUNCTIONS", "nvrtcResult"),
}
FIELDS = {
    "CUlaunchAttribute": "id value value.clusterDim.x value.clusterDim.y value.clusterDim.z "
    "value.programmaticStreamSerializationAllowed",
    "CUlaunchConfig": "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes hStream attrs "
    "numAttrs",
}
OUR_FOLDERS = [f"-I{ROOT / folder}" for folder in ("src", "kernels", "include")]


def nvidia_header(ours):
    name, wheel, _, _ = HEADERS[ours]
    path = Path(wheel_file(wheel, name) or TOOLKIT / "include" / name)
    if not path.exists():
        pytest.skip(f"{name} is not installed")
    return path


def functions(ours):
    """(name, exported symbol, parameters) for each row of our table."""
    source = f'#include "cuda/{ours}"\n#define X(a, b, ...) @a;b;__VA_ARGS__@\n{HEADERS[ours][2]}(X)\n'
    expanded = output_of("cc", "-E", "-P", *OUR_FOLDERS, "-", input=source)
    rows = [tuple(row.split(";")) for row in re.findall("@(.*?)@", expanded)]
    assert len(rows) >= 10
    return rows


@pytest.mark.parametrize("ours", HEADERS)
def test_prototypes_agree(ours, tmp_path):
    result = HEADERS[ours][3]
    checks = [
        f"__builtin_types_compatible_p(__typeof__({name}), {result}({parameters}))"
        for name, _, parameters in functions(ours)
    ]
    assert values_of(checks, nvidia_header(ours), tmp_path, *OUR_FOLDERS) == dict.fromkeys(checks, 1)


@pytest.mark.parametrize("ours", HEADERS)
def test_symbols_are_the_versions_that_the_header_selects(ours):
    symbols = {name: symbol for name, symbol, _ in functions(ours)}
    source = f'#include "{nvidia_header(ours)}"\n@{" ".join(symbols)}'
    expanded = output_of("cc", "-E", "-P", "-", input=source).rpartition("@")[2]
    selected = dict(zip(symbols, expanded.split(), strict=True))
    if "cuEventElapsedTime" in selected:
        selected["cuEventElapsedTime"] = "cuEventElapsedTime"  # drivers before 12.8 have no _v2
    assert symbols == selected


def test_the_toolkits_stub_exports_every_symbol():
    stub = TOOLKIT / "lib64" / "stubs" / "libcuda.so"
    if not stub.exists():
        pytest.skip(f"{stub} is not installed")
    exported = {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", stub).splitlines()}
    assert {symbol for _, symbol, _ in functions("driver.h")} <= exported


@pytest.mark.parametrize("ours", HEADERS)
def test_constants_and_layouts_agree(ours, tmp_path):
    text = (ROOT / "src" / "cuda" / ours).read_text()
    constants = re.findall(r"\b((?:CU|CUDA|NVRTC)_\w+) = ", text)
    types = re.findall(r"\b((?:CU|nvrtc)[a-zA-Z_]+);", text)
    assert constants
    assert types
    expressions = constants + [f"sizeof({name})" for name in types]
    for name in FIELDS.keys() & types:
        expressions.append(f"_Alignof({name})")
        for field in FIELDS[name].split():
            expressions += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    if "CUtensorMap" in types:
        expressions.append("128 % _Alignof(CUtensorMap)")  # it was 64 before CUDA 13

    theirs = values_of(expressions, nvidia_header(ours), tmp_path)
    assert values_of(expressions, f"cuda/{ours}", tmp_path, *OUR_FOLDERS) == theirs
