"""The settings that operations share, from their names to the C API's numbers."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from . import _core
from ._arrays import Array
from ._errors import InvalidError

PerAxis: TypeAlias = int | Sequence[int]
"""One value for all spatial axes, or one for each."""

Padding: TypeAlias = int | Sequence[int | Sequence[int]]
"""As PerAxis, but an axis may have a pair: before and after."""

Math: TypeAlias = Literal["default", "tf32", "fast-accumulate"]
MATHS = {"default": 0, "tf32": 1, "fast-accumulate": 2}

# Each with its number of parameters, in the order of wk_activation.
_ACTIVATIONS = {"none": 0, "relu": 0, "clamp": 2, "leaky-relu": 1} | dict.fromkeys(
    ["gelu", "gelu-tanh", "gelu-sigmoid", "silu", "sigmoid"], 0
)


Settings = TypeVar("Settings")


def checked(subject: str, given: object, kind: type[Settings]) -> Settings:
    if not isinstance(given, kind):
        raise InvalidError(f"{subject} is {given!r}; it must be None or a warpknit.{kind.__name__}")
    return given


def or_default(subject: str, given: Settings | None, default: Settings) -> Settings:
    return default if given is None else checked(subject, given, type(default))


def number_of(subject: str, name: str | None, numbers: Mapping[str, int]) -> int:
    """None is 0."""
    if name is not None and name not in numbers:
        raise InvalidError(f"{subject} is {name!r}; it must be one of {', '.join(numbers)}")
    return 0 if name is None else numbers[name]


@functools.lru_cache
def read_activation(text: str | None) -> tuple[int, float, float]:
    """Such as "relu", "clamp:0,6" or "leaky-relu:0.1", as on the command line."""
    name, _, rest = (text or "none").partition(":")
    number = number_of("activation", name, {known: index for index, known in enumerate(_ACTIVATIONS)})
    try:
        values = [float(value) for value in rest.split(",")] if rest else []
    except ValueError:
        values = None
    if values is None or len(values) != _ACTIVATIONS[name]:
        raise InvalidError(
            f"activation is {text!r}; {name} takes {_ACTIVATIONS[name]} number(s) after a colon"
        )
    first, second, *_ = *values, 0.0, 0.0
    return number, first, second


def _listed(given: Array) -> list[Any]:
    """The items of a sequence or an array, or else the one value."""
    is_several = (isinstance(given, Sequence) and not isinstance(given, str)) or getattr(given, "ndim", 0) > 0
    return list(given) if is_several else [given]


def per_axis(subject: str, given: PerAxis, axes: int) -> list[int]:
    try:
        values = [operator.index(value) for value in _listed(given)]
    except TypeError:
        raise InvalidError(f"{subject} is {given!r}; it must be made of whole numbers") from None
    if len(values) not in (1, axes):
        raise InvalidError(f"{subject} has {len(values)} values, but there are {axes} spatial axes")
    return values * (axes if len(values) == 1 else 1)


def read_padding(given: Padding, axes: int) -> tuple[list[int], list[int]]:
    """What goes before each axis, and what goes after."""
    pairs = [per_axis("an axis's padding", one, 2) for one in _listed(given)]
    before, after = (per_axis("padding", [pair[side] for pair in pairs], axes) for side in (0, 1))
    return before, after


@dataclass(frozen=True, kw_only=True)
class Options:
    """How an operation is planned: see wk_plan_options. The effort is by default "tune" if the environment
    has WARPKNIT_TUNE=1, and otherwise "model"."""

    effort: Literal["reuse", "model", "tune"] | None = None
    tensor_cores: Literal["auto", "require", "forbid"] | None = None
    batch_invariant: bool = False
    workspace_limit: int = 2**63 - 1
    pin: str | None = None
    compute_capability: int = 0


@functools.lru_cache
def read_options(options: Options | None) -> _core.Options | None:
    if options is None:
        return None
    checked("options", options, Options)
    return _core.Options(
        number_of("effort", options.effort, {"reuse": 1, "model": 2, "tune": 3}),
        number_of("tensor_cores", options.tensor_cores, {"auto": 1, "require": 2, "forbid": 3}),
        options.batch_invariant,
        options.workspace_limit,
        options.pin or "",
        options.compute_capability,
    )


@dataclass(frozen=True, kw_only=True)
class Epilogue:
    """out = activation(alpha * scale * sum + bias + beta * addend) * out_scale + out_zero_point.

    The bias and the scales are arrays with a value for each output channel, or with one for all. Beta is by
    default 1 if there is an addend; with beta alone, the addend is `out`.

    The activation is "none", "relu", "clamp:LOW,HIGH", "leaky-relu:SLOPE", "gelu", "gelu-tanh",
    "gelu-sigmoid", "silu" or "sigmoid". In its place there may be a C expression in `v`, on a GPU."""

    bias: Array = None
    addend: Array = None
    scale: Array = None
    out_scale: Array = None
    alpha: float = 1.0
    beta: float | None = None
    out_zero_point: int = 0
    activation: str | None = None
    expression: str | None = None


_PLAIN = Epilogue()

Ending: TypeAlias = tuple[object, ...]
"""An epilogue as binding/sums.cpp wants it."""


def layer_ending(
    bias: Array = None, addend: Array = None, scale: Array = None, activation: str | None = None
) -> Ending:
    """For PyTorch's eager calls, which have no time to make an Epilogue."""
    beta = 0.0 if addend is None else 1.0
    return bias, addend, scale, None, 1.0, beta, 0, *read_activation(activation), None


def read_epilogue(given: Epilogue | None, out: Array) -> Ending:
    epilogue = or_default("epilogue", given, _PLAIN)
    addend, beta = epilogue.addend, epilogue.beta
    if beta and addend is None and out is None:
        raise InvalidError(f"beta is {beta}, but there is neither an addend nor an out to add to")
    beta = float(addend is not None) if beta is None else beta
    arrays = epilogue.bias, addend, epilogue.scale, epilogue.out_scale
    activation = read_activation(epilogue.activation)
    return *arrays, epilogue.alpha, beta, epilogue.out_zero_point, *activation, epilogue.expression
