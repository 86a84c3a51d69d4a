"""Running the warpknit program, on flags or on arrays."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from numpy_conv import convolve
from targets import BUILD


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def results(self):
        document = json.loads(self.stdout)
        assert document["schema"] == 1
        return document["results"]

    def assert_refused(self, *words, status=2):
        """One line names the cause, and nothing else is printed."""
        assert (self.status, self.stdout) == (status, ""), self.stderr
        assert len(self.stderr.splitlines()) == 1, self.stderr
        for word in words:
            assert word in self.stderr


def command_for(program):
    """A program of the build; or under `make test-aarch64`, its emulator and that of the cross-build."""
    folder = Path(os.environ.get("CROSS_BUILD") or BUILD)
    return [*os.environ.get("CROSS_EMULATOR", "").split(), folder / program]


def warpknit(*arguments, settings=None, under=(), **options):
    """`under` is a command that runs the program."""
    done = subprocess.run(
        [*under, *command_for("warpknit"), *arguments],
        env={**os.environ, **(settings or {})},
        capture_output=True,
        check=False,
        **options,
    )
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace"))


def conv(*arguments, **options):
    """On the CPU and timed once, unless the arguments say otherwise."""
    return warpknit("conv", "--device=cpu", "--iterations=1", *arguments, **options)


def succeeded(outcome):
    assert outcome.status == 0, outcome.stderr
    return outcome


def save(folder, **arrays):
    """Saves each array, or writes it if it is bytes, and returns the flags that name the files."""
    for name, array in arrays.items():
        if isinstance(array, bytes):
            (folder / f"{name}.npy").write_bytes(array)
        else:
            np.save(folder / f"{name}.npy", array)
    return [f"--{name}={folder / name}.npy" for name in arrays]


def conv_files(folder, *arguments, settings=None, **arrays):
    """Convolves the arrays, which are named as the flags are. Returns y and standard error."""
    output = folder / "y.npy"
    outcome = succeeded(conv(*save(folder, **arrays), f"--output={output}", *arguments, settings=settings))
    return np.load(output), outcome.stderr


def correlate(x, w, **geometry):
    """Channels-last arrays, in float64."""
    x, w = (np.moveaxis(array.astype(np.float64), -1, 1) for array in (x, w))
    return np.moveaxis(convolve(x, w, **geometry), 1, -1)


def integers(*shape, dtype=np.float32, reach=3):
    """Small whole numbers, with which every type sums exactly."""
    return np.random.default_rng(shape).integers(-reach, reach + 1, shape).astype(dtype)
