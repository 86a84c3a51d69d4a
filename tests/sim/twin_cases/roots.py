"""Cases for kernels/arch/roots.cuh."""

import numpy as np
from runner import Launch

from twin_cases.case import Case


def cases(rng):
    values = np.exp2(rng.uniform(-126, 127, 32)).astype(np.float32)
    values[:6] = [0, 1, 2**-140, np.inf, np.nan, -1]
    expected = (1 / np.sqrt(values.astype(np.float64))).astype(np.float32)
    yield Case("inverse_root", Launch("inverse_root", values), expected, ulps=3)
