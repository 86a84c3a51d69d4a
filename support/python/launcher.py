"""Users' own kernels, as Python objects. Arguments are ctypes values, so that their sizes are plain to see.

with Module.load(device, code=source) as module:
    module.kernel("scale").launch(blocks, 256, c_void_p(address), c_float(2), c_int(count))
"""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

from . import header
from .binding import Device, Library, _Handle

Size = int | Sequence[int]


def xyz(size: Size) -> header.Xyz:
    axes = [size] if isinstance(size, int) else size
    return header.Xyz(*[*axes, 1, 1][:3])


def strings(items: Sequence[str | os.PathLike[str]]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(items) + 1))(*map(os.fsencode, items))


def module_desc(
    path: str | os.PathLike[str] | None = None, code: str | bytes | None = None, **lists: Sequence[str]
) -> header.ModuleDesc:
    """`lists` are the other fields of wk_module_desc, such as defines=["TILE=16"]."""
    return header.ModuleDesc(
        path=None if path is None else os.fsencode(path),
        code=code.encode() if isinstance(code, str) else code,
        code_bytes=len(code) if isinstance(code, bytes) else -1,
        **{name: strings(items) for name, items in lists.items()},
    )


class Kernel:
    def __init__(self, library: Library, handle: int) -> None:
        self.library = library
        self.handle = handle

    def info(self) -> header.KernelInfo:
        info = header.KernelInfo()
        self.library.call("kernel_get_info", self.handle, info)
        return info

    def occupancy(self, threads: int, shared_bytes: int = 0) -> tuple[int, float]:
        blocks, share = ctypes.c_int32(), ctypes.c_double()
        self.library.call("kernel_get_occupancy", self.handle, threads, shared_bytes, blocks, share)
        return blocks.value, share.value

    def launch(self, blocks: Size, threads: Size, *values: Any, shared: int = 0, stream: int = 0) -> None:  # noqa: ANN401
        desc = header.LaunchDesc(blocks=xyz(blocks), threads=xyz(threads), shared_bytes=shared)
        pairs = [header.Argument(ctypes.addressof(value), ctypes.sizeof(value)) for value in values]
        self.library.call(
            "launch", self.handle, desc, len(pairs), (header.Argument * len(pairs))(*pairs), stream
        )


class Module(_Handle):
    _destructor = "wk_module_destroy"

    @classmethod
    def load(cls, device: Device, *arguments: Any, **fields: Any) -> "Module":  # noqa: ANN401
        """Takes what module_desc does."""
        desc = module_desc(*arguments, **fields)
        return cls(device.library, device.library._create("module_load", device.handle, desc))

    def kernel(self, name: str | None = None) -> Kernel:
        encoded = None if name is None else name.encode()
        return Kernel(self.library, self.library._create("module_get_kernel", self.handle, encoded))
