"""Cases for kernels/arch/base.cuh."""

import numpy as np
from runner import Launch

from twin_cases.case import Case, random_words


def cases(rng):
    data = random_words(rng, 3, 96)
    block, thread = np.indices(data.shape)
    columns = [thread, block, np.full_like(block, 3), data[block, thread // 32 * 32 + 21], thread % 32 == 0]
    votes = (data.reshape(-1, 32) % 2 << np.arange(32)).sum(1).repeat(32).reshape(data.shape)
    columns += [data[block, thread ^ 21], votes]
    launch = Launch("places", data, values=(21,), threads=96, blocks=3, overlap=True)
    yield Case("places", launch, np.stack(columns, -1).astype(np.uint32))

    data = random_words(rng, 640)
    expected = np.concatenate([data.reshape(-1, 32)[:, ::-1].ravel(), data[::-1]])
    yield Case("syncs", Launch("syncs", data, threads=640, shared_bytes=16 * 640), expected)
