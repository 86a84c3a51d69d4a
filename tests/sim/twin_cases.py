"""For each file of kernels/arch/, launches of the kernels in kernels/NAME.cu, and what numpy says they give.

As a program, it runs one file's cases and saves their outputs:
    twin_cases.py DRIVER NVRTC NAME OUTPUT.npz [TARGET]
"""

import functools
import itertools
import math
import sys
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from runner import HERE, UNWRITTEN, Compiler, Driver, Launch, Map

S32_MIN, S32_MAX = -(2**31), 2**31 - 1


@dataclass
class Case:
    name: str
    launch: Launch
    expected: np.ndarray
    defines: tuple = ()
    ulps: int = 0  # how far from `expected`, or from its twin, an approximate f32 function may be
    target: str | None = None  # for its defines, in place of the one that is asked for

    def __post_init__(self):
        self.expected = np.ascontiguousarray(self.expected).ravel()
        self.launch.out_words = self.expected.nbytes // 4


def random_words(rng, *shape):
    return rng.integers(0, 2**32, shape, np.uint32)


def unwritten(*shape):
    """Bytes."""
    return np.full(shape, UNWRITTEN & 0xFF, np.uint8)


def swizzled(rows, start=0):
    """Shared memory from 0, with these rows of bytes from `start`, swizzled by their length."""
    span = rows.shape[1]
    memory = unwritten(start + rows.size).reshape(-1, 16)
    for i, chunk in enumerate(rows.reshape(-1, 16), start // 16):
        memory[i ^ (i // 8 % (span // 16) if span in (32, 64, 128) else 0)] = chunk
    return memory.ravel()


def async_copy(rng):
    data, mask = random_words(rng, 384 + 128).view(np.uint8), 0x5F3A96C1
    expected = data[:1536].reshape(3, 32, 16).copy()
    copied = data[1536:].reshape(32, 16) * (mask >> np.arange(32)[:, None] & 1)
    for i, width in enumerate((4, 8, 16)):
        expected[i, :, :width] = copied[:, :width]
    yield Case("copy widths", Launch("copy_widths", data, values=(mask,), shared_bytes=1536), expected)


def base(rng):
    data = random_words(rng, 3, 96)
    block, thread = np.indices(data.shape)
    columns = [thread, block, np.full_like(block, 3), data[block, thread // 32 * 32 + 21], thread % 32 == 0]
    launch = Launch("places", data, values=(21,), threads=96, blocks=3, overlap=True)
    yield Case("places", launch, np.stack(columns, -1).astype(np.uint32))

    data = random_words(rng, 640)
    expected = np.concatenate([data.reshape(-1, 32)[:, ::-1].ravel(), data[::-1]])
    yield Case("syncs", Launch("syncs", data, threads=640, shared_bytes=16 * 640), expected)


def cluster(rng):
    for size in (2, 3, 8):
        data = random_words(rng, 2, size, 128)
        launch = Launch("pass_on", data, values=(size,), blocks=2 * size, cluster=size, shared_bytes=528)
        ranks = np.arange(2 * size, dtype=np.uint32) % size
        yield Case(f"clusters of {size}", launch, np.concatenate([np.roll(data, 1, 1).ravel(), ranks]))


def mbarrier(rng):
    data = random_words(rng, 7, 32)
    yield Case("hand over", Launch("hand_over", data, values=(7,), threads=64, shared_bytes=528), data)


def memory(rng):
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
    yield Case("load matrices", launch, np.concatenate([by_lane.ravel(), by_lane[:, :2].ravel()]))
    launch = Launch("store_matrices", np.concatenate([by_lane.ravel(), named]), shared_bytes=512)
    yield Case("store matrices", launch, rows)


def operand_triples(edges, others):
    """Every pair of the edge values and then pairs of the others, each with a third operand."""
    pairs = np.concatenate([np.array([*itertools.product(edges, edges)], edges.dtype), others.reshape(-1, 2)])
    pairs = np.resize(pairs, (-(-len(pairs) // 128) * 128, 2))
    return np.column_stack([pairs, np.roll(pairs[:, 1], 5)])


def exact_fma(x, y, z):
    """Rounded once. Going through f64 would round twice, unless an inexact result is first made odd."""
    near = np.float64(x) * np.float64(y) + np.float64(z)
    if np.isfinite(near) and near.view(np.uint64) % 2 == 0:
        error = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) - Fraction(near)
        near = np.nextafter(near, np.inf if error > 0 else -np.inf) if error else near
    return np.float32(near)


def nearest_bf16(values):
    """Bits."""
    wide = values.astype(np.float64)
    unit = 2.0 ** (np.maximum(np.frexp(wide)[1], -125) - 8)
    bits = (np.rint(wide / unit) * unit).astype(np.float32).view(np.uint32) >> 16
    return np.where(np.isnan(values), 0x7FFF, bits).astype(np.uint16)


# The finite values from zero up, in the order of their codes.
F8E4M3 = np.array([(i % 8 + 8 * (i >= 8)) * 2.0 ** (max(i // 8, 1) - 10) for i in range(127)])
F8E5M2 = (np.arange(124, dtype=np.uint16) << 8).view(np.float16).astype(np.float64)


def nearest_f8(values, sizes):
    """Bits. Of two codes that are as near, the even one is tried first."""
    codes = np.argsort(np.arange(len(sizes)) % 2, kind="stable")
    nearest = codes[np.argmin(abs(np.minimum(abs(values), sizes[-1])[..., None] - sizes[codes]), -1)]
    return np.where(np.isnan(values), 0x7F, nearest | np.signbit(values) << 7).astype(np.uint32)


def flushed(values):
    values = values.astype(np.float32)
    return np.where(abs(values) < 2**-126, values * 0, values).astype(np.float32)


def numbers(rng):
    def case(kernel, operands, expected, ulps=0):
        launch = Launch(kernel, operands, threads=128, blocks=len(operands) // 128)
        return Case(kernel, launch, expected, ulps=ulps)

    edges = np.array([0, 1, -1, 7, 8, -8, -9, 127, 128, -128, -129, 256, 2**30, S32_MAX, S32_MIN], np.int32)
    whole = operand_triples(
        edges, random_words(rng, 512).view(np.int32) >> rng.integers(0, 32, 512, np.int32)
    )
    a, b, _ = whole.T.astype(np.int64)
    yield case("multiply_high", whole, ((a % 2**32) * (b % 2**32) >> 32).astype(np.uint32))
    yield case("add_saturating", whole, np.clip(a + b, S32_MIN, S32_MAX).astype(np.int32))
    for bits in (8, 4):
        low, high = (np.clip(v, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) % 2**bits for v in (a, b))
        yield case(f"pack_s{bits}", whole, (low | high << bits).astype(np.uint32))
    yield case("pack_u8", whole, (np.clip(a, 0, 255) | np.clip(b, 0, 255) << 8).astype(np.uint32))

    halves = np.arange(2**16, dtype=np.uint16)
    widened = halves.view(np.float16).astype(np.float32)
    yield case("f32_from_f16", np.repeat(halves.astype(np.uint32), 3).reshape(-1, 3), widened)

    ties = [0.5, 1.5, 2.5, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 2**-25, 3 * 2**-25, 2**-134]
    limits = [0, 2**-149, 2**-14 - 2**-26, 65519, 65520, 2**31 - 128, 2**31, 3.4e38, np.inf, np.nan]
    edges = np.array(ties + limits, np.float32)
    others = (rng.standard_normal(1024) * 2.0 ** rng.integers(-28, 34, 1024)).astype(np.float32)
    real = operand_triples(np.concatenate([edges, -edges]), others)
    real[-256:, 2] = -real[-256:, 0] * real[-256:, 1]  # only a fused product leaves anything of these
    x, y, z = real.T
    yield case("multiply_f32", real, x * y + z)
    yield case("fma_f32", real, np.array([exact_fma(*operands) for operands in real]))
    rounded = np.clip(np.nan_to_num(np.rint(x.astype(np.float64))), S32_MIN, S32_MAX)
    yield case("round_to_s32", real, rounded.astype(np.int32))
    yield case("pack_f16", real, real[:, :2].astype(np.float16))
    yield case("pack_bf16", real, nearest_bf16(real[:, :2]))

    widened = np.concatenate([F8E4M3, [np.nan], -F8E4M3, [np.nan]]).astype(np.float32)
    yield case("f32_from_f8e4m3", np.repeat(np.arange(256, dtype=np.uint32), 3).reshape(-1, 3), widened)
    for name, sizes in (("f8e4m3", F8E4M3), ("f8e5m2", F8E5M2)):
        marks = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2, [2 * sizes[-1]]]).astype(np.float32)
        near = np.concatenate([marks, np.nextafter(marks, -np.inf), np.nextafter(marks, np.inf)])
        operands = np.concatenate([real, np.resize(np.outer(near, [1, -1, 0]), (896, 3)).astype(np.float32)])
        codes = nearest_f8(operands, sizes)
        yield case(f"pack_{name}", operands, codes[:, 0] | codes[:, 1] << 8)

    x = np.concatenate([edges, -edges, rng.standard_normal(472) * rng.choice([1, 20], 472)])
    x = x.astype(np.float32)
    operands, wide = np.repeat(x, 3).reshape(-1, 3), flushed(x).astype(np.float64)
    yield case("exp2_f32", operands, flushed(np.exp2(wide)), ulps=3)
    yield case("reciprocal_f32", operands, flushed(1 / wide), ulps=2)
    yield case("erf_f32", operands, np.array([*map(math.erf, x)], np.float32), ulps=3)


def dot(rng):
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


def tma(rng):
    load = functools.partial(tma_load, rng)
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


FP8_OF_0_TO_4 = {"f8e4m3": (0, 0x38, 0x40, 0x44, 0x48), "f8e5m2": (0, 0x3C, 0x40, 0x42, 0x44)}


def wgmma_operand(rng, kind, rows, depth, is_a):
    """Values and their bytes, chosen so that every sum is exact in whatever order it is taken."""
    if kind == "s8":
        values = rng.integers(-128, 128, (rows, depth))
        values[0], values[1] = 127, -128
        return values.astype(np.float64), values.astype(np.int8).view(np.uint8)
    if kind == "u8":
        values = rng.integers(0, 256, (rows, depth))
        values[0] = 255
        return values.astype(np.float64), values.astype(np.uint8)
    if kind in FP8_OF_0_TO_4:
        values = rng.integers(-4, 5, (rows, depth))
        return values.astype(np.float64), np.uint8(
            np.take(FP8_OF_0_TO_4[kind], abs(values)) + 128 * (values < 0)
        )
    if kind == "f32":  # with noise in the 13 bits that tf32 drops
        values = np.float32(rng.integers(1, 2048, (rows, depth)) * (2**-10 if is_a else 1) % 4 + 1)
        values = (values.view(np.uint32) & 0xFFFFE000).view(np.float32)
        return values.astype(np.float64), (
            values.view(np.uint32) | random_words(rng, rows, depth) >> 19
        ).view(np.uint8)
    unit = 2**-10 if kind == "f16" else 2**-7
    values = rng.integers(-2 / unit, 2 / unit, (rows, depth)) * unit
    if is_a:
        values[2, 3], values[3, 9], values[4, 0] = np.inf, -np.inf, np.nan
        values[5] *= 2**-14  # subnormal in f16
    else:
        values = np.rint(values)
    bits = values.astype(np.float16) if kind == "f16" else nearest_bf16(values.astype(np.float32))
    return values, bits.view(np.uint8)


def by_thread(matrix):
    """A matrix of 64 rows as a warpgroup holds its sums."""
    return matrix.reshape(4, 2, 8, -1, 4, 2).transpose(0, 2, 4, 3, 1, 5).reshape(128, -1)


def wgmma_layout(a, b, span, skip, pitch):
    """Shared memory, with `skip` rows before each operand, in groups of 8 that start `pitch` rows apart;
    and the fields of their descriptors."""
    if span == 16:  # blocks of 8 rows by 16 bytes, the two halves of a row 128 bytes apart
        blocks = np.concatenate([a, b]).reshape(-1, 8, 2, 16).transpose(0, 2, 1, 3)
        return blocks.ravel(), (8 << 16, 8 << 16 | a.size // 16, 16)
    gap = unwritten(32, span)
    a, b = (
        np.pad(m.reshape(-1, 8, span), ((0, 0), (0, pitch - 8), (0, 0))).reshape(-1, span) for m in (a, b)
    )
    memory = swizzled(np.concatenate([gap[:skip], a, gap, b, gap[skip:]]))
    starts = [1 << 16 | row * span // 16 for row in (skip, skip + len(a) + len(gap))]
    return memory, (*starts, {128: 1 << 30, 64: -(2 << 30), 32: -(1 << 30)}[span] | pitch * span // 16)


def wgmma_case(rng, kernel, kind, n, span, add, skip=0, pitch=8):
    steps = max(span // 32, 1)
    kind, b_kind = kind.split()[0], kind.split()[-1]
    depth = steps * {"f32": 8, "f16": 16, "bf16": 16}.get(kind, 32)
    integer = kind in ("s8", "u8")
    (a, a_bytes), (b, b_bytes) = (
        wgmma_operand(rng, kind, 64, depth, True),
        wgmma_operand(rng, b_kind, n, depth, False),
    )
    first = rng.integers(-50, 50, (64, n)).astype(np.float64)
    first[5] = 0
    if kind == "s8":
        first[:2, :2] = [[S32_MAX - 9, S32_MIN + 9], [S32_MIN + 9, S32_MAX - 9]]
    sums = first * add + (a[:, None] * b).sum(-1) + 0.0
    sum_type = np.int32 if integer else np.float32
    sums = np.clip(sums, S32_MIN, S32_MAX) if integer else sums

    memory, descriptors = wgmma_layout(a_bytes, b_bytes, span, skip, pitch)
    a_words = a_bytes.view(np.uint32).reshape(4, 2, 8, steps, 2, 4).transpose(3, 0, 2, 5, 4, 1)
    parts = [memory, by_thread(first).astype(sum_type), a_words]
    launch = Launch(kernel, np.concatenate([part.ravel().view(np.uint8) for part in parts]), threads=128)
    launch.values, launch.shared_bytes = (memory.size, steps, add, *descriptors), memory.size
    defines = (
        ("WGMMA_TYPE", f"TYPE_{kind.upper()}"),
        ("WGMMA_B_TYPE", f"TYPE_{b_kind.upper()}"),
        ("WGMMA_N", n),
    )
    name = f"{kernel}, {kind} by {b_kind}, N {n}, swizzle {span}, from row {skip}, pitch {pitch}, add {add}"
    return Case(name, launch, by_thread(sums).astype(sum_type), defines)


def wgmma(rng):
    forms = [("f16", 256), ("bf16", 24), ("s8", 48)]
    for (kind, n), kernel in itertools.product(forms, ["from_shared", "from_registers"]):
        for span in (16, 32, 64, 128):
            yield (case := wgmma_case(rng, kernel, kind, n, span, add=1))
        for span in (32, 64, 128):
            yield wgmma_case(rng, kernel, kind, n, span, add=0, skip=3)
            if n < 256:
                yield wgmma_case(rng, kernel, kind, n, span, add=0, skip=1, pitch=11)

    for kind in ("f32", "u8 s8", "f8e4m3 f8e5m2"):
        for kernel in ("from_shared", "from_registers"):
            yield wgmma_case(rng, kernel, kind, 16, 64, add=1)

    data = random_words(rng, 384)
    expected = np.concatenate([~data[:128], data[128:]])
    yield Case("trade registers", Launch("trade_registers", data, threads=384), expected, case.defines)


def mma_operand(rng, kind, rows, row_bytes):
    """Values and their words. Integers fill their range; the others are small, so that sums are exact."""
    if kind in ("s8", "u8", "s4"):
        bits = int(kind[1])
        lowest = 0 if kind == "u8" else -(2 ** (bits - 1))
        values = rng.integers(lowest, lowest + 2**bits, (rows, 8 * row_bytes // bits))
        values[0], values[1] = lowest + 2**bits - 1, lowest
        cells = values % 256 if bits == 8 else values[:, ::2] % 16 | values[:, 1::2] % 16 << 4
        return values, cells.astype(np.uint8).view(np.uint32)
    size = {"f32": 4, "f16": 2, "bf16": 2}.get(kind, 1)
    values = (rng.integers(-7, 8, (rows, row_bytes // size)) / 2).astype(np.float32)
    if size == 1:
        cells = nearest_f8(values, F8E4M3 if kind == "f8e4m3" else F8E5M2).astype(np.uint8)
    else:
        cells = {"f32": values, "f16": values.astype(np.float16), "bf16": nearest_bf16(values)}[kind]
    return values, cells.view(np.uint32)


def mma_case(rng, a_kind, b_kind, row_bytes, target):
    (a, a_words), (b, b_words) = (
        mma_operand(rng, a_kind, 16, row_bytes),
        mma_operand(rng, b_kind, 8, row_bytes),
    )
    sum_type = np.int32 if a.dtype.kind == "i" else np.float32
    first = rng.integers(-50, 50, (16, 8)) + (sum_type == np.float32) / 8
    if sum_type == np.int32:
        first[:2, :2] = [[S32_MAX - 9, S32_MIN + 9], [S32_MIN + 9, S32_MAX - 9]]
    first, sums = (
        matrix.astype(sum_type).reshape(2, 8, 4, 2).transpose(1, 2, 0, 3).reshape(32, 4)
        for matrix in (first, np.clip(first + a @ b.T, S32_MIN, S32_MAX))
    )
    lanes = np.zeros((32, 10), np.uint32)
    lanes[:, :4] = first.view(np.uint32)
    lanes[:, 4 : 4 + row_bytes // 8] = a_words.reshape(2, 8, -1, 4).transpose(1, 3, 2, 0).reshape(32, -1)
    lanes[:, 8 : 8 + row_bytes // 16] = b_words.reshape(8, -1, 4).transpose(0, 2, 1).reshape(32, -1)
    types = (("MMA_A_TYPE", f"TYPE_{a_kind.upper()}"), ("MMA_B_TYPE", f"TYPE_{b_kind.upper()}"))
    name = f"{a_kind} by {b_kind}, {row_bytes} bytes"
    return Case(name, Launch("multiply", lanes), sums, (*types, ("BYTES", row_bytes)), target=target)


def mma(rng):
    """Each form is built for the first target that has it, as PTX, which a newer GPU translates."""
    mixes = [("f16", "f16"), ("s4", "s4"), *itertools.product(["s8", "u8"], repeat=2)]
    turing = [mma_case(rng, *kinds, 16, "compute_75") for kinds in mixes]
    ampere = [mma_case(rng, *kinds, 32, "compute_80") for kinds in [*mixes, ("bf16",) * 2, ("f32",) * 2]]
    ada = [
        mma_case(rng, *kinds, 32, "compute_89") for kinds in itertools.product(["f8e4m3", "f8e5m2"], repeat=2)
    ]
    yield from turing + ampere + ada

    edges = [1 + 2**-11, -1 - 2**-11, 1 + 3 * 2**-11, 2 - 2**-12, 1 + 2**-11 - 2**-23, 0, np.inf, np.nan]
    others = rng.standard_normal(120) * 2.0 ** rng.integers(-30, 30, 120)
    values = np.concatenate([edges, others]).astype(np.float32)
    unit = 2.0 ** (np.frexp(values)[1] - 11)
    rounded = (np.copysign(np.floor(abs(values) / unit + 0.5), values) * unit).astype(np.float32)
    yield Case(
        "tf32", Launch("round_words", values, threads=128), rounded, ampere[0].defines, target="compute_80"
    )

    codes = np.concatenate([np.arange(256), rng.permutation(256)]).astype(np.uint8)
    e4m3 = np.concatenate([F8E4M3, [np.nan], -F8E4M3, [np.nan]])[codes].astype(np.float16)
    widened = np.concatenate([e4m3, (codes.astype(np.uint16) << 8).view(np.float16)])
    for form in (turing[0], ada[0]):
        launch = Launch("widen_words", codes, threads=128)
        yield Case(f"widen for {form.target}", launch, widened, form.defines, target=form.target)


FILES = {
    maker.__name__: maker
    for maker in (async_copy, base, cluster, dot, mbarrier, memory, mma, numbers, tma, wgmma)
}


@functools.cache
def cases_of(name):
    with np.errstate(all="ignore"):
        return list(FILES[name](np.random.default_rng(2024)))


def source_of(name):
    return (HERE / "kernels" / f"{name}.cu").read_text()


def load_modules(driver, compiler, name, target="sm_90a"):
    """By their defines."""
    variants = {case.defines: case.target or target for case in cases_of(name)}
    return {
        defines: driver.load(compiler.compile(source_of(name), defines, chip))
        for defines, chip in variants.items()
    }


def run_cases(driver, modules, name):
    """The outputs, by case."""
    outputs = {}
    for case in cases_of(name):
        print(case.name, flush=True)  # the last line names a case that faults or hangs
        outputs[case.name] = driver.run(modules[case.defines], case.launch)
    return outputs


if __name__ == "__main__":
    driver_path, nvrtc_path, file, output, *target = sys.argv[1:]
    with Driver(driver_path) as opened:
        np.savez(output, **run_cases(opened, load_modules(opened, Compiler(nvrtc_path), file, *target), file))
