"""The unchanged library on the stand-ins: poses, two devices, failing calls, reports and the tuner."""

import contextlib
import ctypes
import shutil

import numpy as np
import pytest

from support.python.binding import ConvArgs, Dtype, Effort, Error, Status, conv_desc
from targets import load_library, simulator

pytestmark = pytest.mark.sim

PIXELS, CHANNELS = 8, 32


@pytest.fixture
def pose(tmp_path):
    """The library on a stand-in of its own, such as pose(ARCH=80), and that stand-in's controls."""

    def load(**settings):
        driver = shutil.copy(simulator()["WARPKNIT_DRIVER"], tmp_path)
        settings = {f"WARPKNIT_SIM_{name}": str(value) for name, value in settings.items()}
        library = load_library(simulator() | settings | {"WARPKNIT_DRIVER": str(driver)}, tmp_path)
        return library, ctypes.CDLL(driver)

    return load


def convolve(device, y_lacks=0, **options):
    """A small 1x1 convolution, which is checked. The output's buffer may be too short."""
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-128, 128, (rows, CHANNELS), np.int8) for rows in (PIXELS, CHANNELS))
    y = np.zeros((PIXELS, CHANNELS), np.int32)
    tensors = [(Dtype.S8, (1, CHANNELS, 1, PIXELS)), (Dtype.S8, (CHANNELS, CHANNELS, 1, 1))]
    tensors.append((Dtype.S32, tensors[0][1]))
    desc = conv_desc(*(device.library.channels_last(*tensor) for tensor in tensors))

    with contextlib.ExitStack() as stack:
        plan = stack.enter_context(device.plan_conv(desc, **options))
        addresses = []
        for size in (x.nbytes, w.nbytes, y.nbytes - y_lacks, plan.workspace_bytes):
            addresses.append(device.allocate(size))
            stack.callback(device.free, addresses[-1])
        device.upload(addresses[0], x.ctypes.data, x.nbytes)
        device.upload(addresses[1], w.ctypes.data, w.nbytes)
        plan.run(ConvArgs(x=addresses[0], w=addresses[1], y=addresses[2]), addresses[3])
        device.download(y.ctypes.data, addresses[2], y.nbytes)
    assert (y == x.astype(np.int32) @ w.T).all()
    return plan


@pytest.mark.parametrize(
    ("arch", "shared_kib"), [(75, 64), (80, 163), (87, 163), (89, 99), (90, 227), (120, 99)]
)
def test_it_poses_as(pose, arch, shared_kib):
    library, _ = pose(ARCH=arch, PROCESSORS=132)
    with library.open("cuda") as device:
        info = device.info()
        assert (info.compute_capability, info.shared_bytes_per_block) == (arch, shared_kib * 1024)
        assert (info.processors, info.memory_bytes) == (132, 4 << 30)


def test_it_poses_as_no_device(pose):
    library, _ = pose(DEVICES=0)
    assert library.system_info().gpus == 0


def test_two_devices_may_differ(pose):
    library, _ = pose(ARCH="80,90")
    assert library.system_info().gpus == 2
    with library.open("cuda:0") as first, library.open("cuda:1") as second:
        assert [device.info().compute_capability for device in (first, second)] == [80, 90]


def test_two_devices_run_side_by_side(pose):
    library, controls = pose(DEVICES=2)
    with library.open("cuda:0") as first, library.open("cuda:1") as second:
        for device in (second, first, second):
            convolve(device)
    assert controls.wk_sim_live_handles() == 0


def test_memory_runs_out(pose):
    library, controls = pose()
    with library.open("cuda") as device:
        address = device.allocate(3 << 30)
        assert controls.wk_sim_live_allocations() == 1
        with pytest.raises(Error) as raised:
            device.allocate(2 << 30)
        assert raised.value.status == Status.ERR_OUT_OF_MEMORY
        device.free(address)
    assert controls.wk_sim_live_allocations() == 0


def test_the_environment_names_a_failing_call(pose):
    library, _ = pose(FAIL_CALL=4)  # the first after the driver has started
    with pytest.raises(Error, match="CUDA_ERROR_UNKNOWN"):
        library.open("cuda")


def test_each_call_of_an_allocation_can_fail(pose):
    library, controls = pose()
    with library.open("cuda") as device:
        before = controls.wk_sim_call_count()
        device.allocate(16)
        calls = controls.wk_sim_call_count() - before
        assert calls > 0
        for nth in range(1, calls + 1):
            controls.wk_sim_fail_call(nth)
            with pytest.raises(Error, match="told to fail"):
                device.allocate(16)
        assert controls.wk_sim_live_allocations() == 1
        controls.wk_sim_fail_call(calls + 1)
        assert device.allocate(16)


def test_a_report_reaches_the_caller_and_the_device_goes_on(sim):
    with pytest.raises(Error, match=r"wk_conv_\w+, block \d+, thread \d+: .* out of bounds"):
        convolve(sim.device, y_lacks=16)
    convolve(sim.device)


def test_the_tuner_runs_to_its_end(pose, monkeypatch, tmp_path):
    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(tmp_path / "tuning.txt"))
    library, controls = pose()
    with library.open("cuda") as device:
        assert convolve(device, effort=Effort.TUNE, tune_candidates=2).origin == "tuner"
    assert (controls.wk_sim_live_allocations(), controls.wk_sim_live_handles()) == (0, 0)
