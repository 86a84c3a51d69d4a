"""Cases for kernels/arch/async_copy.cuh."""

import numpy as np
from runner import Launch

from twin_cases.case import Case, random_words


def cases(rng):
    data, mask = random_words(rng, 384 + 128).view(np.uint8), 0x5F3A96C1
    expected = data[:1536].reshape(3, 32, 16).copy()
    copied = data[1536:].reshape(32, 16) * (mask >> np.arange(32)[:, None] & 1)
    for i, width in enumerate((4, 8, 16)):
        expected[i, :, :width] = copied[:, :width]
    yield Case("copy widths", Launch("copy_widths", data, values=(mask,), shared_bytes=1536), expected)
