"""The library beside a caller who uses the CUDA driver too: streams, graphs and contexts."""

import contextlib
import ctypes

import numpy as np
import pytest

from cases import Case
from covering import variety
from support.python.binding import ConvArgs, Effort, PlanOptions
from trials import Trial, check

NON_BLOCKING = 1
CAPTURE_GLOBAL = 0  # the strictest mode: an allocation or a wait on any thread ends the capture


class Driver:
    def __init__(self, target):
        self.c = ctypes.CDLL(target.settings.get("WARPKNIT_DRIVER", "libcuda.so.1"))

    def call(self, name, *arguments):
        status = getattr(self.c, name)(*arguments)
        assert status == 0, f"{name} gave {status}"

    def make(self, name, *arguments):
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    @contextlib.contextmanager
    def stream(self, context):
        self.call("cuCtxPushCurrent_v2", context)
        stream = self.make("cuStreamCreate", NON_BLOCKING)
        try:
            yield stream
        finally:
            self.call("cuStreamDestroy_v2", stream)
            self.make("cuCtxPopCurrent_v2")

    def capture(self, stream, work):
        graph = ctypes.c_void_p()
        self.call("cuStreamBeginCapture_v2", stream, CAPTURE_GLOBAL)
        try:
            work()
        finally:
            self.call("cuStreamEndCapture", stream, ctypes.byref(graph))
        return graph

    def replay(self, graph, stream):
        executable = self.make("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
        self.call("cuGraphLaunch", executable, stream)
        self.call("cuStreamSynchronize", stream)
        self.call("cuGraphExecDestroy", executable)
        self.call("cuGraphDestroy", graph)


@pytest.fixture
def driver(cuda):
    return Driver(cuda)


@pytest.fixture
def stream(driver):
    with driver.stream(driver.make("cuDevicePrimaryCtxRetain", 0)) as made:
        yield made
    driver.call("cuDevicePrimaryCtxRelease_v2", 0)


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_a_chain_of_runs_that_feed_each_other(cuda, driver, stream, dtype, captured):
    """Two buffers take turns as x and y, and all runs share a workspace, so a kernel that starts to read or
    to write before the one ahead of it has finished spoils the end result."""
    device = cuda.device
    case = Case(dtype, n=8 if cuda.name == "gpu" else 1, c=128, k=128, image=(14, 14), pad=1)
    case = case.but(alpha=(case.terms * 2 / 3) ** -0.5)  # with weights of -1, 0 and 1, y is as large as x
    w = np.random.default_rng(0).integers(-1, 2, (128, 128, 3, 3))
    with Trial(device, case, case.operands(w=w)) as trial, device.plan_conv(case.descriptor()) as default:
        choices = variety(default, 8 if cuda.name == "gpu" else 3)
        plans = [trial.enter_context(device.plan_conv(case.descriptor(), pin=choice)) for choice in choices]
        chain = [plan for plan in plans for _ in range(2)]
        x = trial.operands["x"]
        expected = x.bytes
        for plan in chain:
            expected = check(device, case, plan, budget=2**24, x=x.values(expected), w=w)
        assert x.values(expected).std() > x.values(x.bytes).std() / 4

        workspace = trial.scratch("the workspace", max(plan.workspace_bytes for plan in plans))
        there, back = trial.args, ConvArgs(x=trial.args.y, w=trial.args.w, y=trial.args.x)

        def run_chain():
            for index, plan in enumerate(chain):
                plan.run(back if index % 2 else there, workspace, stream.value)

        if captured:
            driver.replay(driver.capture(stream, run_chain), stream)
        else:
            run_chain()
        device.synchronize(stream.value)
        assert np.array_equal(trial.buffers["x"].read(), expected)


@pytest.mark.parametrize("dtype", ["f16", "s4"])
def test_the_one_call_form_is_captured_and_does_not_tune_meanwhile(
    cuda, driver, stream, afresh, tmp_path, dtype
):
    device, case = afresh(cuda).device, Case(dtype, pad=1, beta=0.5)
    options = PlanOptions(effort=Effort.TUNE)
    with Trial(device, case) as trial:
        graph = driver.capture(
            stream, lambda: device.conv(case.descriptor(), trial.args, options, stream.value)
        )
        trial.assert_untouched()
        driver.replay(graph, stream)
        trial.assert_right()
    assert not (tmp_path / "tuning.txt").exists()


@pytest.fixture
def context(cuda, driver):
    """A second context, but for the simulator, which has only the primary one."""
    if cuda.name == "sim":
        yield driver.make("cuDevicePrimaryCtxRetain", 0)
        driver.call("cuDevicePrimaryCtxRelease_v2", 0)
    else:
        driver.make("cuCtxCreate_v2", 0, 0)
        made = driver.make("cuCtxPopCurrent_v2")
        yield made
        driver.call("cuCtxDestroy_v2", made)


def test_a_context_of_the_callers_own(cuda, driver, context):
    case = Case("s4", pad=1)
    before = driver.make("cuCtxGetCurrent").value
    with cuda.library.open_context(context.value) as device, device.plan_conv(case.descriptor()) as plan:
        check(device, case, plan)
        assert driver.make("cuCtxGetCurrent").value == before

        with driver.stream(context) as stream, Trial(device, case) as trial:
            plan.run(trial.args, trial.prepare(plan), stream.value)
            driver.call("cuStreamSynchronize", stream)
            trial.assert_right()
            with cuda.device.plan_conv(case.descriptor()) as primary:
                check(cuda.device, case, primary)
            assert driver.make("cuCtxGetCurrent").value == context.value
