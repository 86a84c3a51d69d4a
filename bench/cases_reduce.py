"""The rows for reductions, histograms and pooling."""

import dataclasses
from collections.abc import Callable

import torch
from torch.nn import functional

from support.python.header import HistogramDesc, PoolDesc, PoolKind, ReduceDesc, ReduceOp

from . import sum_peers
from .case import BESIDE_EAGER, GATHERING, STREAMING, Case, Compute, Tensors, described, label, normal
from .case_report import EAGER, Targets

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
Shape = tuple[int, ...]


def moments(x: torch.Tensor, axes: Shape) -> Tensors:
    variance, mean = torch.var_mean(x, axes, correction=0)
    return {"y": mean, "variance": variance}


REDUCTIONS: dict[ReduceOp, Callable[[torch.Tensor, Shape], Tensors]] = {
    ReduceOp.SUM: lambda x, axes: {"y": x.sum(axes)},
    ReduceOp.SUM_OF_MAGNITUDES: lambda x, axes: {"y": torch.linalg.vector_norm(x, 1, axes)},
    ReduceOp.MAX: lambda x, axes: {"y": x.amax(axes)},
    ReduceOp.ARGMAX: lambda x, axes: {"y": x.argmax(axes[0])},
    ReduceOp.MEAN: moments,
}


def reduction(
    name: str, op: ReduceOp, dtype: torch.dtype, shape: Shape, axes: Shape, targets: Targets = STREAMING
) -> Case:
    """The data has a mean, so that a single sum is never small by chance."""
    return Case(
        name,
        f"{label(dtype, *shape)} /{''.join(map(str, axes))}",
        lambda: {"x": normal(dtype, *shape).add_(0.25)},
        lambda tensors: described(ReduceDesc, **tensors, op=op, axis_count=len(axes), axes=axes),
        lambda given: REDUCTIONS[op](given["x"], axes),
        targets,
    )


def beside(case: Case, name: str, peer: Compute) -> Case:
    return dataclasses.replace(case, peers={name: peer}, targets={**case.targets, name: case.targets[EAGER]})


def histogram(
    name: str, dtype: torch.dtype, count: int, bins: int, targets: Targets, scale: float = 1
) -> Case:
    """PyTorch counts in f32, so no bin may pass 2^24. Its side converts 16-bit data first."""

    def expected(given: Tensors) -> Tensors:
        x = given["x"].float()
        positions = (x[x.abs() <= 4] + 4) * bins / 8
        return {"y": torch.bincount(positions.long().clamp_(max=bins - 1), minlength=bins)}

    return Case(
        name,
        f"{label(dtype, count)} in {bins}",
        lambda: {"x": normal(dtype, count).mul_(scale)},
        lambda tensors: described(HistogramDesc, **tensors, lowest=-4, highest=4),
        lambda given: {"y": torch.histc(given["x"].float(), bins, -4, 4).long()},
        targets,
        expected=expected,
        compiles=False,  # Triton has no kernel for it
    )


def pooling(
    name: str,
    kind: PoolKind,
    shape: Shape,
    geometry: tuple[int, int, int] | None,
    last: bool,
    targets: Targets = GATHERING,
) -> Case:
    """`geometry` is the window, the stride and the padding, or None for a global average."""
    window, stride, pad = geometry or (1, 1, 0)
    settings = {"window": window, "stride": stride, "pad_before": pad, "pad_after": pad}
    fields = {field: (value, value) for field, value in settings.items()}

    def eager(given: Tensors) -> Tensors:
        if not geometry:
            return {"y": functional.adaptive_avg_pool2d(given["x"], 1)}
        pool = functional.max_pool2d if kind == PoolKind.MAX else functional.avg_pool2d
        return {"y": pool(given["x"], window, stride, pad)}

    return Case(
        f"{name}_{'nhwc' if last else 'nchw'}",
        label(F16, *shape),
        lambda: {
            "x": normal(F16, *shape).contiguous(
                memory_format=torch.channels_last if last else torch.contiguous_format
            )
        },
        lambda tensors: described(
            PoolDesc, **tensors, **fields, kind=kind, is_global=not geometry, count_padding=True
        ),
        eager,
        targets,
    )


def cases(small: bool) -> list[Case]:
    count, side, batch = (4096, 64, 1) if small else (2**26, 8192, 128)
    channels, images = 4 if small else 64, (batch, 4 if small else 256, 56, 56)
    rows = [
        beside(reduction("sum", ReduceOp.SUM, F32, (count,), (0,)), "CUB", sum_peers.by_cub),
        beside(
            reduction("sum_of_magnitudes", ReduceOp.SUM_OF_MAGNITUDES, F32, (count,), (0,)),
            "cublasSasum",
            sum_peers.by_cublas,
        ),
        reduction("sum_bf16", ReduceOp.SUM, BF16, (count,), (0,)),
        reduction("sum_rows", ReduceOp.SUM, F32, (side, side), (1,)),
        reduction("sum_columns", ReduceOp.SUM, F32, (side, side), (0,)),
        reduction("sum_narrow_rows", ReduceOp.SUM, F32, (70 if small else 7_840_000, 4), (1,)),
        reduction("moments", ReduceOp.MEAN, F32, (count,), (0,)),
        reduction("moments_columns", ReduceOp.MEAN, BF16, (side, side), (0,)),
        reduction("moments_channels", ReduceOp.MEAN, BF16, images, (0, 2, 3)),
        reduction("max", ReduceOp.MAX, F32, (count,), (0,), BESIDE_EAGER),
        reduction(
            "argmax_odd_rows", ReduceOp.ARGMAX, BF16, (side // 4, 257 if small else 50257), (1,), BESIDE_EAGER
        ),
        histogram("histogram", F32, count, 256, GATHERING),
        histogram("histogram_f16", F16, count, 256, GATHERING),
        histogram("histogram_one_bin", F32, count // 4, 256, GATHERING, scale=0),
        histogram("histogram_many_bins", F32, count, 2**20, BESIDE_EAGER),
    ]
    for last in (True, False):
        rows += [
            pooling("pool_max3s2", PoolKind.MAX, (batch, channels, 112, 112), (3, 2, 1), last),
            pooling("pool_max2s2", PoolKind.MAX, images, (2, 2, 0), last),
            pooling("pool_average3s1", PoolKind.AVERAGE, images, (3, 1, 1), last),
            pooling("pool_global", PoolKind.AVERAGE, (4 * batch, 32 * channels, 7, 7), None, last),
            pooling(
                "pool_max13s1", PoolKind.MAX, (batch, 2 * channels, 20, 20), (13, 1, 6), last, BESIDE_EAGER
            ),
        ]
    return rows
