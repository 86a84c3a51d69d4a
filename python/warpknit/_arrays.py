"""What differs between NumPy, CuPy and PyTorch: exporting an array, making one, and the current stream.

No framework is imported here. One whose array is at hand has been imported already."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._errors import InvalidError, UnsupportedError

Array: TypeAlias = Any
"""A NumPy, CuPy or PyTorch array, or an Int4 of one."""

Dtype: TypeAlias = Any
"""One of warpknit's names, such as "f16", or a framework's own type."""

_LONG_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "s64": "int64",
    "s32": "int32",
    "s8": "int8",
    "u8": "uint8",
    "bool": "bool",
}
_SHORT_NAMES = {long: short for short, long in _LONG_NAMES.items()}


class Int4(NamedTuple):
    """Signed 4-bit integers, two to a byte with the lower index in the low nibble.

    `data` holds uint8 that are adjacent along `axis`, where there are `length` elements."""

    data: Array
    length: int
    axis: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        shape = list(self.data.shape)
        shape[self.axis] = self.length
        return tuple(shape)

    @property
    def dtype(self) -> str:
        return "s4"


def name_of(dtype: Dtype) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    name = _SHORT_NAMES.get(name, name)
    if name not in _LONG_NAMES and name != "s4":
        raise UnsupportedError(f"warpknit lacks the type {name}; it has {', '.join(_LONG_NAMES)} and s4")
    return name


def check_result_type(subject: str, x: Array, dtype: Dtype, remedy: str = "dtype or out") -> None:
    """A sum has its input's type by default, but would seldom fit one of 8 bits or fewer."""
    if dtype is None and (name := name_of(x.dtype)) in ("s4", "s8", "u8", "bool", "f8e4m3", "f8e5m2"):
        raise InvalidError(f"{subject}: the input is {name}, in which sums would saturate; give {remedy}")


def _full_name(array: object) -> str:
    return f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")


class Framework:
    """NumPy. The extension calls export, stream and workspace."""

    def __init__(self, module: str) -> None:
        self.module = sys.modules[module]

    def export(self, array: Array, is_written: bool) -> object:
        framework_of(array)  # which refuses what is no array
        try:
            return array.__dlpack__(max_version=(1, 0))  # which can say that it is read-only
        except TypeError:
            return array.__dlpack__()

    def stream(self, gpu: int) -> int:
        raise InvalidError("the arrays of one call must belong to one framework")

    def workspace(self, like: Array, size: int) -> Array:
        spare = self.allocate(like, [size + 15], "uint8")  # NumPy promises no 16-byte alignment
        return spare[-spare.ctypes.data % 16 :][:size]

    def strides(self, array: Array) -> Sequence[int]:
        return tuple(array.strides)

    def allocate(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        try:
            return self.module.empty(shape, dtype)
        except TypeError:
            raise UnsupportedError(f"{self.module.__name__} has no type {dtype}") from None

    def permute(self, array: Array, axes: Sequence[int]) -> Array:
        return array.transpose(axes)


class CuPy(Framework):
    def export(self, array: Array, is_written: bool) -> object:
        if not isinstance(array, self.module.ndarray):
            raise InvalidError(f"a {_full_name(array)} cannot stand beside CuPy's arrays")
        return array.__dlpack__(stream=-1)  # no wait is needed, as the work goes to CuPy's own stream

    def stream(self, gpu: int) -> int:
        return int(self.module.cuda.get_current_stream(gpu).ptr)

    def workspace(self, like: Array, size: int) -> Array:
        return self.allocate(like, [size], "uint8")

    def allocate(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        with like.device:
            return super().allocate(like, shape, dtype)


class PyTorch(Framework):
    """Tensor.__dlpack__ and torch.cuda.current_stream each take longer than a launch, so they are avoided."""

    def __init__(self, module: str) -> None:
        super().__init__(module)
        types = self.module.Tensor, self.module.nn.Parameter
        _core.use_exchange(types, getattr(types[0], "__dlpack_c_exchange_api__", None))
        if raw_stream := getattr(self.module._C, "_cuda_getCurrentRawStream", None):
            vars(self)["stream"] = raw_stream  # in place of the method, to save a call

    def export(self, array: Array, is_written: bool) -> object:
        if not isinstance(array, self.module.Tensor):
            raise InvalidError(f"a {_full_name(array)} cannot stand beside PyTorch's tensors")
        if is_written and array.is_neg():
            raise InvalidError("an output cannot be a negated view")
        return self.module.utils.dlpack.to_dlpack(array.resolve_neg())

    def workspace(self, like: Array, size: int) -> Array:
        return like.new_empty(size, dtype=self.module.uint8)

    def strides(self, array: Array) -> Sequence[int]:
        return tuple(array.stride())

    def allocate(self, like: Array, shape: Sequence[int], dtype: str) -> Array:
        return like.new_empty(shape, dtype=getattr(self.module, dtype))

    def permute(self, array: Array, axes: Sequence[int]) -> Array:
        return array.permute(axes)


def _elements(array: Array) -> Array:
    return array.data if isinstance(array, Int4) else array


@functools.cache
def _framework_of_class(kind: type) -> Framework:
    for base in kind.__mro__:
        module = base.__module__.partition(".")[0]
        if module in _FRAMEWORKS and hasattr(base, "__dlpack__"):
            return _FRAMEWORKS[module](module)
    raise TypeError(f"warpknit takes the arrays of NumPy, CuPy and PyTorch, not a {kind.__name__}")


_FRAMEWORKS = {"numpy": Framework, "cupy": CuPy, "torch": PyTorch}


def framework_of(array: Array) -> Framework:
    return _framework_of_class(type(_elements(array)))  # type: ignore[arg-type]


def order_of(array: Array) -> list[int]:
    """Its axes from the slowest in memory to the fastest. Those that have no say keep their places."""
    strides = framework_of(array).strides(_elements(array))
    order = list(range(len(strides)))
    telling = [axis for axis in order if array.shape[axis] > 1 and strides[axis] != 0]
    for place, axis in zip(telling, sorted(telling, key=lambda axis: -strides[axis]), strict=True):
        order[place] = axis
    return order


def empty(
    like: Array,
    shape: Sequence[int],
    dtype: Dtype = None,
    order: Sequence[int] | None = None,
    s4_axis: int = 1,
) -> Array:
    """An array of `like`'s framework and device, and by default of its type. `order` is as order_of gives
    it."""
    framework, name = framework_of(like), name_of(like.dtype if dtype is None else dtype)
    order, lengths = list(range(len(shape)) if order is None else order), list(shape)
    if name == "s4":
        if not -len(shape) <= s4_axis < len(shape):
            raise InvalidError(f"s4 cannot be packed along axis {s4_axis} of {len(shape)}")
        order.append(order.pop(order.index(s4_axis % len(shape))))
        lengths[s4_axis] = (shape[s4_axis] + 1) // 2
    made = framework.allocate(
        _elements(like), [lengths[axis] for axis in order], _LONG_NAMES.get(name, "uint8")
    )
    if order != sorted(order):
        made = framework.permute(made, [order.index(axis) for axis in range(len(order))])
    return Int4(made, shape[s4_axis], s4_axis) if name == "s4" else made


def empty_like(like: Array, dtype: Dtype = None) -> Array:
    order = order_of(like)  # first, since it refuses what is no array
    return empty(like, like.shape, dtype, order)
