"""The threads that the CPU back end keeps between runs."""

import _ctypes
import concurrent.futures
import contextlib
import ctypes
import os
import platform
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from cases import Case
from support.python.binding import Library
from targets import BUILD, private_copy
from trials import Trial, check

LAYER = Case("f32", n=1, c=24, k=64, image=(23, 29), pad=1)
MANY_TASKS = "tile=24x16x256"


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A copy with threads of its own."""
    monkeypatch.setenv("WARPKNIT_THREADS", "4")
    return Library(private_copy(BUILD / "libwarpknit.so", tmp_path))


@pytest.fixture
def planned(library):
    with library.open("cpu") as device, device.plan(LAYER.descriptor(), pin=MANY_TASKS) as plan:
        yield device, plan


def threads():
    return set(os.listdir("/proc/self/task"))


def assert_gone(hired):
    """Linux lists a thread for a moment after it has been joined."""
    deadline = time.monotonic() + 20
    while hired & threads() and time.monotonic() < deadline:
        time.sleep(0.001)
    assert not hired & threads()


def hired_by_runs(device):
    before = threads()
    with device.plan(LAYER.descriptor(), pin=MANY_TASKS) as plan, Trial(device, LAYER) as trial:
        for _ in range(3):
            trial.run(plan)
    return threads() - before


def test_they_are_hired_once_and_end_with_the_last_device(library):
    for _ in range(2):
        with library.open("cpu") as first:
            with library.open("cpu") as second:
                hired = hired_by_runs(second)
            assert len(hired) == 3
            assert hired <= threads()
            assert not hired_by_runs(first)
        assert_gone(hired)


def test_they_end_when_the_library_is_unloaded(library):
    hired = hired_by_runs(library.open("cpu"))
    assert hired
    _ctypes.dlclose(library.c._handle)
    assert_gone(hired)


def test_they_leave_signals_to_the_program(library):
    with library.open("cpu") as device:
        for thread in hired_by_runs(device):
            blocked = Path(f"/proc/self/task/{thread}/status").read_text().split("SigBlk:")[1].split()[0]
            assert int(blocked, 16) >> (signal.SIGINT - 1) & 1
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_they_round_as_their_caller_does(planned):
    device, plan = planned
    libm, upward = ctypes.CDLL("libm.so.6"), {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
    with Trial(device, LAYER) as trial:
        nearest = trial.run(plan).tobytes()
        libm.fesetround(upward)
        try:
            rounded_up = {trial.run(plan).tobytes() for _ in range(20)}
        finally:
            libm.fesetround(0)
        assert len(rounded_up) == 1
        assert nearest not in rounded_up
        assert trial.run(plan).tobytes() == nearest


def test_many_callers_run_one_plan_while_other_devices_come_and_go(library, planned):
    device, plan = planned

    def run(_):
        with library.open("cpu"), Trial(device, LAYER) as trial:
            return trial.run(plan).tobytes()

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert set(pool.map(run, range(24))) == {check(device, LAYER, plan).tobytes()}


@contextlib.contextmanager
def running_meanwhile(device, plan):
    done = threading.Event()
    with Trial(device, LAYER) as trial, concurrent.futures.ThreadPoolExecutor(1) as pool:

        def run():
            while not done.is_set():
                plan.run(trial.args)

        running = pool.submit(run)
        try:
            yield
        finally:
            done.set()
        running.result()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_run_hires_its_own(planned):
    device, plan = planned
    expected = check(device, LAYER, plan)
    # ASan's own allocator is not safe in the child of a thread that is using it.
    busy = not hasattr(device.library.c, "__asan_init")
    with running_meanwhile(device, plan) if busy else contextlib.nullcontext():
        for _ in range(5):
            child = os.fork()
            if child == 0:
                right = False
                try:
                    signal.alarm(60)
                    same = np.array_equal(Trial(device, LAYER).run(plan), expected) and len(threads()) == 4
                    device.close()
                    right = same
                finally:
                    os._exit(0 if right else 1)
            assert os.waitpid(child, 0)[1] == 0
