"""Names, parameter tables and resources of what the real NVRTC, nvcc and Triton make. The simulated driver
reads their output, though it cannot run it."""

import contextlib
from ctypes import c_float, c_int, c_void_p
from pathlib import Path

import numpy as np
import pytest

from compiler import output_of
from support.python.binding import Status
from support.python.launcher import Module
from targets import load_library, real_nvrtc, simulator
from toolkit import NVCC, PTXAS, needs_nvcc, unsanitized
from user_kernels import OnDevice, refused

pytestmark = unsanitized

NAMES = """
struct pair { double a; char b; };
extern "C" __global__ void plain(float *x, float a) { *x *= a; }
__global__ void scale(float *x, int n) { *x = n; }
__global__ void scale(const float *x, double *y) { *y = *x; }
__global__ void scale_all(pair p, char *out) { *out = p.b; }
namespace outer { namespace inner { __global__ void deep(short *x) { *x = 1; } } }
namespace outer { __global__ void twin(int *x) { *x = 1; } }
__global__ void twin(long long *x) { *x = 1; }
template <class T, int N> __global__ void fill(T *x, T value) { x[N] = value; }
template <class T> __global__ void once(T *x) { *x = 1; }
template __global__ void once(char *);

__global__ void __launch_bounds__(128) hungry(float *x, int i)
{
    __shared__ float tile[1000];
    volatile float own[64];
    for (int j = 0; j < i; j++)
        own[j] = x[j];
    own[i] = tile[threadIdx.x] = x[i];
    __syncthreads();
    *x = tile[i] + own[(int)x[1]];
}
"""
INSTANCES = ["fill<float, 4>", "fill<unsigned char, 1 << 3>"]

# Each name, the one that it stands for, and its parameters' sizes.
FOUND = [
    ("plain", "plain", [8, 4]),
    ("scale(float*, int)", "scale(float*, int)", [8, 4]),
    ("scale( const float *,double * )", "scale(float const*, double*)", [8, 8]),
    ("_Z5scalePfi", "scale(float*, int)", [8, 4]),
    ("scale_all", "scale_all(pair, char*)", [16, 8]),
    ("deep", "outer::inner::deep(short*)", [8]),
    ("inner::deep", "outer::inner::deep(short*)", [8]),
    ("twin", "twin(long long*)", [8]),
    ("outer::twin", "outer::twin(int*)", [8]),
    ("once", "once<char>(char*)", [8]),
]


def with_real_nvrtc(folder, **more):
    settings = {"WARPKNIT_DRIVER": simulator()["WARPKNIT_DRIVER"], **real_nvrtc(), **more}
    library = load_library(settings, folder)
    if not library.system_info().nvrtc_path:
        pytest.skip("no NVRTC")
    return library.open("cuda")


@pytest.fixture(scope="module")
def loads_only(tmp_path_factory):
    with with_real_nvrtc(tmp_path_factory.mktemp("library")) as device:
        yield device


@pytest.fixture(
    params=[pytest.param("sim", marks=pytest.mark.sim), pytest.param("gpu", marks=pytest.mark.gpu)]
)
def device(request):
    return (
        request.getfixturevalue("loads_only")
        if request.param == "sim"
        else request.getfixturevalue("gpu").device
    )


def parameters(kernel):
    info = kernel.info()
    return info.parameter_bytes[: info.parameter_count]


def check_names(module):
    for wanted, name, sizes in FOUND:
        kernel = module.kernel(wanted)
        assert (kernel.info().name.decode(), parameters(kernel)) == (name, sizes)
    for wrong in ["scal", "eep", "outer", "short", "float", "", "scale(float*"]:
        with refused(Status.ERR_INVALID, f'no kernel "{wrong}"', "; outer::twin(int*); plain; scale("):
            module.kernel(wrong)
    with refused(Status.ERR_INVALID, "several") as failure:
        module.kernel("scale")
    assert failure.value.message.endswith("one of: scale(float const*, double*); scale(float*, int)")
    with refused(Status.ERR_INVALID, "several", "plain"):
        module.kernel()


def test_names_and_resources_from_source(device):
    for _ in ["compiled", "from the cache"]:
        with Module.load(device, code=NAMES, instances=INSTANCES) as module:
            check_names(module)
            assert parameters(module.kernel("fill<float,4>")) == [8, 4]
            assert parameters(module.kernel(INSTANCES[1])) == [8, 1]
            with refused(Status.ERR_INVALID, "fill<float, 4>(float*, float); fill<unsigned char, 8>("):
                module.kernel("fill")
            with refused(Status.ERR_INVALID, "among the instances"):
                module.kernel("fill<double, 4>")
            hungry, plain = (module.kernel(name).info() for name in ["hungry", "plain"])
            assert (hungry.static_shared_bytes, hungry.local_bytes, hungry.max_threads) == (4000, 256, 128)
            assert hungry.max_dynamic_shared_bytes == device.info().shared_bytes_per_block - 4000
            assert (plain.static_shared_bytes, plain.local_bytes, plain.required_threads.x) == (0, 0, 0)
            assert 0 < plain.registers < hungry.registers


def test_an_option_may_name_the_target(device):
    with Module.load(device, code=NAMES, options=["-arch=compute_75"]) as module:
        check_names(module)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Gives nvcc's PTX, cubin and fatbin for a chip."""
    folder = tmp_path_factory.mktemp("nvcc")

    def build(chip):
        keep = folder / str(chip)
        if not keep.exists():
            keep.mkdir()
            (keep / "names.cu").write_text(NAMES)
            output_of(NVCC, f"-arch=sm_{chip}", "-fatbin", "--no-compress", "--keep", "names.cu", cwd=keep)
        return {kind: next(keep.glob(f"*.{kind}")) for kind in ["ptx", "cubin", "fatbin"]}

    return build


@needs_nvcc
@pytest.mark.parametrize("kind", ["ptx", "cubin", "fatbin"])
def test_what_nvcc_makes_loads_from_a_file_and_from_memory(device, built, kind):
    path = built(device.info().compute_capability)[kind]
    for fields in [{"path": path}, {"code": path.read_bytes()}]:
        with Module.load(device, **fields) as module:
            check_names(module)
    if kind != "ptx":
        for length in [8, path.stat().st_size // 2, path.stat().st_size - 1]:
            with refused(Status.ERR_INVALID, f"{kind} that is cut short"):
                Module.load(device, code=path.read_bytes()[:length])


@needs_nvcc
@pytest.mark.parametrize("kind", ["ptx", "cubin", "fatbin"])
def test_what_nvcc_makes_runs(gpu, built, kind):
    path = built(gpu.device.info().compute_capability)[kind]
    with Module.load(gpu.device, path) as module, OnDevice.of(gpu.device, np.float32([6])) as x:
        module.kernel("plain").launch(1, 1, x, c_float(7))
        assert x.read() == 42


@needs_nvcc
def test_a_cubin_for_another_chip_is_refused(simulated_chip, built):
    with refused(Status.ERR_UNSUPPORTED, "names", "build it for sm_86"):
        Module.load(simulated_chip(86), built(90)["cubin"])


def test_wrong_ptx_gives_the_drivers_log(gpu):
    code = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k()\n{\nnonsense;\n}\n"
    with refused(Status.ERR_COMPILE, "nonsense"):
        Module.load(gpu.device, code=code)


WMMA = """
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda::wmma;

__global__ void product(const half *a, float *y)
{
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, a, 16);
    mma_sync(sums, left, right, sums);
    store_matrix_sync(y, sums, 16, mem_row_major);
}
"""


def test_cudas_headers_are_found(device):
    with Module.load(device, code=WMMA) as module:
        assert module.kernel().info().name == b"product(__half const*, float*)"
        if not device.info().model.startswith(b"Simulated"):
            a = (np.arange(256) % 7).astype(np.float16).reshape(16, 16)
            with OnDevice.of(device, a) as x, OnDevice.of(device, np.zeros((16, 16), np.float32)) as y:
                module.kernel().launch(1, 32, x, y)
                np.testing.assert_array_equal(y.read(), a.astype(np.float32) @ a)
    with refused(Status.ERR_COMPILE, '"vector"', "<cuda/std/"):
        Module.load(device, code="#include <vector>")


ORDINARY = """\N{BYTE ORDER MARK}#include <cassert>
#include <cfloat>
#include <cstdint>
#include <stdint.h>
#include <stdio.h>
#include <cuda.h>
#include <cuda/std/cstdint>
#include <cmath>
#include "math.h"

static_assert(FLT_MAX == 3.402823466e38F && FLT_MIN == 1.175494351e-38F && 1 + FLT_EPSILON / 2 == 1);
__global__ void k(std::uint8_t a, int16_t b, int32_t c, uint64_t d, float *y)
{
    assert(c < INT32_MAX);
    printf("%d", OWN);
    *y = fmaxf(-INFINITY, *y);
}
"""


def test_cs_headers_have_stand_ins_that_give_way_to_the_users(device, tmp_path):
    (tmp_path / "math.h").write_text("#define OWN 1\n")
    with Module.load(device, code=ORDINARY, include_folders=[tmp_path]) as module:
        assert parameters(module.kernel("k")) == [1, 2, 4, 8, 8]


@pytest.mark.sim
def test_missing_headers_are_named_with_the_cure(loads_only, tmp_path, monkeypatch):
    nvrtc, alone = Path(loads_only.library.system_info().nvrtc_path.decode()), tmp_path / "a" / "b" / "lib"
    alone.mkdir(parents=True)
    (alone / nvrtc.name).write_bytes(nvrtc.read_bytes())
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with (
        with_real_nvrtc(tmp_path, WARPKNIT_NVRTC=str(alone / nvrtc.name)) as device,
        refused(Status.ERR_COMPILE, "CUDA's own headers", "pip install", '"cuda_fp16.h"'),
    ):
        Module.load(device, code=WMMA)
    (alone / nvrtc.name).unlink()


@pytest.mark.sim
def test_a_driver_before_12_4_finds_symbols_and_instances(tmp_path):
    old = tmp_path / "old_driver.so"
    old.write_bytes(
        Path(simulator()["WARPKNIT_DRIVER"]).read_bytes().replace(b"cuFuncGetName\0", b"cuFuncGetNone\0")
    )
    with (
        with_real_nvrtc(tmp_path, WARPKNIT_DRIVER=str(old)) as device,
        Module.load(device, code=NAMES, instances=INSTANCES) as module,
    ):
        for name in ["plain", "_Z5scalePfi", *INSTANCES]:
            assert module.kernel(name).info().parameter_count == -1
        for name in ["deep", "scale", None]:
            with refused(Status.ERR_INVALID, "before CUDA 12.4"):
                module.kernel(name)


# ---- Triton ----------------------------------------------------------------------------------------------

# As Triton declares a kernel of (x, n): two more pointers, and one block size.
LIKE_TRITONS = """//
// Generated by hand
//
.version 8.0
.target sm_75
.address_size 64
.visible .entry add_one_more(.param .u64 p) .reqntid 8, 4, 2 { ret; }
.visible .entry add_one(
    .param .u64 .ptr .global .align 1 x,
    .param .u32 n,
    .param .u64 .ptr .global .align 1 global_scratch,
    .param .u64 .ptr .global .align 1 profile_scratch
)
.reqntid 128
{
    ret;
}
.visible .entry add() { ret; }
"""


def check_tritons_rules(kernel, threads, *values):
    with refused(Status.ERR_INVALID, f"exactly {threads}x1x1"):
        kernel.launch(1, threads // 2, *values)
    with refused(Status.ERR_INVALID, "Triton", "scratch"):
        kernel.launch(1, threads, *values)


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_a_required_block_size_is_read(device, tmp_path, kind):
    (tmp_path / "k.ptx").write_text(LIKE_TRITONS)
    if kind == "cubin":
        if not PTXAS:
            pytest.skip("no ptxas")
        output_of(
            PTXAS, f"-arch=sm_{device.info().compute_capability}", "k.ptx", "-o", "k.cubin", cwd=tmp_path
        )
    with Module.load(device, tmp_path / f"k.{kind}") as module:
        sizes = (module.kernel(name).info().required_threads for name in ["add", "add_one", "add_one_more"])
        assert [(size.x, size.y, size.z) for size in sizes] == [(0, 0, 0), (128, 1, 1), (8, 4, 2)]
        check_tritons_rules(module.kernel("add_one"), 128, c_void_p(), c_int(1))


@pytest.mark.pytorch
def test_a_cubin_from_triton(device, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    triton = pytest.importorskip("triton")
    tl = triton.language

    @triton.jit
    def add_one(x, n):
        at = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)

    chip = triton.backends.compiler.GPUTarget("cuda", device.info().compute_capability, 32)
    made = triton.compile(
        triton.compiler.ASTSource(add_one, {"x": "*fp32", "n": "i32"}), chip, {"num_warps": 2}
    )
    with contextlib.ExitStack() as stack:
        kernel = stack.enter_context(Module.load(device, code=made.asm["cubin"])).kernel("add_one")
        x = stack.enter_context(OnDevice.of(device, np.arange(1000, dtype=np.float32)))
        hidden = [c_void_p()] * (kernel.info().parameter_count - 2)
        check_tritons_rules(kernel, 64, x, c_int(999))
        if not device.info().model.startswith(b"Simulated"):
            kernel.launch(4, 64, x, c_int(999), *hidden, shared=made.metadata.shared)
            assert x.read().tolist() == [*range(1, 1000), 999]
