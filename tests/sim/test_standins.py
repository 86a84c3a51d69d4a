"""The stand-ins keep the rules of the real driver and NVRTC."""

import dataclasses
import shutil
import threading
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

import numpy as np
import pytest
from runner import HERE, UNWRITTEN, Compiler, CudaError, Launch, Map

from compiler import output_of
from targets import ROOT

pytestmark = pytest.mark.sim

COUNTER = (
    '#include "test_args.h"\nKERNEL(count, test_args, THREADS, BLOCKS) { args.out[0] += args.values[0]; }'
)
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


def refused(name, match=None):
    return pytest.raises(CudaError, match=f"^CUDA_ERROR_{name}: .*{match or ''}")


def counter(compiler, threads=32, blocks=1, **options):
    return compiler.compile(COUNTER, {"THREADS": threads, "BLOCKS": blocks}, **options)


def count_by(step):
    return Launch("count", values=(step,), threads=1)


def new_stream(driver, blocking=False):
    return driver.make("cuStreamCreate", int(not blocking))


def end_capture(driver, stream):
    graph = c_void_p()
    driver.cuStreamEndCapture(stream, byref(graph))
    return graph


def test_calls_need_their_context(new_driver, sim_compiler):
    driver = new_driver(DEVICES=2)
    with refused("INVALID_CONTEXT", "no context current"):
        driver.make("cuMemAlloc_v2", c_size_t(16))

    with driver, driver.buffer(np.zeros(4)) as address:
        module, stream = driver.load(counter(sim_compiler)), new_stream(driver)
        driver.cuCtxPushCurrent_v2(driver.make("cuDevicePrimaryCtxRetain", 1))
        with refused("INVALID_CONTEXT", "module"):
            driver.function(module, "count")
        with refused("INVALID_CONTEXT", "stream"):
            driver.cuStreamSynchronize(stream)
        with refused("INVALID_CONTEXT"):
            driver.download(address, 1)
        with refused("ILLEGAL_ADDRESS", "another device"):
            driver.enqueue(driver.load(counter(sim_compiler)), count_by(1), address, address)
        driver.make("cuCtxPopCurrent_v2")


def test_a_context_is_current_in_one_thread(driver):
    seen = []
    thread = threading.Thread(target=lambda: seen.append(driver.make("cuCtxGetCurrent").value))
    thread.start()
    thread.join()
    assert seen == [None]
    assert driver.make("cuCtxGetCurrent").value


def test_stale_handles_and_addresses_are_refused(driver):
    stream = new_stream(driver)
    driver.cuStreamDestroy_v2(stream)
    with refused("INVALID_HANDLE"):
        driver.cuStreamSynchronize(stream)
    with driver.buffer(np.zeros(4, np.uint32)) as address, refused("INVALID_VALUE", "20 bytes"):
        driver.download(address, 5)
    with refused("INVALID_VALUE"):
        driver.cuMemFree_v2(address)


def test_memory_is_bounded_and_starts_poisoned(driver):
    most = driver.make("cuMemAlloc_v2", c_size_t(3 << 30))
    assert driver.download(most, 2).tolist() == [0xFFFFFFFF] * 2
    with refused("OUT_OF_MEMORY"):
        driver.make("cuMemAlloc_v2", c_size_t(2 << 30))
    driver.cuMemFree_v2(most)
    driver.cuMemFree_v2(driver.make("cuMemAlloc_v2", c_size_t(4 << 30)))


def test_a_graph_replays_what_was_captured(driver, sim_compiler):
    module, stream = driver.load(counter(sim_compiler)), new_stream(driver)
    with driver.buffer(np.zeros(1, np.uint32)) as total:
        driver.cuStreamBeginCapture_v2(stream, THREAD_LOCAL)
        scratch = driver.make("cuMemAllocAsync", c_size_t(4), stream)
        driver.cuMemcpyDtoDAsync_v2(scratch, total, c_size_t(4), stream)
        for step in (1, 10):
            driver.enqueue(module, count_by(step), scratch, scratch, stream.value)
        driver.cuMemcpyDtoDAsync_v2(total, scratch, c_size_t(4), stream)
        driver.cuMemFreeAsync(scratch, stream)
        graph = end_capture(driver, stream)
        replay = driver.make("cuGraphInstantiateWithFlags", graph, c_size_t(0))
        driver.cuGraphDestroy(graph)

        for expected in (0, 11, 22):
            assert driver.download(total, 1) == expected
            driver.cuGraphLaunch(replay, stream)
        assert driver.c.wk_sim_live_allocations() == 2
        driver.cuGraphExecDestroy(replay)
        assert driver.c.wk_sim_live_allocations() == 1


@pytest.mark.parametrize(
    ("deed", "error"),
    [
        (lambda driver, stream: driver.make("cuMemAlloc_v2", c_size_t(16)), "UNSUPPORTED"),
        (lambda driver, stream: driver.cuStreamSynchronize(stream), "UNSUPPORTED"),
        (lambda driver, stream: driver.cuStreamSynchronize(new_stream(driver)), "UNSUPPORTED"),
        (lambda driver, stream: driver.cuEventRecord(driver.make("cuEventCreate", 0), None), "IMPLICIT"),
    ],
    ids=["allocating", "waiting", "waiting elsewhere", "using the legacy stream"],
)
def test_a_capture_is_spoilt_by(driver, deed, error):
    stream = new_stream(driver, blocking=True)
    driver.cuStreamBeginCapture_v2(stream, GLOBAL)
    with refused(f"STREAM_CAPTURE_{error}"):
        deed(driver, stream)
    with refused("STREAM_CAPTURE_INVALIDATED"):
        end_capture(driver, stream)
    driver.cuStreamSynchronize(stream)


def test_a_relaxed_thread_may_allocate_during_a_capture(driver):
    stream, mode = new_stream(driver), c_int(RELAXED)
    driver.cuStreamBeginCapture_v2(stream, GLOBAL)
    driver.cuThreadExchangeStreamCaptureMode(byref(mode))
    driver.cuMemFree_v2(driver.make("cuMemAlloc_v2", c_size_t(16)))
    driver.cuThreadExchangeStreamCaptureMode(byref(mode))
    assert mode.value == RELAXED
    assert end_capture(driver, stream).value


def test_only_recorded_events_have_a_time(driver):
    start, end = (driver.make("cuEventCreate", 0) for _ in range(2))
    driver.cuEventRecord(start, None)
    with refused("INVALID_HANDLE", "never recorded"):
        driver.make("cuEventElapsedTime", start, end, kind=c_float)
    driver.cuEventRecord(end, None)
    assert driver.make("cuEventElapsedTime", start, end, kind=c_float).value > 0


TILED = Map(2, (64, 64), (64, 8))
IM2COL = Map(2, (64, 8, 8, 2), (64, 64), corners=((-1, -1), (-1, -1)))


@pytest.mark.parametrize(
    ("map_", "allowed", "beyond", "named"),
    [
        (TILED, {"box": (64, 256)}, {"box": (64, 257)}, "boxDim"),
        (TILED, {"box": (8, 1)}, {"box": (12, 1)}, "row"),
        (TILED, {"shape": (64, 2**32)}, {"shape": (64, 2**32 + 1)}, "globalDim"),
        (TILED, {"shape": (64, 1)}, {"shape": (64, 0)}, "globalDim"),
        (TILED, {"strides": (144,)}, {"strides": (136,)}, "globalStrides"),
        (TILED, {"strides": (2**40 - 16,)}, {"strides": (2**40,)}, "globalStrides"),
        (TILED, {"steps": (1, 8)}, {"steps": (1, 9)}, "elementStrides"),
        (IM2COL, {"box": (64, 1024)}, {"box": (64, 1025)}, "pixelsPerColumn"),
        (IM2COL, {"box": (256, 8)}, {"box": (264, 8)}, "channelsPerPixel"),
        (IM2COL, {"corners": ((-128, 0), (0, 0))}, {"corners": ((-129, 0), (0, 0))}, "LowerCorner"),
        (IM2COL, {"corners": ((0, 0), (0, 127))}, {"corners": ((0, 0), (0, 128))}, "UpperCorner"),
        (IM2COL, {"corners": ((0, 0), (-7, 0))}, {"corners": ((0, 0), (-8, 0))}, "enclose nothing"),
    ],
)
def test_tensor_maps_have_the_drivers_limits(driver, map_, allowed, beyond, named):
    driver.encode(dataclasses.replace(map_, **allowed), c_void_p(16))
    with refused("INVALID_VALUE", named):
        driver.encode(dataclasses.replace(map_, **beyond), c_void_p(16))
    with refused("INVALID_VALUE", "globalAddress"):
        driver.encode(map_, c_void_p(8))


def test_an_older_chip_lacks_what_hopper_added(new_driver, sim_compiler):
    with new_driver(ARCH=80) as driver:
        with refused("NOT_SUPPORTED"):
            driver.encode(TILED, c_void_p(16))
        with refused("NO_BINARY_FOR_GPU"):
            driver.function(driver.load(counter(sim_compiler)), "count")
        module = driver.load(counter(sim_compiler, target="sm_80"))
        with refused("NOT_SUPPORTED"):
            driver.run(module, Launch("count", blocks=2, cluster=2))
        driver.run(module, Launch("count", shared_bytes=163 * 1024))
        with refused("INVALID_VALUE", "wk_count: too much shared memory"):
            driver.run(module, Launch("count", shared_bytes=163 * 1024 + 1))


def test_ptx_runs_on_its_own_chip_and_on_later_ones(new_driver, sim_compiler):
    with new_driver(ARCH=89) as driver:
        for target in ("compute_75", "compute_89"):
            assert (
                driver.run(driver.load(counter(sim_compiler, target=target)), count_by(2))[0] == UNWRITTEN + 2
            )
        with refused("NO_BINARY_FOR_GPU"):
            driver.function(driver.load(counter(sim_compiler, target="compute_90")), "count")


def test_an_instruction_that_the_target_lacks_is_reported(driver, sim_compiler):
    source = COUNTER.replace("args.out[0] +=", "if (__CUDA_ARCH__ >= FROM && elect_one()) args.out[0] +=")
    images = [
        sim_compiler.compile(source, {"THREADS": 32, "BLOCKS": 1, "FROM": arch}, "compute_80")
        for arch in (900, 800)
    ]
    driver.function(driver.load(images[0]), "count")
    with refused("INVALID_IMAGE", "wk_count calls elect_one, which compute_80 does not have"):
        driver.function(driver.load(images[1]), "count")


@pytest.mark.parametrize(
    ("threads", "blocks", "registers"), [(32, 1, 248), (288, 1, 168), (256, 2, 128), (640, 1, 96)]
)
def test_launch_bounds_give_the_registers_and_limit_the_threads(
    driver, sim_compiler, threads, blocks, registers
):
    module = driver.load(counter(sim_compiler, threads, blocks))
    assert driver.registers(module, "count") == registers
    with refused("INVALID_VALUE", f"built for {threads}"):
        driver.run(module, Launch("count", threads=threads + 1))


def test_real_machine_code_loads_and_is_dumped_but_does_not_run(
    new_driver, sim_compiler, real_nvrtc_path, tmp_path
):
    cubin, image = counter(Compiler(real_nvrtc_path)), counter(sim_compiler)
    ptx = counter(Compiler(real_nvrtc_path), target="compute_75")
    with new_driver(DUMP=tmp_path / "dump") as driver:
        driver.load(image)
        driver.function(driver.load(ptx), "count")
        module = driver.load(cubin)
        with refused("NOT_FOUND"):
            driver.function(module, "other")
        with refused("NOT_SUPPORTED", "wk_count is machine code"):
            driver.run(module, count_by(1))
    dumped = {path.suffix: path.read_bytes() for path in (tmp_path / "dump").iterdir()}
    assert dumped == {".cubin": cubin, ".ptx": ptx, ".so": image}


def test_a_function_without_a_twin_does_not_compile(sim_compiler):
    with pytest.raises(CudaError, match=r"test\.cu:2:.*no_such_twin"):
        sim_compiler.compile('#include "test_args.h"\nKERNEL(k, test_args, 32, 1) { no_such_twin(); }')


def test_the_compilers_version_follows_the_twins(tmp_path):
    """The stand-in is built again, to read its twins from a copy."""
    shutil.copytree(HERE / "arch", tmp_path / "arch")
    macros = ["-D_GNU_SOURCE", '-DSIM_COMPILER="cc"', "-DSIM_COMPILER_FLAGS=", f'-DSIM_FOLDER="{tmp_path}"']
    includes = [f"-I{folder}" for folder in (HERE, ROOT / "include", ROOT / "src")]
    output_of(
        "cc", "-shared", "-fPIC", *macros, *includes, *HERE.glob("nvrtc/*.c"), "-o", tmp_path / "nvrtc.so"
    )
    compiler = Compiler(tmp_path / "nvrtc.so")
    before = compiler.version()
    assert before[0] >= 1000, "it could be taken for a real NVRTC"
    assert compiler.version() == before
    with (tmp_path / "arch" / "tma.cuh").open("a") as twin:
        twin.write("\n")
    assert compiler.version() != before


@pytest.mark.parametrize(
    "setting", [{"ARCH": 91}, {"ARCH": "90,80,75"}, {"DEVICES": 3}, {"PROCESSORS": 0}, {"SEED": "x"}], ids=str
)
def test_a_bad_setting_is_named(new_driver, setting):
    ((name, value),) = setting.items()
    with refused("INVALID_VALUE", f'WARPKNIT_SIM_{name} is "{value}"; it must be'):
        new_driver(**setting)
