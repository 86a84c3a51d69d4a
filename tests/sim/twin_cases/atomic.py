"""Cases for kernels/arch/atomic.cuh."""

import numpy as np
from runner import Launch

from twin_cases.case import Case, random_words


def cases(rng):
    words = random_words(rng, 76)
    words[8:11] = 0
    own = words[12:].astype(np.uint64)
    sums = words[4:8] + own.reshape(16, 4).sum(0)
    total = int(own.sum())
    expected = [*(words[:4] + 16), *sums, 7, 7, 7, words[11], total, total >> 32, 3, 0]
    yield Case(
        "updates",
        Launch("updates", words, threads=64, shared_bytes=48),
        np.array(expected, np.uint64).astype(np.uint32),
    )
