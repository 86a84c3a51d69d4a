"""Bundles: files of compiled kernels, with which a deployment runs without NVRTC."""

import os
from pathlib import Path

from . import _core


def export_bundle(path: str | os.PathLike[str], gpu: int = 0) -> None:
    """Writes the kernels and tuning records that this process has used on that GPU, but for any Kernel."""
    _core.export_bundle(gpu, os.fsencode(path))


def load_bundle(bundle: str | os.PathLike[str] | bytes, gpu: int = 0) -> None:
    """From a file, or its contents. A bundle is code: never take one from someone you do not trust."""
    _core.load_bundle(gpu, bundle if isinstance(bundle, bytes) else Path(bundle).read_bytes())
