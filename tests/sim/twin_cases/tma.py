"""Cases for kernels/arch/tma.cuh."""

import functools
import itertools

import numpy as np
from runner import Launch, Map

from twin_cases.case import Case, swizzled, unwritten


def random_tensor(rng, map_):
    """Indexed in the map's order, with the bytes of an element last; and as it lies in memory."""
    data = rng.integers(1, 256, (*map_.shape[::-1], map_.element_bytes), np.uint8)
    return data.transpose(*range(data.ndim - 1)[::-1], -1), data


def row_at(tensor, first, length, rest):
    inside = all(0 <= i < size for i, size in zip(rest, tensor.shape[1:], strict=False))
    row = np.zeros((length, tensor.shape[-1]), np.uint8)
    for i in range(max(first, 0), min(first + length, len(tensor)) if inside else 0):
        row[i - first] = tensor[(i, *rest)]
    return row.ravel()


def tiled_positions(map_, at):
    axes = [range(i, i + size, step) for i, size, step in zip(at, map_.box, map_.steps, strict=False)]
    return [position[::-1] for position in itertools.product(*axes[:0:-1])]


def im2col_positions(map_, at):
    rank = len(map_.shape)
    spatial = zip(*map_.corners, map_.shape[1:], map_.steps[1:], strict=False)
    axes = [range(lower, size + upper, step) for lower, upper, size, step in spatial]
    walk = [place[::-1] for place in itertools.product(range(map_.shape[-1] + map_.box[1]), *axes[::-1])]
    return [np.add(place, (*at[rank:], 0)) for place in walk[walk.index(at[1:rank]) :][: map_.box[1]]]


def tma_load(rng, name, map_, at, start=0, blocks=1):
    tensor, data = random_tensor(rng, map_)
    positions = (im2col_positions if map_.corners else tiled_positions)(map_, at)
    rows = np.array([row_at(tensor, at[0], map_.box[0], position) for position in positions])
    form = f"{'im2col_' if map_.corners else ''}{len(map_.shape)}d"
    kernel = f"{'multicast' if blocks > 1 else 'load'}_{form}"
    launch = Launch(kernel, data, values=(rows.size, start, *at), blocks=blocks, cluster=blocks, map=map_)
    launch.shared_bytes = start + rows.size + 8
    return Case(f"{kernel}, {name}", launch, np.tile(swizzled(rows, start), blocks))


def tma_store(rng, span):
    """Boxes of two lines. The second hangs over its image on three sides, also into gaps between pixels."""
    pixels, width = 512 // span, 2 * span + 16
    pitch = width + span
    strides = (pitch, 2 * pixels * pitch, 6 * pixels * pitch)
    map_ = Map(2, (width // 2, 2 * pixels, 3, 2), (span // 2, pixels, 2, 1), strides=strides, of_output=True)
    boxes = rng.integers(0, 256, (2, 2, pixels, span), np.uint8)
    expected = unwritten(3, 3, 2 * pixels, pitch)
    expected[0, 1:, 1 : pixels + 1, 16 : span + 16] = boxes[0]
    expected[1, 2, pixels + 3 :, 2 * span : width] = boxes[1, 0, :-3, :16]
    values = (1024, 8, 1, 1, span, pixels + 3, 2)
    launch = Launch("store_4d", swizzled(boxes.reshape(-1, span)), values=values, shared_bytes=2048, map=map_)
    return Case(f"store, rows of {span} bytes", launch, expected)


def cases(rng):
    load = functools.partial(tma_load, rng)
    for blocks in (1, 2):
        filters = Map(2, (72, 3, 2, 20, 2), (64, 1, 1, 16, 1))
        yield load("over two edges", filters, (64, 2, 1, 8, 1), blocks=blocks)
    for span in (16, 32, 64, 128):
        matrix = Map(2, (136, 20), (span // 2, 16))
        yield load(f"rows of {span} bytes", matrix, (8, 3))
        yield load(f"rows of {span} bytes, from 384", matrix, (8, 3), start=384)
        image = Map(1, (144, 5, 4, 3), (span, 48), corners=((-1, -1), (-1, -1)))
        yield load(f"rows of {span} bytes, past the last image", image, (0, 1, 2, 1, 2, 1))
        patch = Map(1, (144, 9, 7, 2), (span, 12, 10, 1))
        yield load(f"a patch with rows of {span} bytes, over every edge", patch, (32, -1, -2, 1), start=640)
        yield tma_store(rng, span)

    yield load("before the start", Map(1, (64, 9), (64, 8)), (-16, -3))
    yield load("past the end", Map(4, (40, 9), (32, 8)), (16, 5))
    yield load("wholly outside", Map(4, (40, 9), (32, 8)), (0, 9))
    yield load("traversal stride", Map(2, (32, 40), (32, 23), steps=(1, 3)), (0, 2))
    yield load("two blocks", Map(2, (64, 20), (64, 16)), (0, 7), blocks=2)
    for blocks in (1, 2):
        yield load("edges", Map(2, (48, 5, 7), (32, 4, 4)), (32, -1, 5), blocks=blocks)
        volume = Map(1, (48, 5, 4, 5, 2), (32, 56), steps=(1, 1, 2, 2, 1), corners=((-1, 0, -2), (0, -1, 1)))
        yield load("a volume", volume, (32, 3, 2, 0, 0, 1, 0, 2), blocks=blocks)
        uneven = Map(2, (48, 9, 7, 3), (32, 40), steps=(1, 2, 3, 1), corners=((-2, -1), (0, -3)))
        yield load(
            "uneven corners and strides, past the channels", uneven, (32, 4, 2, 0, 1, 3), blocks=blocks
        )
