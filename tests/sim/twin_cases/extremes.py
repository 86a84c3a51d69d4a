"""Cases for kernels/arch/extremes.cuh."""

import itertools

import numpy as np
from runner import Launch

from twin_cases.case import Case


def cases(rng):
    rising = np.array([-np.inf, -1.5, -0.0, 0.0, 2**-140, rng.uniform(1, 2), np.inf, np.nan], np.float32)
    pairs = np.array(list(itertools.product(range(8), repeat=2)))
    yield Case("maxima", Launch("maxima", rising[pairs], threads=64), rising[pairs.max(1)])

    values = np.array([*rising, 0.99, 2**31, 2**32 - 256, 2**32, *rng.normal(0, 1000, 20)], np.float32)
    whole = np.nan_to_num(values.astype(np.float64)).clip(0, 2**32 - 1).astype(np.uint32)
    yield Case("magnitudes", Launch("magnitudes", values), np.abs(values))
    yield Case("truncations", Launch("truncations", values), whole)
