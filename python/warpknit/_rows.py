"""Softmax, the norms and attention, each with its gradient."""

from typing import Literal, NamedTuple, TypeAlias

from . import _core
from ._arrays import Array, Dtype, empty, empty_like, framework_of, order_of
from ._errors import InvalidError
from ._settings import Options, number_of, read_options

NormKind: TypeAlias = Literal["layer", "rms"]
_NORMS = {"layer": 0, "rms": 1}


def softmax(
    x: Array,
    axis: int = -1,
    *,
    log: bool = False,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """With `log`, the logarithm of the softmax."""
    out = empty_like(x, dtype) if out is None else out
    _core.softmax(framework_of(x), read_options(options), x, out, axis, log)
    return out


def softmax_gradient(
    y: Array,
    dy: Array,
    axis: int = -1,
    *,
    log: bool = False,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """The gradient of softmax's x, from its result y."""
    out = empty_like(y, dtype) if out is None else out
    _core.softmax_gradient(framework_of(y), read_options(options), y, dy, out, axis, log)
    return out


class Statistics(NamedTuple):
    """Of each row, in f32. An RMS norm has no mean."""

    mean: Array
    inverse_deviation: Array


def norm(
    x: Array,
    scale: Array = None,
    bias: Array = None,
    *,
    kind: NormKind = "layer",
    axis: int = -1,
    epsilon: float = 1e-5,
    return_statistics: bool = False,
    dtype: Dtype = None,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """Normalises each row, which spans the axes from `axis` to the last.

    With `return_statistics` the result is a pair, whose second part is for norm_gradient."""
    out, kept = empty_like(x, dtype) if out is None else out, Statistics(None, None)
    if return_statistics:
        rows = x.shape[:axis]
        kept = Statistics(empty(x, rows, "f32") if kind == "layer" else None, empty(x, rows, "f32"))
    number = number_of("kind", kind, _NORMS)
    _core.norm(framework_of(x), read_options(options), number, axis, epsilon, x, scale, bias, out, *kept)
    return (out, kept) if return_statistics else out


def norm_gradient(
    x: Array,
    dy: Array,
    statistics: Statistics,
    scale: Array = None,
    *,
    axis: int = -1,
    options: Options | None = None,
) -> tuple[Array, Array, Array]:
    """The gradients of norm's x, scale and bias. The last two have a row's shape, and are f32."""
    gradients = empty_like(x), empty(x, x.shape[axis:], "f32"), empty(x, x.shape[axis:], "f32")
    number = _NORMS["rms" if statistics.mean is None else "layer"]
    _core.norm_gradient(
        framework_of(x), read_options(options), number, axis, x, scale, *statistics, dy, *gradients
    )
    return gradients


def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    return_log_sum_exp: bool = False,
    out: Array = None,
    options: Options | None = None,
) -> Array:
    """Each array is (batch, heads, length, head size), with any strides. There may be fewer key heads.

    With `return_log_sum_exp` the result is a pair, whose second part is for attention_gradient."""
    framework = framework_of(query)
    if len(query.shape) != 4 or len(value.shape) != 4:
        raise InvalidError(
            f"attention: query has shape {tuple(query.shape)} and value {tuple(value.shape)}; "
            "each needs 4 axes"
        )
    if out is None:
        out = empty(query, (*query.shape[:3], value.shape[3]), order=order_of(query))
    kept = empty(query, query.shape[:3], "f32") if return_log_sum_exp else None
    _core.attention(framework, read_options(options), query, key, value, mask, causal, scale, out, kept, None)
    return (out, kept) if return_log_sum_exp else out


def attention_gradient(
    query: Array,
    key: Array,
    value: Array,
    y: Array,
    log_sum_exp: Array,
    dy: Array,
    mask: Array = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    options: Options | None = None,
) -> tuple[Array, Array, Array]:
    """The gradients of attention's query, key and value, from both of its results."""
    gradients = empty_like(query), empty_like(key), empty_like(value)
    _core.attention(
        framework_of(query),
        read_options(options),
        *(query, key, value, mask, causal, scale, y, log_sum_exp, (dy, *gradients)),
    )
    return gradients
