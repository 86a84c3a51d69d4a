"""Cases for kernels/arch/dot.cuh."""

import itertools

import numpy as np
from runner import Launch

from twin_cases.arithmetic import S32_MAX, exact_fma
from twin_cases.case import Case, random_words


def cases(rng):
    words = random_words(rng, 32, 24)
    words[:2, :8] = [[0x80808080], [0xFFFFFFFF]]
    words[:2, 8:] = S32_MAX  # these wrap around
    expected = []
    for a_type, b_type in itertools.product([np.uint8, np.int8], repeat=2):
        a, b = words.view(a_type)[:, :16].reshape(32, 4, 4), words.view(b_type)[:, 16:32].reshape(32, 4, 4)
        sums = np.einsum("tik,tjk->tij", a, b, dtype=np.int64).reshape(32, 16) + words[:, 8:]
        expected.append(np.column_stack([sums, sums[:, 0]]))
    yield Case("bytes", Launch("bytes", words), np.array(expected).astype(np.uint32))

    real = rng.standard_normal((32, 24)).astype(np.float32)
    real[:, 8] = -real[:, 0] * real[:, 4]  # only a fused product leaves anything of these
    real[:3, 1] = [np.nan, np.inf, 2**-140]
    expected = [exact_fma(row[at // 4], row[4 + at % 4], row[8 + at]) for row in real for at in range(16)]
    yield Case("floats", Launch("floats", real), np.array(expected))
