"""Deep-learning kernels for the arrays of NumPy, CuPy and PyTorch.

An operation runs where its arrays are, on their framework's current stream, without copying them and without
the GIL. Shapes are in logical order, such as (N, C, H, W), and any strides that are not negative will do. The
result is a new array, or `out`. Nothing here records gradients: warpknit.torch does."""

from . import _core
from ._arrays import Int4
from ._bundles import export_bundle, load_bundle
from ._core import system_info
from ._errors import (
    CompileError,
    DeviceError,
    Error,
    InvalidError,
    MissingError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._kernel import Kernel
from ._maps import convert, map, permute  # noqa: A004
from ._reductions import histogram, mean_and_variance, pool, reduce
from ._rows import Statistics, attention, attention_gradient, norm, norm_gradient, softmax, softmax_gradient
from ._settings import Epilogue, Options
from ._sums import (
    Geometry,
    PackedFilter,
    conv,
    conv_bias_gradient,
    conv_data_gradient,
    conv_weight_gradient,
    gemm,
    pack_filter,
)

__version__ = _core.version()

__all__ = [
    "CompileError",
    "DeviceError",
    "Epilogue",
    "Error",
    "Geometry",
    "Int4",
    "InvalidError",
    "Kernel",
    "MissingError",
    "Options",
    "OutOfMemoryError",
    "PackedFilter",
    "Statistics",
    "UnsupportedError",
    "attention",
    "attention_gradient",
    "conv",
    "conv_bias_gradient",
    "conv_data_gradient",
    "conv_weight_gradient",
    "convert",
    "export_bundle",
    "gemm",
    "histogram",
    "load_bundle",
    "map",
    "mean_and_variance",
    "norm",
    "norm_gradient",
    "pack_filter",
    "permute",
    "pool",
    "reduce",
    "softmax",
    "softmax_gradient",
    "system_info",
]
