"""Cases for kernels/arch/cluster.cuh."""

import numpy as np
from runner import Launch

from twin_cases.case import Case, random_words


def cases(rng):
    for size in (2, 3, 8):
        data = random_words(rng, 2, size, 128)
        launch = Launch("pass_on", data, values=(size,), blocks=2 * size, cluster=size, shared_bytes=528)
        ranks = np.arange(2 * size, dtype=np.uint32) % size
        yield Case(f"clusters of {size}", launch, np.concatenate([np.roll(data, 1, 1).ravel(), ranks]))
