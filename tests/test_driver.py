"""Finding the driver and NVRTC, the advice when they are not there, and a driver that fails at any call."""

import ctypes
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from cases import Case
from commands import succeeded, warpknit
from compiler import output_of
from support.python.binding import Effort, Error, Status
from targets import BUILD, load_library, simulator

CASE = Case(n=1, c=32, k=32, image=(4, 4), filter=1)
NO_SUCH_FILE, ANOTHER_LIBRARY = "/absent/library.so", str(BUILD / "libwarpknit_reference.so")


def refusal_to_plan(library, status):
    with library.open("cuda") as device, pytest.raises(Error) as failure:
        device.plan_conv(CASE.descriptor())
    assert failure.value.status == status
    return failure.value.message


@pytest.mark.parametrize(
    ("path", "cause"), [(NO_SUCH_FILE, "No such file"), (ANOTHER_LIBRARY, "lacks cuInit")]
)
def test_a_driver_that_is_named_but_unusable_ends_the_search(tmp_path, path, cause):
    library = load_library({"WARPKNIT_DRIVER": path}, tmp_path)
    info = library.system_info()
    assert (info.gpus, info.driver_version) == (0, 0)
    assert all(word in info.gpu_advice.decode() for word in ("WARPKNIT_DRIVER", path, cause))
    with pytest.raises(Error) as failure:
        library.open("cuda")
    assert failure.value.status == Status.ERR_MISSING
    assert info.gpu_advice.decode() in failure.value.message
    with library.open("auto") as device:
        assert device.info().name == b"cpu"


@pytest.mark.sim
@pytest.mark.parametrize(("path", "cause"), [(NO_SUCH_FILE, "No such file"), (ANOTHER_LIBRARY, "not NVRTC")])
def test_an_nvrtc_that_is_named_but_unusable_ends_the_search(tmp_path, path, cause):
    library = load_library(simulator() | {"WARPKNIT_NVRTC": path}, tmp_path)
    info = library.system_info()
    assert (info.gpu_advice, info.nvrtc_version, info.nvrtc_path) == (None, 0, None)
    assert all(
        word in info.nvrtc_advice.decode() for word in (f"WARPKNIT_NVRTC={path}", cause, "pip install")
    )
    assert refusal_to_plan(library, Status.ERR_MISSING) == info.nvrtc_advice.decode()


def shared_library(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    output_of("cc", "-shared", "-fPIC", "-xc", "-", "-o", path, input=source)
    return str(path)


def driver_of_version(folder, version):
    """It has no GPU and nothing but its version."""
    source = f"int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}"
    return shared_library(folder / "libdriver.so", source)


def nvrtc_of_version(path, major, target=90):
    """It compiles nothing."""
    source = f"""
        int nvrtcVersion(int *major, int *minor) {{ *major = {major}; *minor = 2; return 0; }}
        int nvrtcGetNumSupportedArchs(int *count) {{ *count = 1; return 0; }}
        int nvrtcGetSupportedArchs(int *targets) {{ *targets = {target}; return 0; }}
    """
    others = "CreateProgram DestroyProgram CompileProgram GetProgramLogSize GetProgramLog"
    others += " GetCUBINSize GetCUBIN GetPTXSize GetPTX AddNameExpression GetLoweredName"
    return shared_library(
        path, source + "".join(f"int nvrtc{name}() {{ return 6; }}" for name in others.split())
    )


def test_a_driver_that_is_too_old(tmp_path):
    info = load_library({"WARPKNIT_DRIVER": driver_of_version(tmp_path, 11040)}, tmp_path).system_info()
    assert (info.gpus, info.driver_version) == (0, 11040)
    assert b"CUDA 11.4, which is too old" in info.gpu_advice


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("CUDA_HOME", "lib64"),
        ("CUDA_PATH", "lib"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"),
        ("CONDA_PREFIX", "lib"),
        ("CONDA_PREFIX", "lib/python3.10/site-packages/nvidia/cu13/lib"),
    ],
)
def test_the_nvrtc_that_suits_the_driver_is_found_with_its_builtins(tmp_path, monkeypatch, variable, folder):
    for name in ("CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    settings = {"WARPKNIT_DRIVER": driver_of_version(tmp_path, 12040)}
    if load_library(settings, tmp_path).system_info().nvrtc_version // 1000 == 12:
        pytest.skip("an NVRTC 12 is installed, and would be found first")

    path = nvrtc_of_version(tmp_path / folder / "libnvrtc.so.12", 12)
    builtins = shared_library(tmp_path / folder / "libnvrtc-builtins.so.12.2", "")
    info = load_library(settings | {variable: str(tmp_path)}, tmp_path).system_info()
    assert (info.nvrtc_path, info.nvrtc_version, info.nvrtc_advice) == (path.encode(), 12020, None)
    assert builtins in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(("major", "folder"), [(12, "cuda_nvrtc"), (13, "cu13")])
def test_in_a_wheel_the_library_and_the_program_find_nvidias_wheel(tmp_path, monkeypatch, major, folder):
    for name in ("CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    site = tmp_path / "site-packages"
    nvrtc = nvrtc_of_version(site / f"nvidia/{folder}/lib/libnvrtc.so.{major}", major)
    builtins = shared_library(site / f"nvidia/{folder}/lib/libnvrtc-builtins.so.{major}.2", "")
    for part in ("bin", "lib"):
        (site / "warpknit" / part).mkdir(parents=True)
    program = shutil.copy(BUILD / "warpknit", site / "warpknit/bin")
    (library,) = BUILD.glob("libwarpknit.so.?")
    shutil.copy(library, site / "warpknit/lib")
    settings = {
        "WARPKNIT_DRIVER": driver_of_version(tmp_path, 1000 * major),
        "LD_LIBRARY_PATH": f"{site}/warpknit/bin/../lib",  # as the installed program's own search path says
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": str(tmp_path / "loaded"),
    }

    def found():
        return json.loads(output_of(program, "info", "--json", env=os.environ | settings))["nvrtc_path"]

    assert found() == nvrtc
    assert f"calling init: {builtins}" in next(tmp_path.glob("loaded.*")).read_text()
    site.chmod(0o777)
    assert found() != nvrtc


@pytest.mark.sim
@pytest.mark.conformance
@pytest.mark.parametrize(
    "folder",
    ["/usr/lib/aarch64-linux-gnu/tegra", "/usr/lib/aarch64-linux-gnu/nvidia", "/opt/nvidia/l4t-gpu-libs/{}"],
)
def test_the_driver_is_found_where_jetson_keeps_it(mishaps, folder):
    place = folder.format("nvgpu" if os.path.exists("/sys/module/nvgpu") else "openrm") + "/libcuda.so.1"
    settings = mishaps | {"MISHAP_DRIVER": place, "MISHAP_REAL_DRIVER": simulator()["WARPKNIT_DRIVER"]}
    assert "Simulated sm_90" in succeeded(warpknit("info", settings=settings)).stdout


def test_an_nvrtc_that_is_too_new_for_the_driver(tmp_path):
    driver, nvrtc = driver_of_version(tmp_path, 12040), nvrtc_of_version(tmp_path / "libnvrtc.so.13", 13)
    advice = (
        load_library({"WARPKNIT_DRIVER": driver, "WARPKNIT_NVRTC": nvrtc}, tmp_path)
        .system_info()
        .nvrtc_advice
    )
    assert b"is NVRTC 13, whose kernels a driver for CUDA 12 cannot run" in advice
    assert b"nvidia-cuda-nvrtc-cu12" in advice


@pytest.mark.sim
@pytest.mark.parametrize(
    ("arch", "status", "words"),
    [
        (80, Status.ERR_COMPILE, ".cu -arch=compute_80"),
        (100, Status.ERR_MISSING, "cannot compile for sm_90; install an earlier NVRTC"),
        (90, Status.ERR_COMPILE, "NVRTC failed on conv_wgmma.cu -arch=sm_90a"),
    ],
)
def test_an_nvrtc_that_cannot_compile_the_kernel(tmp_path, arch, status, words):
    nvrtc = nvrtc_of_version(tmp_path / "libnvrtc.so.12", 12, arch)
    assert words in refusal_to_plan(load_library(simulator() | {"WARPKNIT_NVRTC": nvrtc}, tmp_path), status)


def fail_each_call(driver, work):
    """Does `work` with its first driver call failing, then its second, and so on. Yields each message, or
    None where the work succeeded all the same, as it may if the call only gave something back."""

    def held():
        return driver.wk_sim_live_allocations(), driver.wk_sim_live_handles()

    before = held()
    for nth in itertools.count(1):
        start, message = driver.wk_sim_call_count(), None
        driver.wk_sim_fail_call(ctypes.c_int64(nth))
        try:
            work()
        except Error as error:
            message = error.message
        finally:
            driver.wk_sim_fail_call(ctypes.c_int64(0))
        assert held() == before, f"call {nth} of the work: {message}"
        if driver.wk_sim_call_count() - start < nth:
            return
        assert message is None or "told to fail" in message
        yield message


@pytest.fixture
def driver(sim):
    """With the device's context current: if pushing it failed, nothing could be given back."""
    functions, context = ctypes.CDLL(sim.settings["WARPKNIT_DRIVER"]), ctypes.c_void_p()
    assert functions.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert functions.cuCtxPushCurrent_v2(context) == 0
    yield functions
    assert functions.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert functions.cuDevicePrimaryCtxRelease_v2(0) == 0


def test_each_call_from_opening_to_closing_can_fail_without_a_leak(sim, driver):
    def work():
        with sim.open() as device, device.plan_conv(CASE.descriptor()), device.timer() as timer:
            timer.start()
            timer.stop()

    messages = " ".join(filter(None, fail_each_call(driver, work)))
    for function in (
        "cuDevicePrimaryCtxRetain",
        "cuModuleLoadData",
        "cuTensorMapEncodeTiled",
        "cuEventRecord",
    ):
        assert f"{function} failed" in messages


@pytest.mark.conformance  # test_faults.py fails the tuner's calls under the sanitizers
def test_each_call_of_the_tuners_first_timing_can_fail_without_a_leak(sim, driver):
    def work():
        sim.device.plan_conv(
            CASE.descriptor(), effort=Effort.TUNE, tune_candidates=1, pin="split_k=1"
        ).close()

    work()  # loads the kernel, which stays
    failures = filter(None, fail_each_call(driver, work))
    messages = " ".join(itertools.takewhile(lambda message: "cuEventElapsedTime" not in message, failures))
    for function in ("cuMemAlloc", "cuLaunchKernelEx", "cuStreamEndCapture", "cuGraphLaunch"):
        assert f"{function} failed" in messages
