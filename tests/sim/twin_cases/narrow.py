"""Cases for kernels/arch/narrow.cuh."""

import numpy as np
from runner import Launch

from twin_cases.case import Case, random_words


def cases(rng):
    data = random_words(rng, 16)
    expected = np.concatenate([data.view(np.uint8)[:32], data.view(np.uint16)]).astype(np.uint32)
    yield Case("narrow", Launch("narrow", data, threads=32, shared_bytes=64), expected)
