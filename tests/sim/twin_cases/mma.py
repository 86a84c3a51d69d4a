"""Cases for kernels/arch/mma.cuh."""

import itertools

import numpy as np
from runner import Launch

from twin_cases.arithmetic import F8E4M3, F8E5M2, S32_MAX, S32_MIN, nearest_bf16, nearest_f8
from twin_cases.case import Case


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


def cases(rng):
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
