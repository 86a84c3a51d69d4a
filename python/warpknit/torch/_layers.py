"""torch.nn's layers with another forward pass. Each keeps its parameters, and so its state_dict, and lays
out its result as PyTorch does.

Input of a type or on a device that warpknit lacks goes to PyTorch's own forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import functional
from ._eager import convolve
from ._library import FLOATS
from ._rows import apply_norm, apply_softmax


def is_taken(x: Tensor) -> bool:
    return x.dtype in FLOATS and (x.is_cuda or x.is_cpu) and not x.is_nested and x.layout == torch.strided


def _takes_rows(x: Tensor) -> bool:
    """Autocast has these layers give float32, only for the next to cast that down. The compiler's own kernel
    does both in one pass."""
    return is_taken(x) and not (torch.compiler.is_compiling() and torch.is_autocast_enabled(x.device.type))


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if not _takes_rows(input):
        return nn.functional.layer_norm(input, normalized_shape, weight, bias, eps)
    return apply_norm(input, normalized_shape, weight, bias, eps, rms=False, contiguous=True)


def padded(layer: Any, x: Tensor) -> tuple[Tensor, Any]:
    """The input of a convolution with any padding that is not of zeros, and the padding that is left."""
    if layer.padding_mode == "zeros":
        return x, layer.padding
    return nn.functional.pad(x, layer._reversed_padding_repeated_twice, mode=layer.padding_mode), 0


class _Conv(nn.modules.conv._ConvNd):
    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not is_taken(x):
            return super()._conv_forward(x, weight, bias)
        x, padding = padded(self, x)
        settings = self.stride, padding, self.dilation, self.groups
        return convolve(len(self.stride), x, weight, bias, *settings, as_layer=True)


class _ConvTranspose(nn.modules.conv._ConvTransposeNd):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not is_taken(input):
            return super().forward(input, output_size)
        axes, geometry = len(self.stride), (self.stride, self.padding)
        extra = self._output_padding(input, output_size, *geometry, self.kernel_size, axes, self.dilation)
        settings = *geometry, self.dilation, self.groups, extra
        return convolve(axes, input, self.weight, self.bias, *settings, as_layer=True)


class Conv1d(_Conv, nn.Conv1d):
    pass


class Conv2d(_Conv, nn.Conv2d):
    pass


class Conv3d(_Conv, nn.Conv3d):
    pass


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    pass


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    pass


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    pass


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias) if is_taken(input) else super().forward(input)


class Softmax(nn.Softmax):
    def forward(self, input: Tensor) -> Tensor:
        if not _takes_rows(input):
            return super().forward(input)
        return apply_softmax(input, self.dim, None, contiguous=True)


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        if not _takes_rows(x):
            return super().forward(x)
        return apply_norm(x, self.normalized_shape, self.weight, None, self.eps, rms=True, contiguous=True)


CONVOLUTIONS = (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)

# For each of PyTorch's classes, ours.
REPLACEMENTS: dict[type, type] = {
    getattr(nn, ours.__name__): ours for ours in (*CONVOLUTIONS, Linear, Softmax, LayerNorm, RMSNorm)
}
