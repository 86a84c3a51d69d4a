"""The C API as Python objects. Data and streams are plain addresses, such as a PyTorch tensor's data_ptr().

For example:

    with Library().open("cuda") as device:
        x, w, y = (device.library.channels_last(Dtype.F16, shape) for shape in shapes)
        with device.plan_conv(conv_desc(x, w, y, pad_before=(1, 1), pad_after=(1, 1))) as plan:
            plan.run(ConvArgs(x=x_address, w=w_address, y=y_address), workspace_address, stream)
"""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from . import header
from .header import (
    Activation,
    Args,
    ConvArgs,
    ConvDesc,
    ConvGradientArgs,
    ConvGradientDesc,
    Desc,
    Dtype,
    Effort,
    GemmArgs,
    GemmDesc,
    Gradient,
    Math,
    Mode,
    PlanOptions,
    Status,
    Tensor,
    TensorCores,
)

__all__ = [
    "Activation",
    "Args",
    "ConvArgs",
    "ConvDesc",
    "ConvGradientArgs",
    "ConvGradientDesc",
    "Desc",
    "Device",
    "Dtype",
    "Effort",
    "Error",
    "GemmArgs",
    "GemmDesc",
    "Gradient",
    "Library",
    "Math",
    "Mode",
    "Plan",
    "PlanOptions",
    "Status",
    "Tensor",
    "TensorCores",
    "build_folder",
    "conv_desc",
    "gemm_desc",
    "gradient_desc",
    "tensor",
]


class Error(Exception):
    """A call's status and what wk_last_error said of it."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return f"WK_{self.status.name}: {self.message}"


def build_folder() -> Path:
    return Path(os.environ.get("WARPKNIT_BUILD") or Path(__file__).parents[2] / "build").resolve()


def tensor(dtype: Dtype, shape: Sequence[int], strides: Sequence[int], alignment: int = 16) -> Tensor:
    return Tensor(dtype, len(shape), tuple(shape), tuple(strides), alignment)


def _epilogue(
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    scale: Tensor | None = None,
    out_scale: Tensor | None = None,
    out_zero_point: int = 0,
    activation: Activation = Activation.IDENTITY,
    parameter: Sequence[float] = (),
    expression: str | None = None,
) -> header.Epilogue:
    return header.Epilogue(
        alpha=alpha,
        beta=beta,
        bias=_pointer(bias),
        addend=_pointer(addend),
        scale=_pointer(scale),
        out_scale=_pointer(out_scale),
        out_zero_point=out_zero_point,
        activation=activation,
        parameter=tuple(parameter),
        expression=None if expression is None else expression.encode(),
    )


def conv_desc(
    x: Tensor,
    w: Tensor,
    y: Tensor | None = None,
    *,
    stride: Sequence[int] = (1, 1, 1),
    dilation: Sequence[int] = (1, 1, 1),
    pad_before: Sequence[int] = (),
    pad_after: Sequence[int] = (),
    groups: int = 1,
    mode: Mode = Mode.CORRELATION,
    filter_is_packed: bool = False,
    math: Math = Math.DEFAULT,
    x_zero_point: int = 0,
    w_zero_point: Tensor | None = None,
    transposed: bool = False,
    output_padding: Sequence[int] = (),
    **epilogue: Any,  # noqa: ANN401
) -> ConvDesc:
    """A descriptor, with the epilogue that _epilogue's arguments give. It points to the tensors, and keeps
    them alive."""
    return ConvDesc(
        x=_pointer(x),
        w=_pointer(w),
        y=_pointer(y),
        stride=tuple(stride),
        dilation=tuple(dilation),
        pad_before=tuple(pad_before),
        pad_after=tuple(pad_after),
        groups=groups,
        mode=mode,
        filter_is_packed=filter_is_packed,
        epilogue=_pointer(_epilogue(**epilogue)),
        math=math,
        x_zero_point=x_zero_point,
        w_zero_point=_pointer(w_zero_point),
        transposed=transposed,
        output_padding=tuple(output_padding),
    )


def gradient_desc(conv: ConvDesc, gradient: Gradient, result: Tensor, **epilogue: Any) -> ConvGradientDesc:  # noqa: ANN401
    return ConvGradientDesc(
        conv=_pointer(conv),
        gradient=gradient,
        result=_pointer(result),
        epilogue=_pointer(_epilogue(**epilogue)),
    )


def gemm_desc(
    a: Tensor,
    b: Tensor,
    y: Tensor | None = None,
    *,
    math: Math = Math.DEFAULT,
    a_zero_point: int = 0,
    b_zero_point: Tensor | None = None,
    **epilogue: Any,  # noqa: ANN401
) -> GemmDesc:
    return GemmDesc(
        a=_pointer(a),
        b=_pointer(b),
        y=_pointer(y),
        epilogue=_pointer(_epilogue(**epilogue)),
        math=math,
        a_zero_point=a_zero_point,
        b_zero_point=_pointer(b_zero_point),
    )


_OPERATION_OF = {struct: name for name, structs in header.OPERATIONS.items() for struct in structs}


def _pointer(struct: ctypes.Structure | None) -> object:
    return None if struct is None else ctypes.pointer(struct)


class Library:
    """One loaded libwarpknit. `c` has its functions as they are, such as c.wk_dtype_bits."""

    def __init__(self, path: Path | None = None) -> None:
        self.c = ctypes.CDLL(str(path or build_folder() / "libwarpknit.so"))
        for name, (result, arguments) in header.FUNCTIONS.items():
            function = getattr(self.c, f"wk_{name}")
            function.restype, function.argtypes = result, arguments

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function that returns a status, by its name less "wk_", and raises Error if it fails."""
        status = getattr(self.c, f"wk_{name}")(*arguments)
        if status != Status.OK:
            raise Error(Status(status), self.c.wk_last_error().decode(errors="replace"))

    def _create(self, name: str, *arguments: object) -> int:
        handle = ctypes.c_void_p()
        self.call(name, *arguments, handle)
        return handle.value or 0

    def system_info(self) -> header.SystemInfo:
        info = header.SystemInfo()
        self.call("system_get_info", info)
        return info

    def open(self, name: str) -> "Device":
        return Device(self, self._create("device_open", name.encode()))

    def open_context(self, context: int) -> "Device":
        return Device(self, self._create("device_open_context", context))

    def contiguous(self, dtype: Dtype, shape: Sequence[int]) -> Tensor:
        result: Tensor = self.c.wk_tensor_contiguous(dtype, len(shape), _int64s(shape))
        return result

    def channels_last(self, dtype: Dtype, shape: Sequence[int]) -> Tensor:
        result: Tensor = self.c.wk_tensor_channels_last(dtype, len(shape), _int64s(shape))
        return result

    def tensor_bytes(self, layout: Tensor) -> int:
        return int(self.c.wk_tensor_bytes(layout))

    def conv_output_shape(self, desc: ConvDesc) -> tuple[int, ...]:
        shape = _int64s([0] * header.MAX_RANK)
        self.call("conv_output_shape", desc, shape)
        return tuple(shape[: desc.x.contents.rank])

    def gemm_output_shape(self, desc: GemmDesc) -> tuple[int, ...]:
        shape = _int64s([0] * header.MAX_RANK)
        self.call("gemm_output_shape", desc, shape)
        return tuple(shape[: max(desc.a.contents.rank, desc.b.contents.rank)])


def _int64s(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)


_Self = TypeVar("_Self", bound="_Handle")


class _Handle:
    """Something that the library made, until close() or the end of a `with` block."""

    _destructor: str

    def __init__(self, library: Library, handle: int) -> None:
        self.library = library
        self.handle = handle

    def close(self) -> None:
        getattr(self.library.c, self._destructor)(self.handle)
        self.handle = 0

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Plan(_Handle):
    _destructor = "wk_plan_destroy"

    def __init__(self, library: Library, handle: int) -> None:
        super().__init__(library, handle)
        info = header.PlanInfo()
        library.call("plan_get_info", handle, info)
        self.workspace_bytes: int = info.workspace_bytes
        self.packed_filter_bytes: int = info.packed_filter_bytes
        self.tensor_cores: bool = info.tensor_cores
        self.family: str = info.family.decode()
        self.choice: str = info.choice.decode()
        self.instruction: str = info.instruction.decode()
        self.origin: str = info.origin.decode()
        self.explanation: str = info.explanation.decode()
        self.record_error: str | None = info.record_error and info.record_error.decode()

    def choices(self) -> dict[str, float]:
        """Each choice that could run the problem, the model's best first, with its modelled microseconds."""
        found: dict[str, float] = {}

        def visit(_context: int, choice: bytes, microseconds: float) -> None:
            found[choice.decode()] = microseconds

        self.library.call("plan_list_choices", self.handle, header.ChoiceVisitor(visit), None)
        return found

    def run(self, args: Args, workspace: int = 0, stream: int = 0) -> None:
        self.library.call(f"{_OPERATION_OF[type(args)]}_run", self.handle, args, workspace, stream)

    def pack_filter(self, filter_: int, packed: int, stream: int = 0) -> None:
        self.library.call("pack_filter", self.handle, filter_, packed, stream)


class Timer(_Handle):
    _destructor = "wk_timer_destroy"

    def start(self, stream: int = 0) -> None:
        self.library.call("timer_start", self.handle, stream)

    def stop(self, stream: int = 0) -> float:
        """Waits for the work since start(), and gives its milliseconds."""
        milliseconds = ctypes.c_double()
        self.library.call("timer_stop", self.handle, stream, milliseconds)
        return milliseconds.value


class Device(_Handle):
    _destructor = "wk_device_close"

    def info(self) -> header.DeviceInfo:
        info = header.DeviceInfo()
        self.library.call("device_get_info", self.handle, info)
        return info

    def allocate(self, size: int) -> int:
        return self.library._create("allocate", self.handle, size)

    def free(self, address: int) -> None:
        self.library.c.wk_free(self.handle, address)

    def upload(self, to: int, from_host: int, size: int, stream: int = 0) -> None:
        self.library.call("upload", self.handle, to, from_host, size, stream)

    def download(self, to_host: int, from_: int, size: int, stream: int = 0) -> None:
        self.library.call("download", self.handle, to_host, from_, size, stream)

    def synchronize(self, stream: int = 0) -> None:
        self.library.call("synchronize", self.handle, stream)

    def timer(self) -> Timer:
        return Timer(self.library, self.library._create("timer_create", self.handle))

    def export_bundle(self, path: str | Path) -> None:
        self.library.call("bundle_export", self.handle, os.fsencode(path))

    def load_bundle(self, bundle: str | Path | bytes) -> None:
        """By its path, or from its bytes."""
        if isinstance(bundle, bytes):
            self.library.call("bundle_load_memory", self.handle, bundle, len(bundle))
        else:
            self.library.call("bundle_load", self.handle, os.fsencode(bundle))

    def plan(self, desc: Desc, *, pin: str | None = None, **options: int) -> Plan:
        """`options` are the other fields of wk_plan_options, such as effort=Effort.TUNE."""
        struct = PlanOptions(pin=None if pin is None else pin.encode(), **options)
        name = f"{_OPERATION_OF[type(desc)]}_plan"
        return Plan(self.library, self.library._create(name, self.handle, desc, struct))

    def run(self, desc: Desc, args: Args, options: PlanOptions | None = None, stream: int = 0) -> None:
        """The one-call form of any operation."""
        self.library.call(_OPERATION_OF[type(desc)], self.handle, desc, args, options, stream)

    plan_conv, conv = plan, run
