"""The pipeline: on the CPU, on two simulated GPUs, and on one GPU that is named twice."""

import contextlib
import ctypes
import threading

import numpy as np
import pytest

from pipelines import PLACES, Pipeline, pinned, pipeline_desc, view
from support.python.binding import ConvArgs, Dtype, GemmArgs, Status, conv_desc, gemm_desc
from support.python.header import ArrayRole
from targets import load_library, private_copy, simulator
from test_driver import fail_each_call
from trials import refused

INPUT, OUTPUT, IN_PLACE, WHOLE = ArrayRole
PATIENCE = 60  # seconds, after which a test fails instead of hanging
WIDTH = 24
ROW = 4 * WIDTH
MATRIX = np.random.default_rng(0).integers(-3, 4, (WIDTH, WIDTH)).astype(np.float32)
PRODUCT = [(INPUT, ROW), (OUTPUT, ROW), (WHOLE, MATRIX.nbytes)]


@pytest.fixture(scope="module")
def two_gpus(sim, tmp_path_factory):
    """The devices of a simulator that nobody else uses, and its controls."""
    folder = tmp_path_factory.mktemp("two")
    driver = private_copy(simulator()["WARPKNIT_DRIVER"], folder)
    library = load_library(simulator() | {"WARPKNIT_DRIVER": driver, "WARPKNIT_SIM_DEVICES": "2"}, folder)
    with library.open("cuda:0") as first, library.open("cuda:1") as second:
        yield [first, second], ctypes.CDLL(driver)


@pytest.fixture(params=PLACES)
def devices(request):
    if request.param == "sim":
        return request.getfixturevalue("two_gpus")[0]
    return 2 * [request.getfixturevalue(request.param).device]


def rows(count):
    return np.random.default_rng(count).integers(-9, 10, (count, WIDTH)).astype(np.float32)


def poisoned(like):
    return np.full_like(like, np.nan)


def multiply(devices, a=0, y=1, **epilogue):
    """A callback that multiplies a chunk's rows by array 2, in the one-call form."""

    def compute(chunk):
        device = devices[chunk.device_index]
        assert chunk.device == device.handle
        part, matrix = (device.library.contiguous(Dtype.F32, (n, WIDTH)) for n in (chunk.samples, WIDTH))
        args = GemmArgs(a=chunk.data[a], b=chunk.data[2], y=chunk.data[y])
        device.run(gemm_desc(part, matrix, part, **epilogue), args, stream=chunk.stream)

    return compute


def idle(chunk):
    pass


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize(("samples", "depth"), [(1, 6), (5, 6), (6, 6), (64, 6), (23, 2), (23, 1)])
def test_each_sample_is_computed_once(devices, samples, depth, is_pinned):
    with contextlib.ExitStack() as stack:
        x, y = rows(samples + 1), poisoned(rows(samples + 1))
        if is_pinned:
            x, y = (stack.enter_context(pinned(devices[0], one)) for one in (x, y))
        pipeline = stack.enter_context(Pipeline(devices, PRODUCT, 3, depth=depth))
        pipeline.run(samples, [x, y, MATRIX], compute=multiply(devices))
        assert np.array_equal(y[:-1], x[:-1] @ MATRIX)
        assert np.isnan(y[-1]).all()
        shares = [pipeline.report(index).samples for index in range(2)]
        assert sum(shares) == samples
        assert all(shares) == (samples > 3)


def test_a_pipeline_runs_again_on_other_data(devices):
    with Pipeline(devices, PRODUCT, 4) as pipeline:
        for samples, matrix in [(3, MATRIX), (0, MATRIX), (50, -MATRIX)]:
            x, y = rows(samples), poisoned(rows(samples))
            pipeline.run(samples, [x, y, matrix], compute=multiply(devices))
            assert np.array_equal(y, x @ matrix)
            assert pipeline.report(0).samples + pipeline.report(1).samples == samples


def test_an_array_is_updated_in_place_and_an_output_may_replace_an_input(devices):
    x, y = rows(20), rows(20)[::-1].copy()
    expected = x @ MATRIX + y
    with Pipeline(devices, [PRODUCT[0], (IN_PLACE, ROW), PRODUCT[2], (INPUT, 0)], 3) as pipeline:
        pipeline.run(20, [x, y, MATRIX, None], compute=multiply(devices, beta=1))
    assert np.array_equal(y, expected)
    with Pipeline(devices, PRODUCT, 3) as pipeline:
        pipeline.run(20, [y, y, MATRIX], compute=multiply(devices))
    assert np.array_equal(y, expected @ MATRIX)


@pytest.mark.parametrize("has_memory", [False, True])
def test_callbacks_make_the_inputs_and_take_the_outputs_in_order(devices, has_memory):
    x, y, seen = rows(50), poisoned(rows(50)), {}

    def part(name, chunk, array):
        seen.setdefault((name, chunk.device_index), []).append(chunk.first)
        return view(chunk.host[array], (chunk.samples, WIDTH), np.float32)

    def before(chunk):
        part("before", chunk, 0)[...] = x[chunk.first :][: chunk.samples]

    def after(chunk):
        y[chunk.first :][: chunk.samples] = part("after", chunk, 1)

    host = [poisoned(x), poisoned(x)] if has_memory else [None, None]
    with Pipeline(devices, PRODUCT, 3, depth=2) as pipeline:
        pipeline.run(50, [*host, MATRIX], before=before, compute=multiply(devices), after=after)
    assert np.array_equal(y, x @ MATRIX)
    for index in range(2):
        assert seen["before", index] == seen["after", index] == sorted(seen["after", index])


def test_later_chunks_go_ahead_while_the_first_is_held_up(target):
    """Each callback waits for a chunk that only an earlier stage, working meanwhile, can bring."""
    reached = {name: threading.Event() for name in ("before", "compute")}

    def stage(name, waits_for):
        def callback(chunk):
            if chunk.first == 0 and waits_for:
                assert reached[waits_for].wait(PATIENCE)
            if chunk.first == 2 and name in reached:
                reached[name].set()

        return callback

    stages = {"before": None, "compute": "before", "after": "compute"}
    with Pipeline([target.device], [(IN_PLACE, ROW)], 1, depth=3) as pipeline:
        pipeline.run(4, [rows(4)], **{name: stage(name, earlier) for name, earlier in stages.items()})


def test_a_device_that_is_held_up_leaves_the_rest_to_the_other(devices):
    ended = threading.Event()

    def after(chunk):
        if chunk.first == 19:
            ended.set()
        assert chunk.device_index == 1 or ended.wait(PATIENCE)

    with Pipeline(devices, [(IN_PLACE, ROW)], 1, depth=2) as pipeline:
        pipeline.run(20, [rows(20)], compute=idle, after=after)
        assert [pipeline.report(index).samples for index in range(2)] == [2, 18]


def test_the_cpu_works_beside_a_gpu(cuda):
    x, y = rows(40), poisoned(rows(40))
    with cuda.library.open("cpu") as cpu, Pipeline([cpu, cuda.device], PRODUCT, 3) as pipeline:
        pipeline.run(40, [x, y, MATRIX], compute=multiply(pipeline.devices))
        assert all(pipeline.report(index).samples for index in range(2))
    assert np.array_equal(y, x @ MATRIX)


def test_large_copies_of_pageable_memory_are_shared_among_threads(cuda, monkeypatch):
    monkeypatch.setenv("WARPKNIT_THREADS", "8")
    x = np.random.default_rng(0).integers(0, 256, (17, 300_001), np.uint8)
    expected = x.copy()

    def spoil(chunk):
        """The chunk is on the device by now."""
        x[chunk.first :][: chunk.samples] = 0

    with Pipeline([cuda.device] * 2, [(IN_PLACE, x[0].nbytes)], 3, depth=2) as pipeline:
        pipeline.run(len(x), [x], compute=spoil)
    assert np.array_equal(x, expected)


def test_samples_are_counted_past_2_to_the_32(target):
    seen = []

    def before(chunk):
        seen.append((chunk.first, chunk.samples))
        return Status.ERR_MISSING if len(seen) == 4 else None

    with Pipeline([target.device], [(INPUT, 0)], 2**32) as pipeline, refused(Status.ERR_MISSING, "before"):
        pipeline.run(2**60, [None], before=before, compute=idle)
    assert seen == [(n << 32, 2**32) for n in range(4)]


def test_more_bytes_than_a_gpu_has_pass_through_it(cuda):
    """On the simulator the batch is shrunk."""
    size, arrived = 32 << 20 if cuda.name == "gpu" else 64, []
    samples = cuda.device.info().memory_bytes // (32 << 20) + 1

    def stamp(chunk):
        view(chunk.host[0] + size - 8, (1,), np.int64).fill(chunk.first)

    def read_stamp(chunk):
        last = ctypes.c_int64()
        cuda.device.download(ctypes.addressof(last), chunk.data[0] + size - 8, 8, chunk.stream)
        arrived.append(last.value)

    with Pipeline([cuda.device], [(INPUT, size)], 1) as pipeline:
        pipeline.run(samples, [None], before=stamp, compute=read_stamp)
    assert arrived == list(range(samples))


def convolve_in_chunks(devices, x, w, chunk_samples):
    """With one plan for each device, which serves the last chunk too."""
    library, y = devices[0].library, poisoned(x)
    image = library.channels_last(Dtype.F16, (chunk_samples, x.shape[3], *x.shape[1:3]))
    filter_ = library.channels_last(Dtype.F16, (len(w), w.shape[3], 3, 3))
    desc = conv_desc(image, filter_, image, pad_before=(1, 1), pad_after=(1, 1))
    with contextlib.ExitStack() as stack:
        plans = [stack.enter_context(device.plan(desc, batch_invariant=True)) for device in devices]
        arrays = [(INPUT, x[0].nbytes), (OUTPUT, x[0].nbytes), (WHOLE, w.nbytes)]
        arrays.append((WHOLE, max(plan.workspace_bytes for plan in plans)))

        def compute(chunk):
            args = ConvArgs(x=chunk.data[0], y=chunk.data[1], w=chunk.data[2])
            plans[chunk.device_index].run(args, chunk.data[3], chunk.stream)

        stack.enter_context(Pipeline(devices, arrays, chunk_samples)).run(
            len(x), [x, y, w, None], compute=compute
        )
    return y


def assert_the_bits_of_one_call(devices, shape, chunk_samples):
    random = np.random.default_rng(1)
    x, w = (random.standard_normal(one, np.float32).astype(np.float16) for one in (shape, (64, 3, 3, 64)))
    whole, cut = (
        convolve_in_chunks(devices[:1], x, w, len(x)),
        convolve_in_chunks(devices, x, w, chunk_samples),
    )
    corner = np.einsum("nrsc,krsc->nk", x[:, :2, :2].astype(float), w[:, 1:, 1:].astype(float))
    assert np.allclose(whole[:, 0, 0], corner, rtol=1e-3, atol=1e-3)
    assert np.array_equal(whole.view(np.uint16), cut.view(np.uint16))


def test_with_batch_invariant_the_bits_are_those_of_one_call(devices):
    assert_the_bits_of_one_call(devices, (7, 5, 6, 64), 2)


@pytest.mark.gpu
def test_the_bits_of_a_large_batch(gpu):
    assert_the_bits_of_one_call([gpu.device] * 2, (301, 56, 56, 64), 8)


def test_the_report_adds_up_each_stage(two_gpus):
    """Every simulated interval is 1 ms."""
    with Pipeline(two_gpus[0], [(IN_PLACE, ROW)], 2) as pipeline:
        pipeline.run(9, [rows(9)], compute=idle)
        for index, (samples, chunks) in enumerate([(5, 3), (4, 2)]):
            report = pipeline.report(index)
            assert report.samples == samples
            assert report.upload_ms == report.compute_ms == report.download_ms == chunks
            assert 0 < report.before_ms < report.elapsed_ms
            assert 0 < report.after_ms < report.elapsed_ms


def test_only_pageable_memory_is_staged(two_gpus):
    (device, _), controls = two_gpus
    with pinned(device, rows(9)) as x, Pipeline([device], [(IN_PLACE, ROW)], 2, depth=3) as pipeline:
        for host, buffers in [(x, 0), (rows(3), 2), (rows(9), 1), (rows(9), 0)]:
            held = controls.wk_sim_live_allocations()
            pipeline.run(len(host), [host], compute=idle)
            assert controls.wk_sim_live_allocations() - held == buffers


def test_callbacks_run_in_their_devices_context(two_gpus):
    devices, driver = two_gpus

    def check(chunk):
        ordinal = ctypes.c_int(-1)
        assert (driver.cuCtxGetDevice(ctypes.byref(ordinal)), ordinal.value) == (0, chunk.device_index)

    with Pipeline(devices, [(IN_PLACE, ROW)], 1) as pipeline:
        pipeline.run(2, [rows(2)], before=check, compute=check, after=check)


@pytest.mark.parametrize("name", ["before", "compute", "after"])
def test_a_failing_callback_stops_the_run_and_the_next_one_works(devices, name):
    """The batch has no end in sight, so the other device must stop too."""
    x, y = rows(20), poisoned(rows(20))

    def failing(chunk):
        return Status.ERR_UNSUPPORTED if chunk.first == 3 else None

    with Pipeline(devices, PRODUCT, 3) as pipeline:
        with refused(Status.ERR_UNSUPPORTED, f"(cpu|cuda:[01]), samples 3 to 5: `{name}` returned 2$"):
            pipeline.run(2**50, [None, None, MATRIX], **{"before": idle, "compute": idle, name: failing})
        pipeline.run(20, [x, y, MATRIX], compute=multiply(devices))
    assert np.array_equal(y, x @ MATRIX)


def test_a_callback_passes_on_the_librarys_message(devices):
    with (
        Pipeline(devices, PRODUCT, 3) as pipeline,
        refused(Status.ERR_INVALID, "`compute` returned 1: y overlaps a"),
    ):
        pipeline.run(5, [rows(5), rows(5), MATRIX], compute=multiply(devices, y=0))


def test_each_driver_call_can_fail_and_leaves_nothing_behind(two_gpus):
    devices, controls = two_gpus
    x = rows(5)

    def work():
        with Pipeline(devices, PRODUCT, 1, depth=2) as pipeline:
            try:
                y = poisoned(x)
                pipeline.run(len(x), [x, y, MATRIX], compute=multiply(devices))
                assert np.array_equal(y, x @ MATRIX)
            finally:
                controls.wk_sim_fail_call(ctypes.c_int64(0))  # or destroying could not enter the context
                assert controls.wk_sim_held_work() == 0

    work()  # loads the kernels, which stay
    # The threads' calls interleave anew in each run, so one sweep can pass over a particular call.
    messages, particular = "", "cuda:1, samples 3 to 3: cuEventSynchronize failed"
    for _ in range(10):
        messages += " ".join(filter(None, fail_each_call(controls, work)))
        if particular in messages:
            break
    for function in ("MemAlloc", "MemHostAlloc", "MemcpyHtoDAsync", "StreamWaitEvent", "LaunchKernelEx"):
        assert f"cu{function} failed" in messages
    assert particular in messages


def test_chunks_that_do_not_fit_the_device_are_refused(two_gpus):
    devices, controls = two_gpus
    held = controls.wk_sim_live_allocations(), controls.wk_sim_live_handles()
    with refused(Status.ERR_OUT_OF_MEMORY, "out of memory on cuda:0: 8589934592 bytes"):
        Pipeline(devices, [(INPUT, 1), (OUTPUT, 2**30)], 8)
    assert (controls.wk_sim_live_allocations(), controls.wk_sim_live_handles()) == held


def test_device_memory_is_refused_as_a_host_array(cuda):
    address = cuda.device.allocate(ROW)
    with (
        Pipeline([cuda.device], [(INPUT, ROW)], 1) as pipeline,
        refused(Status.ERR_INVALID, r"host\[0\].*GPU's"),
    ):
        pipeline.run(1, [address], compute=idle)
    cuda.device.free(address)


@pytest.mark.parametrize(
    ("arrays", "fields", "words"),
    [
        (PRODUCT, {"device_count": 0}, "device_count is 0; it must be from 1"),
        ([], {}, "array_count is 0"),
        (PRODUCT, {"depth": 0}, "depth is 0"),
        (PRODUCT, {"chunk_samples": 0}, "chunk_samples is 0; it must be at least 1"),
        (PRODUCT, {"chunk_samples": 2**62}, r"arrays\[0\].bytes is 96; their product"),
        ([PRODUCT[0], (0, 4)], {}, r"arrays\[1\].role is 0"),
        ([(INPUT, -1)], {}, r"arrays\[0\].bytes is -1"),
        (PRODUCT, {"size": 8}, "desc has size 8"),
    ],
)
def test_bad_descriptors(cpu, arrays, fields, words):
    with refused(Status.ERR_INVALID, words):
        Pipeline([cpu.device], arrays, **{"chunk_samples": 1} | fields)


def test_bad_calls(cpu):
    x = rows(4)
    with refused(Status.ERR_INVALID, r"devices\[1\] is NULL"):
        Pipeline([cpu.device, None], PRODUCT, 1)
    with Pipeline([cpu.device], PRODUCT, 1) as pipeline:
        for samples, host, callbacks, words in [
            (-1, [x, x, MATRIX], {"compute": idle}, "samples is -1"),
            (2**62, [x, None, MATRIX], {"compute": idle}, "their product must fit"),
            (3, [x, x, MATRIX], {}, "compute is NULL"),
            (3, [None, x, MATRIX], {"compute": idle}, r"host\[0\] and before are NULL"),
            (3, [x, x[1:], MATRIX], {"compute": idle}, r"host\[1\] overlaps host\[0\]"),
            (3, [x, MATRIX, MATRIX], {"compute": idle}, r"host\[1\] overlaps host\[2\]"),
            (3, [x, x, MATRIX], {"compute": lambda _: pipeline.report(0)}, "is running"),
            (
                3,
                [x, x, MATRIX],
                {"compute": lambda _: pipeline.run(0, [x, x, x], compute=idle)},
                "is running",
            ),
        ]:
            with refused(Status.ERR_INVALID, words):
                pipeline.run(samples, host, **callbacks)
        with refused(Status.ERR_INVALID, "device_index is 1; it must be from 0 to 0"):
            pipeline.report(1)


@pytest.mark.parametrize(
    ("sample_bytes", "samples", "devices", "expected"),
    [
        (2**10, 2**17, 1, 2**12),  # 128 MiB in chunks of 4
        (2**10, 2**19, 4, 2**12),
        (2**10, 2**62, 1, 2**15),  # 32 MiB at most
        (2**30, 100, 1, 1),
        (4, 101, 2, 51),  # each device gets a chunk
        (4, 0, 1, 1),
    ],
)
def test_the_suggested_chunk(cpu, sample_bytes, samples, devices, expected):
    arrays = [(INPUT, sample_bytes // 2), (OUTPUT, sample_bytes), (WHOLE, 2**40)]
    suggested = ctypes.c_int64()
    cpu.library.call(
        "pipeline_suggest_chunk", pipeline_desc([cpu.device] * devices, arrays), samples, suggested
    )
    assert suggested.value == expected
