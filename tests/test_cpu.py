"""What only the CPU back end has: threads, host memory, and microkernels for each instruction set."""

import concurrent.futures
import contextlib
import os
import signal

import numpy as np
import pytest

from cases import INPUT_TYPES, Case
from numpy_conv import nearest
from support.python.binding import Status
from tensors import FLOATS, SUM_OUTPUT_TYPES, from_cells
from trials import Trial, check, refused, try_plan

WORTH_THREADS = Case("f32", n=2, c=40, k=72, image=(23, 29), pad=1)
RAGGED = Case(c=21, k=39, groups=3, image=(3, 4, 5), filter=(2, 3, 2), pad=1, mirrored=True, beta=0.5)


@pytest.fixture
def open_with_threads(cpu, monkeypatch):
    def open_device(threads):
        monkeypatch.setenv("WARPKNIT_THREADS", str(threads))
        return cpu.open()

    return open_device


@pytest.fixture(params=["baseline", "avx2"])
def vectors(request, cpu):
    """A pin for each set of microkernels."""
    pin = f"vectors={request.param}"
    plan = try_plan(cpu.device, Case(), pin=pin)
    if not plan and request.param != "baseline":
        pytest.skip(f"this processor has no {request.param}")
    plan.close()
    return pin


def checked_bytes(device, case, pin=None, **values):
    with device.plan_conv(case.descriptor(), pin=pin) as plan:
        assert plan.workspace_bytes == 0
        return check(device, case, plan, **values).tobytes()


def test_threads_follow_the_affinity_mask(cpu):
    allowed = os.sched_getaffinity(0)
    assert cpu.device.info().processors == len(allowed)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        with cpu.open() as device:
            assert device.info().processors == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("text", ["0", "-2", "many", "2.5", "1025", "99999999999999999999"])
def test_a_bad_thread_count_is_refused(open_with_threads, text):
    with refused(Status.ERR_INVALID, f'WARPKNIT_THREADS is "{text}".* 1 to 1024'):
        open_with_threads(text)


def test_the_bits_depend_on_neither_the_threads_nor_the_proposal(cpu, open_with_threads):
    results = set()
    for threads in (1, 2, 3, 16):
        with open_with_threads(threads) as device:
            assert device.info().processors == threads
            results.add(checked_bytes(device, WORTH_THREADS))
    with cpu.device.plan_conv(WORTH_THREADS.descriptor()) as plan:
        assert len(plan.choices()) > 4
        results.update(checked_bytes(cpu.device, WORTH_THREADS, choice) for choice in plan.choices())
    assert len(results) == 1


def test_only_a_large_problem_is_planned_with_threads(open_with_threads):
    def modelled(case, threads):
        with open_with_threads(threads) as device, device.plan_conv(case.descriptor()) as plan:
            return min(plan.choices().values())

    tiny = Case(c=4, k=4, image=(12, 12))
    assert modelled(tiny, 16) == modelled(tiny, 1)
    assert modelled(WORTH_THREADS, 16) < modelled(WORTH_THREADS, 1) / 2


@pytest.mark.parametrize("tile", ["64x1x64", "64x3x64", "500x13x64"])
def test_groups_and_tiles_that_end_inside_an_s4_byte(open_with_threads, tile):
    with open_with_threads(8) as device:
        checked_bytes(device, RAGGED.but(dtype="s4", n=8), f"tile={tile}")


def test_many_threads_run_one_plan(open_with_threads):
    with open_with_threads(3) as device, device.plan_conv(WORTH_THREADS.descriptor()) as plan:

        def run(_):
            with Trial(device, WORTH_THREADS) as trial:
                return trial.run(plan).tobytes()

        with concurrent.futures.ThreadPoolExecutor(6) as pool:
            assert set(pool.map(run, range(24))) == {checked_bytes(device, WORTH_THREADS)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_plan_runs_in_a_forked_child(open_with_threads):
    with open_with_threads(4) as device, device.plan_conv(WORTH_THREADS.descriptor()) as plan:
        expected = check(device, WORTH_THREADS, plan)
        child = os.fork()
        if child == 0:
            same = False
            try:
                signal.alarm(60)
                same = np.array_equal(Trial(device, WORTH_THREADS).run(plan), expected)
            finally:
                os._exit(0 if same else 1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("dtype", INPUT_TYPES)
def test_any_tile_and_split(cpu, vectors, dtype):
    case = RAGGED.but(dtype=dtype, bias="f32")
    tiles = ["1x1x1", "5x17x3", "7x16x8", "1024x1024x1024"]
    for pin in [*(f"tile={tile}" for tile in tiles), *(f"split_k={slices}" for slices in (2, 5, case.terms))]:
        checked_bytes(cpu.device, case, f"{pin} {vectors}")


@pytest.mark.parametrize(
    "pin", ["tile=1025x8x8", "tile=8x1025x8", "tile=8x8x1025", f"split_k={RAGGED.terms + 1}"]
)
def test_a_pin_out_of_range_is_refused(cpu, pin):
    with refused(Status.ERR_UNSUPPORTED, pin):
        cpu.device.plan_conv(RAGGED.descriptor(), pin=pin)


def test_the_deepest_block_of_s8_is_exact(cpu, vectors):
    case = Case("s8", n=1, c=4096, k=3, image=(7,), filter=1, out="s32", alpha=1)
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, -125, shape) for shape in [(1, 4096, 7), (3, 4096, 1)])
    checked_bytes(cpu.device, case, f"tile=6x16x1024 {vectors}", x=x, w=w)


def test_the_deepest_block_of_u8_is_exact(cpu, vectors):
    case = Case("u8", n=1, c=4096, k=3, image=(7,), filter=1, out="s32", alpha=1)
    checked_bytes(cpu.device, case, f"tile=6x16x1024 {vectors}", x=255, w=255)
    shifted = case.but(dtype="s8", x_zero_point=127, w_zero_points="one")
    checked_bytes(cpu.device, shifted, f"tile=6x16x1024 {vectors}", x=-128, w=-128, w_zero_point=127)


def test_a_nan_stays_in_its_group(cpu, vectors):
    """A microkernel is wider than these groups, and overhangs into the next one's sums."""
    x = np.ones((2, 21, 3, 4, 5))
    x[:, 7:14] = np.nan
    y = np.frombuffer(checked_bytes(cpu.device, RAGGED, vectors, x=x), np.float16).reshape(-1, 3, 13)
    assert np.isnan(y).any(axis=(0, 2)).tolist() == [False, True, False]


def through_a_unit_filter(device, pin, dtype, out, values):
    """Each of `values`, read as `dtype` and written as `out`."""
    case = Case(dtype, n=1, c=32, k=32, groups=32, image=(values.size // 32,), filter=1, out=out, alpha=1)
    case = case.but(out_zero_point=0)
    operands = case.operands(w=1)
    operands["x"].bytes = values.view(np.uint8)
    with device.plan_conv(case.descriptor(), pin=pin) as plan, Trial(device, case, operands) as trial:
        return operands["y"].values(trial.run(plan))[0].T.ravel()


@pytest.mark.parametrize("out", SUM_OUTPUT_TYPES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_conversions_at_every_exponent_and_tie(cpu, vectors, dtype, out):
    """Every 16-bit pattern; for f32, with low halves that lie on and next to the ties of f16 and bf16."""
    cells = np.arange(2**16, dtype=np.uint16)
    if dtype == "f32":
        low = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xEFFF, 0xF000, 0xFFFF])
        cells = (cells[:, None].astype(np.uint32) << 16 | low.astype(np.uint32)).ravel().view(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = nearest(out, from_cells(dtype, cells.view(np.float16) if dtype == "f16" else cells))
    np.testing.assert_array_equal(through_a_unit_filter(cpu.device, vectors, dtype, out, cells), expected)


def test_more_memory_than_the_machine_has_is_refused(cpu):
    total = cpu.device.info().memory_bytes
    for size in (total + 1, 2**63 - 1):
        with refused(Status.ERR_OUT_OF_MEMORY, f"{size} bytes.* {total} bytes"):
            cpu.device.allocate(size)


def test_memory_that_is_allocated_but_unwritten_counts_until_it_is_freed(cpu):
    if hasattr(cpu.library.c, "__asan_init"):
        pytest.skip("ASan would write a shadow of all this memory")
    piece = cpu.device.info().memory_bytes // 64 + 1

    def allocate_all(held):
        for _ in range(64):
            held.callback(cpu.device.free, cpu.device.allocate(piece))

    with contextlib.ExitStack() as held, refused(Status.ERR_OUT_OF_MEMORY, str(piece)):
        allocate_all(held)
    address = cpu.device.allocate(piece)
    cpu.device.free(address)
    assert address % 256 == 0
