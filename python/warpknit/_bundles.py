"""Bundles: files of compiled kernels, with which a deployment runs without NVRTC."""

import os
import re
from pathlib import Path

from . import _core
from ._errors import InvalidError


def _number_of_device(name: str) -> int:
    """-1 is the CPU."""
    if name in ("auto", "cpu"):
        return 0 if name == "auto" and _core.system_info()["gpus"] else -1
    if not (found := re.fullmatch(r"cuda(?::([0-9]{1,9}))?", str(name))):
        raise InvalidError(f"device is {name!r}; it must be 'auto', 'cpu', 'cuda' or 'cuda:N'")
    return int(found[1] or 0)


def export_bundle(path: str | os.PathLike[str], device: str = "auto") -> None:
    """Writes the kernels and tuning records that this process has used on a device, but for any Kernel.

    The device is "cpu", "cuda:N", "cuda" (the first GPU) or "auto" (a GPU if any, or else the CPU)."""
    _core.export_bundle(_number_of_device(device), os.fsencode(path))


def load_bundle(bundle: str | os.PathLike[str] | bytes, device: str = "auto") -> None:
    """From a file, or its contents, for a device that is named as for export_bundle.

    A bundle is code: never take one from someone you do not trust."""
    contents = bundle if isinstance(bundle, bytes) else Path(bundle).read_bytes()
    _core.load_bundle(_number_of_device(device), contents)
