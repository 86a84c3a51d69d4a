"""What a case is, and the contents of memory that many of them need."""

from dataclasses import dataclass

import numpy as np
from runner import UNWRITTEN, Launch


@dataclass
class Case:
    name: str
    launch: Launch
    expected: np.ndarray
    defines: tuple = ()
    ulps: int = 0  # how far from `expected`, or from its twin, an approximate f32 function may be
    target: str | None = None  # for its defines, in place of the one that is asked for

    def __post_init__(self):
        self.expected = np.ascontiguousarray(self.expected).ravel()
        self.launch.out_words = self.expected.nbytes // 4


def random_words(rng, *shape):
    return rng.integers(0, 2**32, shape, np.uint32)


def unwritten(*shape):
    """Bytes."""
    return np.full(shape, UNWRITTEN & 0xFF, np.uint8)


def swizzled(rows, start=0):
    """Shared memory from 0, with these rows of bytes from `start`, swizzled by their length."""
    span = rows.shape[1]
    memory = unwritten(start + rows.size).reshape(-1, 16)
    for i, chunk in enumerate(rows.reshape(-1, 16), start // 16):
        memory[i ^ (i // 8 % (span // 16) if span in (32, 64, 128) else 0)] = chunk
    return memory.ravel()
