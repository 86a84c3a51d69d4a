"""A trained convolution in 8 or 4 bits."""

from typing import Literal

import torch
from torch import Tensor, nn

from .._errors import InvalidError, UnsupportedError
from . import _fused
from ._geometry import Geometry, is_channels_last
from ._inference_layers import FusedConv, Layer, PackedConv

# For each type, that of its tensors and its largest magnitude.
_QUANTISED = {"s8": (torch.int8, 127), "f8e4m3": (torch.float8_e4m3fn, 448), "s4": (torch.uint8, 7)}


class QuantizedConv(PackedConv):
    """A convolution that quantises its input, multiplies in 8 or 4 bits, and gives the input's type again.

    Opaque: quantize() makes one, which is called as the layer was. Its constructor, attributes and state_dict
    may change with any release."""

    def __init__(self, layer: Layer, input_range: float, dtype: str, fast_accumulate: bool) -> None:
        super().__init__(layer)
        self._quantised_type, largest = _QUANTISED[dtype]
        self._s4_channels, self._fast_accumulate = layer.in_channels * (dtype == "s4"), fast_accumulate
        w, self._channels_last = layer.weight.detach().float(), is_channels_last(layer.weight)
        ranges = w.abs().amax(tuple(range(1, w.dim())), keepdim=True)
        steps = torch.where(ranges > 0, ranges / largest, 1)
        # As bytes, which no cast of the model touches.
        self.register_buffer(
            "_weight_bytes", _fused.quantize(w, 1 / steps, self._quantised_type).view(torch.uint8)
        )
        factors = [steps.new_full([1], largest / input_range), steps.flatten() * (input_range / largest)]
        factors.append(
            torch.zeros_like(factors[1]) if layer.bias is None else layer.bias.detach().float().clone()
        )
        for name, values in zip(("input_factor", "scale", "bias"), factors, strict=True):
            self.register_buffer(f"_{name}_bytes", values.view(torch.uint8))
        self._pack()

    @property
    def weight(self) -> Tensor:
        return self._weight_bytes.view(self._quantised_type)

    def _convolve(
        self, x: Tensor, dtype: torch.dtype, addend: Tensor | None, activation: str | None, geometry: Geometry
    ) -> Tensor:
        factor, scale, bias = (
            one.view(torch.float32) for one in (self._input_factor_bytes, self._scale_bytes, self._bias_bytes)
        )
        tensors = (
            _fused.quantize(x, factor, self._quantised_type),
            self.weight,
            self._packed,
            bias,
            addend,
            scale,
        )
        channels_last = x.dim() > 3 and (self._channels_last or is_channels_last(x))
        settings = activation, self._s4_channels, self._fast_accumulate, channels_last, dtype
        return _fused.convolution(*tensors, *settings, *geometry)


def quantize(
    layer: Layer,
    inputs: Tensor | float,
    dtype: Literal["s8", "f8e4m3", "s4"] = "s8",
    *,
    fast_accumulate: bool = False,
) -> QuantizedConv:
    """A trained convolution in 8 or 4 bits, with a scale for each filter and one for the input.

    `inputs` is a sample of what the layer is given, or the magnitude beyond which inputs may saturate."""
    if dtype not in _QUANTISED:
        raise InvalidError(f"quantize: dtype is {dtype!r}; it must be one of {', '.join(_QUANTISED)}")
    if not isinstance(layer, nn.modules.conv._ConvNd | FusedConv) or layer.transposed:
        raise UnsupportedError(f"quantize: it takes a convolution that is not transposed, not {layer}")
    input_range = float(inputs.detach().abs().max() if isinstance(inputs, Tensor) else inputs)
    if not 0 < input_range < float("inf"):
        raise InvalidError(f"quantize: the inputs reach {input_range}; that must be finite and above 0")
    return QuantizedConv(layer, input_range, dtype, fast_accumulate).eval()
