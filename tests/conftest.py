"""Fixtures that all tests share. docs/testing.md says how the suite is laid out."""

import contextlib
import gc
import itertools
import os
from pathlib import Path

import hypothesis
import pytest

from targets import BUILD, ROOT, load_library, open_target, private_copy, simulator

collect_ignore = ["python"]  # unless it is named: it needs PyTorch, and `make test-python` runs it

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Asking for the `sim` or `gpu` fixture marks a test, and so does one that imports PyTorch."""
    for item in items:
        for name in {"sim", "gpu"}.intersection(item.fixturenames):
            item.add_marker(name)
        if {"pytorchs_settings", "rehearsal", "case_bench"}.intersection(item.fixturenames):
            item.add_marker("pytorch")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    """Each worker starts on an equal stretch of the list, so the long tests go to the heads of those."""
    workers, items = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")), session.items
    long = [item for item in items if item.get_closest_marker("long")]
    others = (item for item in items if item not in long)
    ordered = []
    for worker in range(workers):
        own = long[worker::workers]
        stretch = (len(items) - len(ordered)) // (workers - worker)
        ordered += [*own, *itertools.islice(others, max(stretch - len(own), 0))]
    items[:] = ordered
    gc.freeze()  # or each full collection would walk through all the tests again


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keeps the tests away from the user's settings, kernel cache and tuning records."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("WARPKNIT_") and name not in ("WARPKNIT_BUILD", "WARPKNIT_TEST_DATA"):
                patch.delenv(name)
        patch.setenv("WARPKNIT_CACHE", os.environ.get("KEEP_KERNELS") or str(shared / "kernels"))
        patch.setenv("WARPKNIT_TUNING_FILE", str(own / "tuning.txt"))
        if "libasan" in os.environ.get("LD_PRELOAD", ""):
            # These are for Python itself. A sanitized program needs neither, and is checked for leaks.
            patch.delenv("LD_PRELOAD")
            patch.delenv("ASAN_OPTIONS", raising=False)
        yield


@pytest.fixture(autouse=True)
def gpu_where_marked(request):
    """A test that is marked for the GPU fails without one."""
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("gpu")


@pytest.fixture(scope="session")
def build():
    """The build folder: $WARPKNIT_BUILD, or build/."""
    return BUILD


@pytest.fixture(scope="session")
def program():
    return BUILD / "warpknit"


@pytest.fixture(scope="session")
def test_data():
    """The folder of cases from other projects, which are not in the repository."""
    folder = Path(os.environ.get("WARPKNIT_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip(f"no outside test data in {folder}; set WARPKNIT_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def mishaps():
    """Settings that preload mishaps.c into a program. A sanitized one cannot take it."""
    return {"LD_PRELOAD": str(BUILD / "libwarpknit_mishaps.so")}


def target_fixture(name):
    @pytest.fixture(scope="session", name=name)
    def fixture(private_environment, tmp_path_factory):
        target = open_target(name, tmp_path_factory.getbasetemp())
        with target.device:
            yield target

    return fixture


cpu, sim, gpu = map(target_fixture, ["cpu", "sim", "gpu"])
ON_SIM = pytest.param("sim", marks=pytest.mark.sim)
ON_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", ON_SIM, ON_GPU])
def target(request):
    """A targets.Target: the test runs on the CPU, the simulator and the GPU."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[ON_SIM, ON_GPU])
def cuda(request):
    """As `target`, without the CPU."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def simulated_chip(sim, tmp_path):
    """Opens a simulated device of another compute capability or size."""
    with contextlib.ExitStack() as devices:

        def open_chip(capability, processors=4):
            settings = simulator() | {
                "WARPKNIT_DRIVER": private_copy(simulator()["WARPKNIT_DRIVER"], tmp_path),
                "WARPKNIT_SIM_ARCH": str(capability),
                "WARPKNIT_SIM_PROCESSORS": str(processors),
            }
            return devices.enter_context(load_library(settings, tmp_path).open("cuda"))

        yield open_chip


@pytest.fixture
def afresh(tmp_path, monkeypatch):
    """Makes a target again, as a new process would find it: with this test's own tuning records, no kernels
    loaded, and any more settings that are given."""
    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(tmp_path / "tuning.txt"))
    with contextlib.ExitStack() as devices:

        def make(target, **settings):
            for name, value in settings.items():
                monkeypatch.setenv(name, str(value))
            again = open_target(target.name, tmp_path)
            devices.enter_context(again.device)
            return again

        yield make
