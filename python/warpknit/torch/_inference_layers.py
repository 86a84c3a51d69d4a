"""Layers for inference. A call may add a residual and an activation, which then join the layer's kernel."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from .. import _sums
from .._settings import read_activation
from . import _fused
from ._eager import try_fused
from ._geometry import (
    Geometry,
    check_ranks,
    each_axis,
    is_channels_last,
    layer_gives_channels_last,
    output_shape,
    read_geometry,
)
from ._layers import is_taken, padded
from ._library import FLOATS, check_type

Layer: TypeAlias = Any
"""One of torch.nn's convolutions, or a FusedConv."""

_UNFUSED: dict[str, Callable[..., Tensor]] = {
    "none": lambda y: y,
    "relu": nn.functional.relu,
    "clamp": nn.functional.hardtanh,
    "leaky-relu": lambda y, slope, _: nn.functional.leaky_relu(y, slope),
    "gelu": nn.functional.gelu,
    "gelu-tanh": lambda y: nn.functional.gelu(y, approximate="tanh"),
    "gelu-sigmoid": lambda y: y * torch.sigmoid(1.702 * y),
    "silu": nn.functional.silu,
    "sigmoid": torch.sigmoid,
}


def _finish(y: Tensor, addend: object, activation: str | None) -> Tensor:
    """The epilogue by PyTorch, as for an addend that broadcasts or has another type."""
    y = y if addend is None else y + addend
    if activation is None:
        return y
    name, has_parameters, _ = activation.partition(":")
    return _UNFUSED[name](y, *(read_activation(activation)[1:] if has_parameters else ()))


def _joins(addend: object, shape: list[int], dtype: torch.dtype, x: Tensor) -> bool:
    wanted = shape, dtype, x.device
    return isinstance(addend, Tensor) and (list(addend.shape), addend.dtype, addend.device) == wanted


def _autocast_type(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype


class PackedConv(nn.Module):
    """The packed filter is made again whenever the layer is moved, cast or loaded. It is in no state_dict."""

    _s4_channels = 0

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        for name in (
            *("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups"),
            *("transposed", "output_padding", "padding_mode", "_reversed_padding_repeated_twice"),
        ):
            setattr(self, name, getattr(layer, name))
        self.register_buffer("_packed", None, persistent=False)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
        )

    def _pack(self) -> None:
        w = self.weight
        self._packed = None
        if not self.transposed and w.device.type in ("cpu", "cuda") and w.element_size() <= 4:
            array = _fused.as_array(w, self._s4_channels // self.groups)
            packed = _sums.pack_filter(array, self.groups)._data
            # A model may take its own type from next(self.buffers()).
            is_whole = w.dtype in FLOATS and len(packed) > 0 and len(packed) % w.element_size() == 0
            self._packed = packed.view(w.dtype) if is_whole else packed

    def _apply(self, *arguments: Any, **more: Any) -> nn.Module:
        super()._apply(*arguments, **more)
        self._pack()
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._pack()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._pack()

    def _convolve(
        self, x: Tensor, dtype: torch.dtype, addend: Tensor | None, activation: str | None, geometry: Geometry
    ) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, addend: Tensor | None = None, activation: str | None = None) -> Tensor:
        axes, w_shape = len(self.stride), self.weight.shape
        check_type("convolution", x.dtype)
        check_ranks(axes, x.shape, w_shape)
        if x.dim() == axes + 1:
            return _finish(self.forward(x.unsqueeze(0)).squeeze(0), addend, activation)
        x, padding = padded(self, x)
        extra = self.output_padding if self.transposed else None
        geometry = read_geometry(w_shape, self.stride, padding, self.dilation, self.groups, extra)
        dtype = _autocast_type(x)
        if addend is None or _joins(addend, output_shape(x.shape, w_shape, *geometry), dtype, x):
            return self._convolve(x, dtype, addend, activation, geometry)
        return _finish(self._convolve(x, dtype, None, None, geometry), addend, activation)


def _constant(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values, requires_grad=False)


def _folded(layer: Layer, norm: nn.modules.batchnorm._BatchNorm) -> tuple[Tensor, Tensor]:
    """The weight and the bias, in f64, of a convolution that does what both do."""
    factor = (norm.running_var.double() + norm.eps).rsqrt() * (
        1 if norm.weight is None else norm.weight.double()
    )
    bias = ((0 if layer.bias is None else layer.bias.double()) - norm.running_mean.double()) * factor
    if layer.transposed:  # whose filter is (C, K / groups, ...)
        factor = factor.view(layer.groups, -1).repeat_interleave(layer.in_channels // layer.groups, 0)
    weight = layer.weight.double() * factor[(..., *[None] * (layer.weight.dim() - factor.dim()))]
    return weight, bias if norm.bias is None else bias + norm.bias.double()


class FusedConv(PackedConv):
    """A convolution, with the batch norm that follows it, if any, folded in.

    Opaque: optimize() makes these, and the class is for finding them, as to quantize() them. Its constructor,
    attributes and state_dict may change with any release."""

    def __init__(self, layer: Layer, norm: nn.modules.batchnorm._BatchNorm | None = None) -> None:
        super().__init__(layer)
        self.weight, self.bias = layer.weight, layer.bias
        if norm is not None:
            weight, bias = _folded(layer, norm)
            self.weight = _constant(torch.empty_like(layer.weight).copy_(weight))
            self.bias = _constant(bias.to(layer.weight.dtype))
        self._settings = self.stride, self.padding, self.dilation, self.groups
        self._pack()

    def forward(self, x: Tensor, addend: Tensor | None = None, activation: str | None = None) -> Tensor:
        if not (torch.compiler.is_compiling() or self.transposed) and self.padding_mode == "zeros":
            y = try_fused(x, self.weight, self._packed, self.bias, addend, activation, self._settings)
            if y is not None:
                return y
        return super().forward(x, addend, activation)

    def _convolve(
        self, x: Tensor, dtype: torch.dtype, addend: Tensor | None, activation: str | None, geometry: Geometry
    ) -> Tensor:
        w, packed = self.weight, self._packed
        settings = activation, 0, False, layer_gives_channels_last(x, w), dtype
        if torch.is_autocast_enabled(x.device.type):
            x, w, packed = x.to(dtype), w.to(dtype), packed if w.dtype == dtype else None
        return _fused.convolution(x, w, packed, self.bias, addend, None, *settings, *geometry)


class FusedLinear(nn.Module):
    """A linear layer, with a factor for each output folded in, and with its result's axes in `order`."""

    def __init__(
        self, layer: nn.Linear, factors: Tensor | None = None, order: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.weight, self.bias, self.order = layer.weight, layer.bias, order
        if factors is not None:
            self.weight = _constant(layer.weight * factors[:, None])
            self.bias = None if layer.bias is None else _constant(layer.bias * factors)

    def _permuted(self, y: Tensor) -> Tensor:
        return y if self.order is None else y.permute(self.order)

    def forward(self, x: Tensor, addend: Tensor | None = None, activation: str | None = None) -> Tensor:
        w, bias, order = self.weight, self.bias, self.order
        if not is_taken(x):
            return _finish(self._permuted(nn.functional.linear(x, w, bias)), addend, activation)
        if addend is not None:
            shape = [*x.shape[:-1], w.shape[0]]
            shape = shape if order is None else [shape[axis] for axis in order]
            if not _joins(addend, shape, _autocast_type(x), x):
                return _finish(self._permuted(_fused.linear(x, w, bias, None, None)), addend, activation)
            if order is not None:
                addend = addend.permute([order.index(axis) for axis in range(len(order))])
        return self._permuted(_fused.linear(x, w, bias, addend, activation))


class MaxPool2d(nn.MaxPool2d):
    """It has no gradient, and so no need of PyTorch's indices."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_taken(input) or input.dim() != 4:
            return super().forward(input)
        names = "kernel_size", "stride", "padding", "dilation"
        settings = [each_axis(name, getattr(self, name), 2) for name in names]
        return _fused.max_pool(input, is_channels_last(input), *settings)


class NormThenActivation(nn.BatchNorm2d):
    """timm's BatchNormAct2d, in steps that can be fused."""

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.drop(self.norm(input)))

    @classmethod
    def take_over(cls, module: nn.Module) -> None:
        if f"{type(module).__module__}.{type(module).__name__}" == "timm.layers.norm_act.BatchNormAct2d":
            module.norm = nn.BatchNorm2d(module.num_features, module.eps, affine=False).eval()
            for name in ("weight", "bias", "running_mean", "running_var"):
                setattr(module.norm, name, getattr(module, name))
            module.__class__ = cls
