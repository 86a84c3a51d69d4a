"""The operators of softmax, the norms and attention. Each has a gradient of the first order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._errors import InvalidError, UnsupportedError
from ._library import FLOATS, FRAMEWORK, Context, Operator, check_type, only_wanted


def _empty_like(x: Tensor, dtype: torch.dtype | None = None, contiguous: bool = False) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype) if contiguous else torch.empty_like(x, dtype=dtype)


# ---- Softmax. As for a norm, the result is contiguous or else lies as x does.

softmax = Operator(
    "softmax(Tensor x, int dim, bool contiguous, ScalarType? dtype) -> Tensor",
    lambda x, _dim, contiguous, dtype: _empty_like(x, dtype, contiguous),
    lambda y, x, dim, *_: _core.softmax(FRAMEWORK, None, x, y, dim, False),
)
softmax_gradient = Operator(
    "softmax_gradient(Tensor y, Tensor dy, int dim, ScalarType dtype) -> Tensor",
    lambda y, _dy, _dim, dtype: _empty_like(y, dtype),
    lambda dx, y, dy, dim, _dtype: _core.softmax_gradient(FRAMEWORK, None, y, dy, dx, dim, False),
)


def _keep_softmax(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.settings = inputs[1], inputs[0].dtype


softmax.differentiate(
    lambda ctx, dy: (softmax_gradient(*ctx.saved_tensors, dy, *ctx.settings), None, None, None),
    _keep_softmax,
)
softmax.on_autocast("cuda", lambda _lower, *given: (*given[:-1], given[-1] or torch.float32))


def apply_softmax(x: Tensor, dim: int | None, dtype: torch.dtype | None, *, contiguous: bool) -> Tensor:
    if dim is None:
        dim = 0 if x.dim() in (0, 1, 3) else 1  # PyTorch's old default
    if dtype is not None and (dtype != torch.float32 or x.dtype not in FLOATS):
        x = x.to(dtype)  # widening needs no pass of its own
    check_type("softmax", x.dtype)
    return softmax(x, dim, contiguous, dtype) if x.dim() else softmax(x[None], dim, contiguous, dtype)[0]


# ---- Norms. A row spans the last `axes` axes. An output that is not wanted has no elements.


def _make_norm(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, axes, _epsilon, rms, contiguous, dtype = rest
    rows = x.shape[:-axes]
    mean = x.new_empty(0 if rms else rows, dtype=torch.float32)
    return _empty_like(x, dtype, contiguous), mean, x.new_empty(rows, dtype=torch.float32)


def _compute_norm(outputs: tuple[Tensor, ...], x: Tensor, *rest: Any) -> None:
    (y, mean, inverse), (scale, bias, axes, epsilon, rms, *_) = outputs, rest
    _core.norm(FRAMEWORK, None, int(rms), -axes, epsilon, x, scale, bias, y, None if rms else mean, inverse)


norm = Operator(
    "norm(Tensor x, Tensor? scale, Tensor? bias, int axes, float epsilon, bool rms, bool contiguous,"
    " ScalarType? dtype) -> (Tensor, Tensor, Tensor)",
    _make_norm,
    _compute_norm,
)


def _make_norm_gradients(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, axes, wanted, dtype = rest
    of_rows = (x.new_empty(x.shape[-axes:] if each else 0, dtype=dtype) for each in wanted[1:])
    return _empty_like(x) if wanted[0] else x.new_empty(0), *of_rows


def _compute_norm_gradients(outputs: tuple[Tensor, ...], x: Tensor, *rest: Any) -> None:
    scale, mean, inverse, dy, axes, wanted, _ = rest
    gradients = only_wanted(outputs, wanted)
    _core.norm_gradient(FRAMEWORK, None, int(mean is None), -axes, x, scale, mean, inverse, dy, *gradients)


norm_gradient = Operator(
    "norm_gradient(Tensor x, Tensor? scale, Tensor? mean, Tensor inverse_deviation, Tensor dy, int axes,"
    " bool[] wanted, ScalarType dtype) -> (Tensor, Tensor, Tensor)",
    _make_norm_gradients,
    _compute_norm_gradients,
)


def _keep_norm(ctx: Context, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, scale, bias, ctx.axes, _, rms, *_ = inputs
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, scale, None if rms else output[1], output[2])
    dtypes = {one.dtype for one in (scale, bias) if one is not None}
    ctx.dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32


def _norm_backward(ctx: Context, dy: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:3])
    found = [None] * 3 if dy is None else norm_gradient(*ctx.saved_tensors, dy, ctx.axes, wanted, ctx.dtype)
    return *only_wanted(found, wanted), *[None] * 5


norm.differentiate(_norm_backward, _keep_norm)
# As PyTorch does, for a layer norm alone.
norm.on_autocast("cuda", lambda _lower, *given: (*given[:-1], given[-1] if given[5] else torch.float32))


def apply_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
    *,
    rms: bool,
    contiguous: bool,
) -> Tensor:
    check_type("rms_norm" if rms else "layer_norm", x.dtype)
    row = tuple(shape)
    shapes = [tuple(x.shape[max(x.dim() - len(row), 0) :])]
    shapes += [tuple(one.shape) for one in (weight, bias) if one is not None]
    if not row or any(one != row for one in shapes):
        raise InvalidError(
            f"normalized_shape is {row}; it must be the shape of the input's last axes, "
            f"and of the weight and the bias, which are {shapes}"
        )
    epsilon = torch.finfo(torch.float32).eps if eps is None else eps
    return norm(x, weight, bias, len(row), epsilon, rms, contiguous, None)[0]


# ---- Attention


def _make_attention(query: Tensor, _key: Tensor, value: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    rows = query.shape[:3]
    order = (0, 2, 1, 3) if query.stride(1) < query.stride(2) else (0, 1, 2, 3)
    y = torch.empty_permuted((*rows, value.shape[3]), order, dtype=query.dtype, device=query.device)
    return y, query.new_empty(rows, dtype=torch.float32)


_ATTENDED, _SETTINGS = "Tensor query, Tensor key, Tensor value, Tensor? mask", "bool causal, float? scale"
attention = Operator(
    f"attention({_ATTENDED}, {_SETTINGS}) -> (Tensor, Tensor)",
    _make_attention,
    lambda outputs, *given: _core.attention(FRAMEWORK, None, *given, *outputs, None),
)


def _compute_attention_gradients(outputs: tuple[Tensor, ...], *given: object) -> None:
    *attended, y, log_sum_exp, dy, causal, scale = given
    _core.attention(FRAMEWORK, None, *attended, causal, scale, y, log_sum_exp, (dy, *outputs))


attention_gradient = Operator(
    f"attention_gradient({_ATTENDED}, Tensor y, Tensor log_sum_exp, Tensor dy, {_SETTINGS})"
    " -> (Tensor, Tensor, Tensor)",
    lambda *given: tuple(map(_empty_like, given[:3])),
    _compute_attention_gradients,
)


def _keep_attention(ctx: Context, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:4], *output)
    ctx.settings = inputs[4:]


def _attention_backward(ctx: Context, dy: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
    if ctx.needs_input_grad[3]:
        raise UnsupportedError("warpknit's attention has no gradient for the mask; detach the mask")
    found = [None] * 3 if dy is None else attention_gradient(*ctx.saved_tensors, dy, *ctx.settings)
    return *found, None, None, None


attention.differentiate(_attention_backward, _keep_attention)
attention.lower_on_autocast()

for _gradient in (softmax_gradient, norm_gradient, attention_gradient):
    _gradient.refuse_gradients(
        "of warpknit's operators, only convolutions and linear have second-order gradients"
    )
