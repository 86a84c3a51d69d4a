"""Cases for kernels/arch/memory.cuh and strided.cuh."""

import numpy as np
from runner import Launch

from twin_cases.case import Case, random_words, unwritten


def cases(rng):
    data = random_words(rng, 128).view(np.uint8)
    expected = unwritten(5, 2, 32, 16)
    expected[:, 0] = 0
    for i, width in enumerate((1, 2, 4, 8, 16)):
        expected[i, 0, :, :width] = data[: 32 * width].reshape(32, width)
        expected[i, 1, :, :width] = data.reshape(32, 16)[:, :width]
    yield Case("global widths", Launch("global_widths", data), expected)

    data = random_words(rng, 640 + 128).view(np.uint8)
    expected = data[:2560].reshape(5, 32, 16).copy()
    for i, width in enumerate((1, 2, 4, 8, 16)):
        expected[i, :, :width] = data[2560:].reshape(32, 16)[:, :width]
    yield Case("shared widths", Launch("shared_widths", data, shared_bytes=2560), expected)

    data = random_words(rng, 32, 4).view(np.uint8)
    expected = unwritten(5, 2, 32, 16)
    expected.view(np.uint32)[:, 0] = 7
    for i, width in enumerate([1, 2, 4, 8, 16]):
        expected[i, 0, 1::2, :4] = 0
        expected[i, 0, 1::2, :width] = data[::-1][1::2, :width]
        expected[i, 1, ::2, :width] = data[::2, :width]
    yield Case("strided widths", Launch("strided_widths", data), expected)

    data = random_words(rng, 128)
    expected = np.concatenate([data[:32], data[:64], data])
    yield Case("shared loads", Launch("shared_loads", data, shared_bytes=512), expected)

    rows, named = random_words(rng, 32, 4), rng.permutation(32).astype(np.uint32)
    by_lane = rows[named].reshape(4, 32).T
    launch = Launch("load_matrices", np.concatenate([rows.ravel(), named]), shared_bytes=512)
    turned = rows[named].view(np.uint16).reshape(4, 8, 8).transpose(0, 2, 1).copy().view(np.uint32)
    expected = [by_lane, by_lane[:, :2], turned.reshape(4, 32).T]
    yield Case("load matrices", launch, np.concatenate([part.ravel() for part in expected]))
    launch = Launch("store_matrices", np.concatenate([by_lane.ravel(), named]), shared_bytes=512)
    yield Case("store matrices", launch, rows)
