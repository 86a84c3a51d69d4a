"""Cases for kernels/arch/numbers.cuh."""

import itertools

import numpy as np
from runner import Launch

from twin_cases.arithmetic import F8E4M3, F8E5M2, S32_MAX, S32_MIN, exact_fma, nearest_bf16, nearest_f8
from twin_cases.case import Case, random_words


def operand_triples(edges, others):
    """Every pair of the edge values and then pairs of the others, each with a third operand."""
    pairs = np.concatenate([np.array([*itertools.product(edges, edges)], edges.dtype), others.reshape(-1, 2)])
    pairs = np.resize(pairs, (-(-len(pairs) // 128) * 128, 2))
    return np.column_stack([pairs, np.roll(pairs[:, 1], 5)])


def flushed(values):
    values = values.astype(np.float32)
    return np.where(abs(values) < 2**-126, values * 0, values).astype(np.float32)


def cases(rng):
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
    yield case("divide_f32", real, x / y)
    yield case("sqrt_f32", real, np.sqrt(x))
    yield case("max_f32", real, np.where((x == 0) & (y == 0), x + y, np.fmax(x, y)))
    yield case("log_f32", real, np.log(x.astype(np.float64)).astype(np.float32), ulps=3)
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
