"""Cases for kernels/arch/wgmma.cuh."""

import itertools

import numpy as np
from runner import Launch

from twin_cases.arithmetic import S32_MAX, S32_MIN, nearest_bf16
from twin_cases.case import Case, random_words, swizzled, unwritten

SWIZZLE_MODES = {128: 1 << 30, 64: -(2 << 30), 32: -(1 << 30)}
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
    return memory, (*starts, SWIZZLE_MODES[span] | pitch * span // 16)


def transposed_layout(a, b, span):
    """As wgmma_layout, for one step: slices of `span` bytes of rows, with a line for each term."""
    slices = [m.view(np.uint16).reshape(-1, span // 2, 16).transpose(0, 2, 1) for m in (a, b)]
    memory = swizzled(np.concatenate(slices).reshape(-1, span // 2).copy().view(np.uint8))
    starts = [span << 16 | start // 16 for start in (0, a.size)]
    return memory, (*starts, SWIZZLE_MODES[span] | 8 * span // 16)


def wgmma_case(rng, kernel, kind, n, span, add, skip=0, pitch=8, transposes=0):
    steps = 1 if transposes else max(span // 32, 1)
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

    if transposes:
        memory, descriptors = transposed_layout(a_bytes, b_bytes, span)
    else:
        memory, descriptors = wgmma_layout(a_bytes, b_bytes, span, skip, pitch)
    a_words = a_bytes.view(np.uint32).reshape(4, 2, 8, steps, 2, 4).transpose(3, 0, 2, 5, 4, 1)
    parts = [memory, by_thread(first).astype(sum_type), a_words]
    launch = Launch(kernel, np.concatenate([part.ravel().view(np.uint8) for part in parts]), threads=128)
    launch.values, launch.shared_bytes = (memory.size, steps, add, *descriptors), memory.size
    defines = (
        ("WGMMA_TYPE", f"TYPE_{kind.upper()}"),
        ("WGMMA_B_TYPE", f"TYPE_{b_kind.upper()}"),
        ("WGMMA_N", n),
        ("WGMMA_TRANSPOSES", transposes),
    )
    name = f"{kernel}, {kind} by {b_kind}, N {n}, swizzle {span}, from row {skip}, pitch {pitch}, add {add}"
    return Case(name + ", transposed" * bool(transposes), launch, by_thread(sums).astype(sum_type), defines)


def cases(rng):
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

    for span in (32, 64, 128):
        for kernel in ("from_shared", "from_registers"):
            yield wgmma_case(rng, kernel, "f16", 128, span, add=1, transposes=3)

    data = random_words(rng, 256)
    launch = Launch("reverse_in_warpgroup", data, threads=256, shared_bytes=data.nbytes)
    yield Case("reverse in warpgroups", launch, data.reshape(2, 128)[:, ::-1].ravel(), case.defines)

    expected = np.concatenate([243 * data[128:] + 30, 729 * data[128:] + 91])
    yield Case(
        "take turns", Launch("take_turns", data, threads=256, shared_bytes=512), expected, case.defines
    )

    data = random_words(rng, 384)
    expected = np.concatenate([~data[:128], data[128:]])
    yield Case("trade registers", Launch("trade_registers", data, threads=384), expected, case.defines)
