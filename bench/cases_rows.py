"""Softmax, layer norm and RMS norm, forward and backward."""

import dataclasses

import torch
from torch.nn import functional

from support.python.header import NormDesc, NormGradientDesc, NormKind, SoftmaxDesc, SoftmaxGradientDesc

from .case import BESIDE_EAGER, GATHERING, STREAMING, Case, Tensors, described, label, normal

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
EPSILON = 1e-5
Shape = tuple[int, ...]
aten = torch.ops.aten


def softmax(
    name: str, dtype: torch.dtype, shape: Shape, axis: int = -1, *, logarithm: bool = False
) -> list[Case]:
    forward = torch.log_softmax if logarithm else torch.softmax
    backward = aten._log_softmax_backward_data if logarithm else aten._softmax_backward_data

    def describe_gradient(given: Tensors) -> SoftmaxGradientDesc:
        desc = described(SoftmaxDesc, y=given["y"], axis=axis, logarithm=logarithm)
        return described(SoftmaxGradientDesc, softmax=desc, dy=given["dy"], dx=given["dx"])

    return [
        Case(
            name,
            label(dtype, *shape),
            inputs=lambda: {"x": normal(dtype, *shape)},
            describe=lambda given: described(SoftmaxDesc, **given, axis=axis, logarithm=logarithm),
            eager=lambda given: {"y": forward(given["x"], axis)},
            targets=STREAMING,
        ),
        Case(
            f"{name}_gradient",
            label(dtype, *shape),
            inputs=lambda: {"y": forward(normal(dtype, *shape), axis), "dy": normal(dtype, *shape)},
            describe=describe_gradient,
            eager=lambda given: {"dx": backward(given["dy"], given["y"], axis, given["y"].dtype)},
            targets=GATHERING,
        ),
    ]


def layer_norm_gradients(given: Tensors) -> Tensors:
    x, scale = given["x"], given["scale"]
    # A CPU takes statistics of x's type, and a GPU those of the type that it sums in.
    kind = torch.promote_types(x.dtype, F32) if x.is_cuda else x.dtype
    statistics = (given[name].to(kind) for name in ("mean", "inverse_deviation"))
    found = aten.native_layer_norm_backward(
        given["dy"], x, scale.shape, *statistics, scale, scale, [True] * 3
    )
    return dict(zip(("dx", "dscale", "dbias"), found, strict=True))


def rms_norm_gradients_by_steps(given: Tensors) -> Tensors:
    x, dy, inverse = given["x"], given["dy"], given["inverse_deviation"]
    normalised = x * inverse
    scaled = dy * given["scale"].to(normalised.dtype)
    dx = (scaled - normalised * (scaled * normalised).mean(-1, keepdim=True)) * inverse
    return {"dx": dx.to(x.dtype), "dscale": (dy * normalised).sum(0).to(x.dtype)}


def rms_norm_gradients(given: Tensors) -> Tensors:
    """PyTorch has one kernel for this only on a GPU, from 2.9 on."""
    x, scale = given["x"], given["scale"]
    if not x.is_cuda or not hasattr(aten, "_fused_rms_norm_backward"):
        return rms_norm_gradients_by_steps(given)
    inverse = given["inverse_deviation"].to(torch.promote_types(x.dtype, F32))
    dx, dscale = aten._fused_rms_norm_backward(given["dy"], x, scale.shape, inverse, scale, [True, True])
    return {"dx": dx, "dscale": dscale}


def norm(name: str, dtype: torch.dtype, shape: Shape, kind: NormKind = NormKind.LAYER) -> list[Case]:
    centres, row = kind == NormKind.LAYER, shape[-1:]

    def forward_inputs() -> Tensors:
        bias = {"bias": normal(dtype, *row)} if centres else {}
        return {"x": normal(dtype, *shape), "scale": normal(dtype, *row), **bias}

    def forward(given: Tensors) -> Tensors:
        if centres:
            return {"y": functional.layer_norm(given["x"], row, given["scale"], given["bias"], EPSILON)}
        return {"y": functional.rms_norm(given["x"], row, given["scale"], EPSILON)}

    def gradient_inputs() -> Tensors:
        x = normal(dtype, *shape)
        mean = {"mean": x.float().mean(-1, keepdim=True)} if centres else {}
        inverse = ((x.float() - mean.get("mean", 0)).square().mean(-1, keepdim=True) + EPSILON).rsqrt()
        return {
            "x": x,
            "scale": normal(dtype, *row),
            "dy": normal(dtype, *shape),
            **mean,
            "inverse_deviation": inverse,
        }

    def describe_gradient(given: Tensors) -> NormGradientDesc:
        gradients = {field: one for field, one in given.items() if field.startswith("d")}
        others = {field: one for field, one in given.items() if field not in gradients}
        return described(NormGradientDesc, norm=described(NormDesc, **others, kind=kind), **gradients)

    return [
        Case(
            name,
            label(dtype, *shape),
            inputs=forward_inputs,
            describe=lambda given: described(NormDesc, **given, kind=kind, epsilon=EPSILON),
            eager=forward,
            targets=STREAMING,
        ),
        Case(
            f"{name}_gradient",
            label(dtype, *shape),
            inputs=gradient_inputs,
            describe=describe_gradient,
            eager=layer_norm_gradients if centres else rms_norm_gradients,
            expected=None
            if centres
            else lambda given: rms_norm_gradients_by_steps(
                {field: one.float() for field, one in given.items()}
            ),
            targets=GATHERING,
        ),
    ]


def cases(small: bool) -> list[Case]:
    def rows(length: int) -> Shape:
        return (5, length % 61 + 2) if small else (2**26 // length, length)

    def read_twice(pair: list[Case]) -> list[Case]:
        """A row that no multiprocessors can hold is read twice, so a copy is out of reach."""
        return [dataclasses.replace(one, targets=BESIDE_EAGER) for one in pair]

    return [
        *softmax("softmax", F16, rows(4096)),
        *softmax("softmax_f32", F32, rows(4096)),
        *softmax("softmax_short", BF16, rows(128)),
        *softmax("softmax_classes", F32, rows(10)),
        *softmax("log_softmax_vocabulary", BF16, rows(50259), logarithm=True),
        *softmax("softmax_channels", F16, (2, 21, 4, 4) if small else (12, 21, 512, 512), 1),
        *read_twice(softmax("softmax_long", F32, rows(2**22))),
        *norm("layer_norm", F16, rows(4096)),
        *norm("layer_norm_f32", F32, rows(4096)),
        *norm("layer_norm_768", BF16, rows(768)),
        *norm("rms_norm", BF16, rows(8192), NormKind.RMS),
        *norm("rms_norm_heads", BF16, rows(128), NormKind.RMS),
    ]
