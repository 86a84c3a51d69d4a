"""Writing results, which took long to measure."""

import os
from pathlib import Path


def write_whole(path: Path, text: str) -> None:
    """An interrupted or failed write leaves the old file. A pipe or a device is written directly."""
    if path.exists() and not path.is_file():
        path.write_text(text, encoding="utf-8")
        return
    target = path.resolve()
    draft = target.with_name(f".warpknit-{os.getpid()}.tmp")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
