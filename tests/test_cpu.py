"""What only the CPU back end has: threads, host memory, and microkernels for each instruction set."""

import collections
import contextlib
import itertools
import os
import platform
import re
from dataclasses import dataclass

import numpy as np
import pytest

from cases import CHANNELS_FIRST, INPUT_TYPES, Case
from compiler import output_of
from numpy_conv import nearest
from product_cases import GradientCase
from support.python.binding import Device, Library, Status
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


@dataclass
class Vectors:
    """A set of microkernels, and a device that has it."""

    device: Device
    pin: str

    def check(self, case, pin="", **values):
        with self.device.plan(case.descriptor(), pin=f"{pin} {self.pin}") as plan:
            return check(self.device, case, plan, **values)


@pytest.fixture(scope="module", params=["baseline", "avx2", "avx512"])
def vectors(request, cpu, build):
    """Where there is no AVX-512, its tile shapes run on narrower vectors (wide_vectors.c)."""
    pin = f"vectors={request.param}"
    if plan := try_plan(cpu.device, Case(), pin=pin):
        plan.close()
        yield Vectors(cpu.device, pin)
    elif request.param == "avx2":
        pytest.skip("this processor has no AVX2")
    else:
        with Library(build / "libwarpknit_wide.so").open("cpu") as device:
            yield Vectors(device, pin)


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


@pytest.mark.parametrize(
    "case",
    [
        variant
        for layer in (WORTH_THREADS, WORTH_THREADS.but(c=72, groups=72, filter=7))
        for variant in (layer, GradientCase.of_layer(layer, "weight"))
    ],
    ids=repr,
)
def test_the_bits_depend_on_neither_the_threads_nor_the_proposal(cpu, open_with_threads, case):
    def bits(device, pin=None):
        with device.plan(case.descriptor(), pin=pin) as plan, Trial(device, case) as trial:
            return trial.run(plan).tobytes()

    with cpu.device.plan(case.descriptor()) as plan:
        results = {check(cpu.device, case, plan, budget=2**22).tobytes()}
        assert len(plan.choices()) > 4
        results.update(bits(cpu.device, choice) for choice in plan.choices())
    for threads in (1, 2, 3, 16):
        with open_with_threads(threads) as device:
            assert device.info().processors == threads
            results.add(bits(device))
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


@pytest.mark.parametrize("of", ["forward", "weight"])
@pytest.mark.parametrize("depthwise", [False, True])
def test_every_shape_of_a_register_tile(vectors, of, depthwise):
    """Strips of each height, and columns that end in each of a tile's vectors, on its edge or not."""
    for rows, columns in zip(
        itertools.cycle([1, 3, 4, 5, 6, 7, 11]), [*range(8, 136, 8), *range(3, 136, 19)]
    ):
        if depthwise:
            case = Case(
                "f32", n=1, c=columns, k=columns, groups=columns, filter=(1, rows), pad=(0, rows // 2)
            )
        else:
            c, k = (5, columns) if of == "forward" else (columns, rows)
            case = Case("f32", n=1, c=c, k=k, filter=1)
        case = case.with_output(1, rows) if of == "forward" else GradientCase.of_layer(case, of)
        vectors.check(case.but(alpha=1), "tile=48x256x4")


WAYS_TO_LOAD = [
    {"packed": True},
    CHANNELS_FIRST,
    CHANNELS_FIRST | {"packed": True},
    {"w_layout": "first"},
    {"y_layout": "first"},
]


@pytest.mark.parametrize("groups", [1, 2, 80])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_operands_in_place_and_packed_give_the_same_bits(vectors, dtype, groups):
    layer = Case(dtype, n=2, c=80, k=80, groups=groups, image=(5, 15), pad=1, out="f32", mirrored=True)
    layer = layer.but(bias="f32", activation="relu")
    operands = layer.operands()
    values = {name: operands[name].values(operands[name].bytes) for name in ("x", "w", "bias")}

    def outputs(case):
        return case.tensors()["y"].values(vectors.check(case, "tile=96x64x100", **values))

    expected = outputs(layer)
    for way in WAYS_TO_LOAD:
        np.testing.assert_array_equal(outputs(layer.but(**way)), expected, err_msg=str(way))


@pytest.mark.parametrize("groups", [1, 3, 54])
@pytest.mark.parametrize(
    "changes",
    [{}, CHANNELS_FIRST, {"dtype": "f16", "mirrored": True, "beta": 0.5, "addend_layout": "first"}],
    ids=str,
)
def test_weight_gradients_across_slabs_and_blocks(vectors, groups, changes):
    layer = Case("f32", n=2, c=54, k=54, groups=groups, image=(5, 11), stride=(1, 2), pad=1)
    for tile in ["1024x1024x25", "7x48x1024"]:
        vectors.check(GradientCase.of_layer(layer.but(**changes), "weight"), f"tile={tile}")


def microkernels_code(build):
    objects = sorted(build.glob("src/**/microkernels/avx*.o"))
    return output_of("objdump", "--disassemble", "--no-show-raw-insn", *objects) + "\n\n"


def loops_of(code):
    """Where each backward jump's target starts in the text, and where the jump does."""
    for jump in re.finditer(r"\tj\w+ +([0-9a-f]+) ", code):
        if 0 <= (start := code.find(f" {jump[1]}:\t")) < jump.start():
            yield start, jump.start()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64's instructions")
def test_the_innermost_loops_keep_their_sums_in_registers(build):
    if "sanitized" in build.name:
        pytest.skip("sanitizers change the loops")
    products = collections.defaultdict(set)
    for name, code in re.findall(
        r"<(multiply(?:_depthwise)?)>:\n(.*?)\n\n", microkernels_code(build), re.DOTALL
    ):
        for start, end in loops_of(code):
            loop = code[start:end]
            if (registers := re.findall(r"vfmadd.*%([yz]mm)", loop)) and "\tj" not in loop:
                assert not re.search(r"mm.*\(%rsp\)|\(%rsp\).*mm", loop), loop
                products[name, registers[0]].add(len(registers))
    assert len(products) == 4
    for (name, register), counts in products.items():
        assert max(counts) >= (24 if (name, register) == ("multiply", "zmm") else 12)


@pytest.mark.parametrize("dtype", INPUT_TYPES)
def test_any_tile_and_split(vectors, dtype):
    case = RAGGED.but(dtype=dtype, bias="f32")
    tiles = ["1x1x1", "5x17x3", "7x16x8", "1024x1024x1024"]
    for pin in [*(f"tile={tile}" for tile in tiles), *(f"split_k={slices}" for slices in (2, 5, case.terms))]:
        vectors.check(case, pin)


@pytest.mark.parametrize(
    "pin", ["tile=1025x8x8", "tile=8x1025x8", "tile=8x8x1025", f"split_k={RAGGED.terms + 1}"]
)
def test_a_pin_out_of_range_is_refused(cpu, pin):
    with refused(Status.ERR_UNSUPPORTED, pin):
        cpu.device.plan_conv(RAGGED.descriptor(), pin=pin)


def test_the_deepest_block_of_s8_is_exact(vectors):
    case = Case("s8", n=1, c=4096, k=3, image=(7,), filter=1, out="s32", alpha=1)
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, -125, shape) for shape in [(1, 4096, 7), (3, 4096, 1)])
    vectors.check(case, "tile=6x16x1024", x=x, w=w)


def test_the_deepest_block_of_u8_is_exact(vectors):
    case = Case("u8", n=1, c=4096, k=3, image=(7,), filter=1, out="s32", alpha=1)
    vectors.check(case, "tile=6x16x1024", x=255, w=255)
    shifted = case.but(dtype="s8", x_zero_point=127, w_zero_points="one")
    vectors.check(shifted, "tile=6x16x1024", x=-128, w=-128, w_zero_point=127)


def test_a_nan_stays_in_its_group(vectors):
    """A microkernel is wider than these groups, and overhangs into the next one's sums."""
    x = np.ones((2, 21, 3, 4, 5))
    x[:, 7:14] = np.nan
    y = vectors.check(RAGGED, x=x).view(np.float16).reshape(-1, 3, 13)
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
def test_conversions_at_every_exponent_and_tie(vectors, dtype, out):
    """Every 16-bit pattern; for f32, with low halves that lie on and next to the ties of f16 and bf16."""
    cells = np.arange(2**16, dtype=np.uint16)
    if dtype == "f32":
        low = np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xEFFF, 0xF000, 0xFFFF])
        cells = (cells[:, None].astype(np.uint32) << 16 | low.astype(np.uint32)).ravel().view(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = nearest(out, from_cells(dtype, cells.view(np.float16) if dtype == "f16" else cells))
    np.testing.assert_array_equal(
        through_a_unit_filter(vectors.device, vectors.pin, dtype, out, cells), expected
    )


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
