"""Elementwise maps, conversions and permutations."""

import ctypes
from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from support.python.header import MAX_MAP_INPUTS, Activation, MapArgs, MapDesc, MapOp, Tensor

from .case import GATHERING, STREAMING, Case, Tensors, described, label, layout, normal

F32, F16, BF16, S8, U8 = torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8
Shape = tuple[int, ...]


def random(dtype: torch.dtype, shape: Shape) -> torch.Tensor:
    return (
        normal(dtype, *shape)
        if dtype.is_floating_point
        else (normal(F32, *shape) * 30 + 60).clamp(0, 127).to(dtype)
    )


def describer(**settings: object) -> Callable[[Tensors], MapDesc]:
    def describe(tensors: Tensors) -> MapDesc:
        inputs = [ctypes.pointer(layout(tensors[name])) for name in "abcdef" if name in tensors]
        pointers = (ctypes.POINTER(Tensor) * MAX_MAP_INPUTS)(*inputs)
        return described(MapDesc, inputs=pointers, y=tensors["y"], **settings)

    return describe


def args(addresses: dict[str, int]) -> MapArgs:
    return MapArgs(inputs=tuple(addresses[name] for name in "abcdef" if name in addresses), y=addresses["y"])


def elementwise(
    name: str,
    dtype: torch.dtype,
    shapes: Sequence[Shape],
    compute: Callable[..., torch.Tensor],
    **settings: object,
) -> Case:
    return Case(
        name,
        label(dtype, *shapes[0]),
        inputs=lambda: {field: random(dtype, shape) for field, shape in zip("abcdef", shapes, strict=False)},
        describe=describer(**settings),
        eager=lambda given: {"y": compute(*given.values())},
        targets=STREAMING,
        args=args,
    )


def permutation(name: str, dtype: torch.dtype, shape: Shape, axes: Shape) -> Case:
    return Case(
        name,
        label(dtype, *shape),
        inputs=lambda: {"a": random(dtype, shape).permute(axes)},
        describe=describer(),
        eager=lambda given: {"y": given["a"].contiguous()},
        targets=GATHERING,
        args=args,
    )


def cases(small: bool) -> list[Case]:
    flat, side, batch = ((256,), 16, 1) if small else ((2**26,), 8192, 64)
    planes, image = (10 * batch, 2048 // (32 if small else 1), 7, 7), 8 if small else 224
    rows = [
        elementwise("add_f32", F32, [flat, flat], torch.add, op=MapOp.ADD),
        elementwise("add_bf16", BF16, [flat, flat], torch.add, op=MapOp.ADD),
        elementwise("multiply_ragged", F16, [(flat[0] - 3,)] * 2, torch.mul, op=MapOp.MULTIPLY),
        elementwise("scale", F32, [flat], lambda a: a * 0.5, alpha=0.5),
        elementwise("square", F16, [flat], torch.square, op=MapOp.SQUARE),
        elementwise("relu", F16, [flat], torch.relu, activation=Activation.RELU),
        elementwise("gelu", BF16, [flat], functional.gelu, activation=Activation.GELU),
        elementwise("silu", BF16, [flat], functional.silu, activation=Activation.SILU),
        elementwise("add_row", BF16, [(side, side), (side,)], torch.add, op=MapOp.ADD),
        elementwise("add_odd_planes", F16, [planes, (planes[1], 1, 1)], torch.add, op=MapOp.ADD),
        elementwise("convert", F32, [flat], lambda a: a.to(BF16)),
        elementwise("quantise", F32, [flat], lambda a: (a * 32).round().clamp(-128, 127).to(S8), alpha=32),
        permutation("transpose_f32", F32, (side, side), (1, 0)),
        permutation("transpose_f16", F16, (side, side), (1, 0)),
        permutation("transpose_u8", U8, (side, 2 * side), (1, 0)),
        permutation("transpose_odd", F32, (side - 1, side + 1), (1, 0)),
        permutation("to_nhwc", F16, (batch, 320, image // 4, image // 4), (0, 2, 3, 1)),
        permutation("to_nhwc_7x7", F16, planes, (0, 2, 3, 1)),
        permutation("to_nhwc_rgb", F16, (7 * batch, 3, image, image), (0, 2, 3, 1)),
        permutation("to_nchw_rgb", F32, (7 * batch, image, image, 3), (0, 3, 1, 2)),
        permutation("split_heads", BF16, (batch, side // 8, 16, 64), (0, 2, 1, 3)),
    ]
    if small:  # a rehearsal runs on the CPU, which takes no expression
        return [*rows, elementwise("expression", BF16, [flat] * 2, torch.mul, op=MapOp.MULTIPLY)]
    return [
        *rows,
        elementwise(
            "expression",
            BF16,
            [flat] * 3,
            lambda a, b, c: torch.addcmul(c, a, b),
            op=MapOp.EXPRESSION,
            expression=b"a * b + c",
        ),
    ]
