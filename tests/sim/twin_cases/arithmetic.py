"""Roundings that numpy lacks."""

from fractions import Fraction

import numpy as np

S32_MIN, S32_MAX = -(2**31), 2**31 - 1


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
