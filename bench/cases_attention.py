"""Attention beside PyTorch's flash kernel, which is the peer "PyTorch", cuDNN and Triton.

A batch has 16k tokens of 2048 features, laid out as BSHD, which all sides read in place. Triton's kernels are
those that torch.compile makes of flex_attention. Compiling them is slow, so only one length has them."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from support.python.header import AttentionDesc, AttentionGradientDesc

from .case import Case, Compute, Tensors, described, label, normal
from .case_report import EAGER

CUDNN = "cuDNN"
FORWARD_TARGETS = {CUDNN: (0.9, 1.1)}
BACKWARD_TARGETS = {EAGER: (1.1, 1.1), CUDNN: (0.0, 1.0)}
TOKENS, FEATURES, TRITON_LENGTH = 16384, 2048, 4096
INPUTS, GRADIENTS = ("query", "key", "value"), ("dquery", "dkey", "dvalue")
TOLERANCE = 2**-4  # the softmax and its gradient are rounded to bf16
aten = torch.ops.aten


def bshd(batch: int, heads: int, length: int, size: int) -> torch.Tensor:
    return normal(torch.bfloat16, batch, length, heads, size).transpose(1, 2)


def attend(given: Tensors, causal: bool) -> torch.Tensor:
    query, key, value = (given[name] for name in INPUTS)
    return scaled_dot_product_attention(
        query, key, value, is_causal=causal, enable_gqa=key.shape[1] < query.shape[1]
    )


def forward_on(backend: SDPBackend, causal: bool) -> Compute:
    def compute(given: Tensors) -> Tensors:
        with sdpa_kernel(backend):
            return {"y": attend(given, causal)}

    return compute


def flex_for(given: Tensors, causal: bool) -> Callable[..., Any]:
    """Takes the query, the key and the value. Its mask lets it skip the hidden blocks."""
    query, key = given["query"], given["key"]
    lengths, grouped = (query.shape[2], key.shape[2]), key.shape[1] < query.shape[1]
    mask = (
        create_block_mask(lambda batch, head, row, column: row >= column, None, None, *lengths, query.device)
        if causal
        else None
    )
    compiled = torch.compile(flex_attention, dynamic=False)
    return lambda *inputs: compiled(*inputs, block_mask=mask, enable_gqa=grouped)


def flex_forward(copies: list[Tensors], causal: bool) -> Compute:
    flex = flex_for(copies[0], causal)
    return lambda given: {"y": flex(*(given[name] for name in INPUTS))}


def flex_backward(copies: list[Tensors], causal: bool) -> Compute:
    """Only autograd reaches this kernel. It runs it on the stream of the forward pass, which comes first."""
    flex = flex_for(copies[0], causal)
    leaves = {id(given): [given[name].detach().requires_grad_() for name in INPUTS] for given in copies}
    ys = {copy: flex(*inputs) for copy, inputs in leaves.items()}

    def compute(given: Tensors) -> Tensors:
        with torch.autograd.set_multithreading_enabled(False):  # a capture belongs to its thread
            found = torch.autograd.grad(ys[id(given)], leaves[id(given)], given["dy"], retain_graph=True)
        return dict(zip(GRADIENTS, found, strict=True))

    return compute


def forward_case(
    name: str, shape: tuple[int, ...], key_shape: tuple[int, ...], *, causal: bool, compiles: bool
) -> Case:
    batch, heads, queries, size = shape
    return Case(
        name,
        label(torch.bfloat16, batch, heads, key_shape[2], size),
        inputs=lambda: {"query": bshd(*shape), "key": bshd(*key_shape), "value": bshd(*key_shape)},
        describe=lambda tensors: described(AttentionDesc, **tensors, causal=causal),
        eager=forward_on(SDPBackend.FLASH_ATTENTION, causal),
        peers={CUDNN: forward_on(SDPBackend.CUDNN_ATTENTION, causal)},
        expected=lambda given: {"y": attend({name: given[name].float() for name in INPUTS}, causal)},
        targets=FORWARD_TARGETS if queries > 1 else {},
        tolerance=TOLERANCE,
        varies_along=2,
        flops=4 * batch * heads * queries * key_shape[2] * size / (1 + causal) if queries > 1 else 0,
        compiles=compiles,
        triton=lambda copies: flex_forward(copies, causal),
    )


class Backward:
    """The peers' backward kernels, called without autograd, which runs them on a stream of its choice."""

    def __init__(self, shape: tuple[int, ...], causal: bool) -> None:
        self.shape, self.causal = shape, causal
        self.saved: dict[str, Any] = {}  # a forward pass's outputs, for the lengths and seeds among them

    def inputs(self) -> Tensors:
        given = {name: bshd(*self.shape) for name in (*INPUTS, "dy")}
        on_gpu = given["dy"].is_cuda
        flash = (
            aten._scaled_dot_product_flash_attention
            if on_gpu
            else aten._scaled_dot_product_flash_attention_for_cpu
        )
        y, log_sum_exp, *self.saved[EAGER] = flash(*(given[name] for name in INPUTS), 0.0, self.causal)
        return given | {"y": y, "log_sum_exp": log_sum_exp}

    def describe(self, tensors: Tensors) -> AttentionGradientDesc:
        forward = {name: tensors[name] for name in (*INPUTS, "y", "log_sum_exp")}
        return described(
            AttentionGradientDesc,
            attention=described(AttentionDesc, **forward, causal=self.causal),
            **{name: tensors[name] for name in ("dy", *GRADIENTS)},
        )

    def flash(self, given: Tensors) -> Tensors:
        tensors = [given[name] for name in ("dy", *INPUTS, "y", "log_sum_exp")]
        if given["dy"].is_cuda:
            *lengths, seed, offset, _ = self.saved[EAGER]
            found = aten._scaled_dot_product_flash_attention_backward(
                *tensors, *lengths, 0.0, self.causal, seed, offset
            )
        else:
            found = aten._scaled_dot_product_flash_attention_for_cpu_backward(*tensors, 0.0, self.causal)
        return dict(zip(GRADIENTS, found, strict=True))

    def cudnn(self, given: Tensors) -> Tensors:
        inputs = [given[name] for name in INPUTS]
        if CUDNN not in self.saved:
            _, statistic, *rest = aten._scaled_dot_product_cudnn_attention(
                *inputs, None, True, 0.0, self.causal
            )
            self.saved[CUDNN] = statistic.shape, *rest
        shape, *lengths, seed, offset, _ = self.saved[CUDNN]
        tensors = given["dy"], *inputs, given["y"], given["log_sum_exp"].view(shape)
        found = aten._scaled_dot_product_cudnn_attention_backward(
            *tensors, seed, offset, None, *lengths, 0.0, self.causal
        )
        return dict(zip(GRADIENTS, found, strict=True))

    def expected(self, given: Tensors) -> Tensors:
        wide = {name: given[name].float().requires_grad_() for name in INPUTS}
        found = torch.autograd.grad(attend(wide, self.causal), list(wide.values()), given["dy"].float())
        return dict(zip(GRADIENTS, found, strict=True))


def backward_case(name: str, shape: tuple[int, ...], *, causal: bool, compiles: bool) -> Case:
    batch, heads, length, size = shape
    backward = Backward(shape, causal)
    return Case(
        name,
        label(torch.bfloat16, *shape),
        inputs=backward.inputs,
        describe=backward.describe,
        eager=backward.flash,
        peers={CUDNN: backward.cudnn},
        expected=backward.expected,
        targets=BACKWARD_TARGETS,
        tolerance=TOLERANCE,
        varies_along=2,
        flops=10 * batch * heads * length * length * size / (1 + causal),
        compiles=compiles,
        triton=lambda copies: flex_backward(copies, causal),
    )


def cases(small: bool) -> list[Case]:
    forward, backward = [], []
    for size, length, causal in itertools.product((128, 64), (1024, 4096, 16384), (False, True)):
        shape = (
            (2, 4, length // 1024 + 8, size) if small else (TOKENS // length, FEATURES // size, length, size)
        )
        name, compiles = f"{size}_{length // 1024}k{'_causal' * causal}", length == TRITON_LENGTH
        forward.append(forward_case(f"forward_{name}", shape, shape, causal=causal, compiles=compiles))
        backward.append(backward_case(f"backward_{name}", shape, causal=causal, compiles=compiles))
    batch, keys = (1, 40) if small else (8, 8192)
    return [
        *forward,
        *backward,
        forward_case("decoding", (batch, 32, 1, 128), (batch, 8, keys, 128), causal=False, compiles=True),
    ]
