"""An exception for each status of the C API. Each carries the library's message."""

from typing import NoReturn


class Error(RuntimeError):
    """The base of the others."""


class InvalidError(Error, ValueError):
    """An argument is wrong, whatever the device."""


class UnsupportedError(Error, NotImplementedError):
    """A legal request that warpknit has no kernel for."""


class MissingError(Error):
    """The driver, NVRTC or the device is absent or too old."""


class OutOfMemoryError(Error):
    """On the host or on the device."""


class CompileError(Error):
    """NVRTC rejected a kernel or an expression. The message holds its log."""


class DeviceError(Error):
    """The driver or the operating system reported a failure."""


_BY_STATUS = (
    Error,
    InvalidError,
    UnsupportedError,
    MissingError,
    OutOfMemoryError,
    CompileError,
    DeviceError,
)


def fail(status: int, message: bytes) -> NoReturn:
    raise _BY_STATUS[status](message.decode(errors="replace"))
