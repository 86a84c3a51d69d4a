"""warpknit in PyTorch: `optimize` for a whole model, and `functional` for single operations."""

from . import functional
from ._inference_layers import FusedConv
from ._optimize import Report, optimize, report
from ._quantising import QuantizedConv, quantize

__all__ = ["FusedConv", "QuantizedConv", "Report", "functional", "optimize", "quantize", "report"]
