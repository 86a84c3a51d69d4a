"""Types, tensors, devices, memory and timers."""

import ctypes

import numpy as np
import pytest

from cases import Case
from support.python.binding import Dtype, tensor
from tensors import BITS, Buffer


def test_types_have_names_and_sizes(cpu):
    c = cpu.library.c
    assert {c.wk_dtype_name(dtype).decode(): c.wk_dtype_bits(dtype) for dtype in Dtype} == BITS
    for number in [-1, 0, max(Dtype) + 1]:
        assert (c.wk_dtype_name(number), c.wk_dtype_bits(number)) == (None, 0)


@pytest.mark.parametrize(
    ("layout", "dtype", "shape", "strides", "size"),
    [
        ("contiguous", Dtype.F32, [2, 3, 4, 5], [60, 20, 5, 1], 480),
        ("channels_last", Dtype.F16, [2, 3, 4, 5], [60, 1, 15, 3], 240),
        ("channels_last", Dtype.S4, [2, 3, 4, 5], [80, 1, 20, 4], 80),
        ("channels_last", Dtype.S8, [2, 3, 4], [12, 1, 3], 24),
        ("channels_last", Dtype.S32, [7], [1], 28),
        ("channels_last", Dtype.S8, [0, 3, 4], [12, 1, 3], 0),
        ("contiguous", Dtype.BF16, [], [], 2),
    ],
)
def test_tensors_without_gaps(cpu, layout, dtype, shape, strides, size):
    made = getattr(cpu.library, layout)(dtype, shape)
    assert bytes(made) == bytes(tensor(dtype, shape, strides))
    assert cpu.library.tensor_bytes(made) == size


def test_a_tensors_bytes_include_its_gaps(cpu):
    assert cpu.library.tensor_bytes(tensor(Dtype.F16, [2, 3], [10, 2])) == 30
    assert cpu.library.tensor_bytes(tensor(Dtype.F16, [2, 3], [0, 1])) == 6


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("shape", [[1] * 9, [2, -1], [2**63 - 1, 2**63 - 1, 3], [-(2**63), 2]])
def test_a_bad_shape_makes_an_invalid_tensor(cpu, layout, shape):
    assert cpu.library.tensor_bytes(getattr(cpu.library, layout)(Dtype.S4, shape)) == -1


def test_null_makes_an_invalid_tensor(cpu):
    c = cpu.library.c
    assert c.wk_tensor_bytes(None) == c.wk_tensor_bytes(c.wk_tensor_contiguous(Dtype.F32, 2, None)) == -1


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (Case(image=(8, 8), dilation=2), (2, 64, 4, 4)),
        (Case(image=(224, 10), filter=(7, 1), stride=(2, 3), pad=(3, 0)), (2, 64, 112, 4)),
        (Case(n=0, k=5, image=(4,), pad=0, pad_after=2), (0, 5, 4)),
        (Case(image=(3, 4, 5), groups=2), (2, 64, 1, 2, 3)),
    ],
)
def test_the_output_shape_needs_no_y(cpu, case, shape):
    desc, written = case.descriptor(), (ctypes.c_int64 * 6)(*[-1] * 6)
    desc.y = desc.epilogue = None
    cpu.library.call("conv_output_shape", desc, written)
    assert tuple(written) == shape + (-1,) * (6 - len(shape))


def test_a_device_describes_itself(target):
    info = target.device.info()
    assert (info.name.decode(), info.is_gpu) == (target.device_name, target.name != "cpu")
    assert info.model
    assert min(info.processors, info.memory_bytes) > 0
    assert (info.compute_capability >= 75) == info.is_gpu
    assert (0 < info.shared_bytes_per_block <= info.shared_bytes_per_processor) == info.is_gpu


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_the_first_gpu_has_other_names(cuda, name):
    with cuda.library.open(name) as device:
        assert device.info().name == b"cuda:0"


def test_memory_goes_there_and_back(target):
    data = np.arange(1001).astype(np.uint8)
    buffer = Buffer(target.device, "data", data, guarded=False)
    assert buffer.address % 256 == 0
    assert np.array_equal(buffer.read(), data)
    buffer.close()


def test_nothing_is_allowed_where_the_header_says_so(target):
    assert target.device.allocate(0) == 0
    target.device.free(0)
    target.device.upload(0, 0, 0)
    target.device.download(0, 0, 0)
    for function in ["wk_device_close", "wk_plan_destroy", "wk_timer_destroy"]:
        getattr(target.library.c, function)(None)


def test_a_timer_can_be_used_again(target):
    with target.device.timer() as timer:
        for _ in range(2):
            timer.start()
            assert timer.stop() >= 0
