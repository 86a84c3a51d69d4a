"""Defining an operator in the private namespace torch.ops.warpknit, and calling it."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _dispatch_tls_local_include_set, _is_torch_function_mode_enabled
from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling

from .._arrays import PyTorch
from .._errors import UnsupportedError

Context: TypeAlias = Any
"""What autograd hands to a backward function."""

FRAMEWORK = PyTorch("torch")
FLOATS = (torch.float32, torch.float16, torch.bfloat16)

_LIBRARY = torch.library.Library("warpknit", "DEF")
_KEY, _KEYS = torch._C.DispatchKey, torch._C.DispatchKeySet
_AUTOCAST_KEYS = {"cpu": _KEY.AutocastCPU, "cuda": _KEY.AutocastCUDA}
_UNUSUAL_KEYS = ~(_KEYS(_KEY.BackendSelect) | _KEYS(_KEY.ADInplaceOrView)).raw_repr()
_PLAIN_TYPES = {Tensor, torch.nn.Parameter, type(None)}


def is_unwatched(*tensors: Any) -> bool:
    """Whether the dispatcher would do no more than autocast, autograd and the kernel. Its way into Python and
    back takes several times as long as a launch, so it is then passed by."""
    return (
        not is_compiling()
        and _PLAIN_TYPES.issuperset(map(type, tensors))
        and (tensors[0].is_cuda or tensors[0].is_cpu)
        and not _dispatch_tls_local_include_set().raw_repr() & _UNUSUAL_KEYS  # modes, vmap, tracing
        and not _is_torch_function_mode_enabled()
        and not profiler._is_profiler_enabled
        and forward_ad._current_level < 0
    )


def is_recorded(*tensors: Tensor | None) -> bool:
    """By autograd."""
    return torch.is_grad_enabled() and _any_requires_grad(*tensors)


def lowered(dtype: torch.dtype, tensors: Sequence[Any]) -> list[Any]:
    """As autocast casts the inputs of a product."""
    return [one.to(dtype) if one is not None and one.dtype in FLOATS else one for one in tensors]


def only_wanted(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    return tuple(one if each else None for one, each in zip(gradients, wanted, strict=True))


class Operator:
    """`make_outputs` takes the operator's arguments, and also serves tracing, so a traced output has the
    strides of the real one. `compute` takes its result and then the arguments. Tensors come first."""

    def __init__(self, schema: str, make_outputs: Callable[..., Any], compute: Callable[..., None]) -> None:
        self._make_outputs, self._compute = make_outputs, compute
        self._tensor_count = schema.partition("->")[0].count("Tensor")
        name = _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        for key in ("CPU", "CUDA"):
            _LIBRARY.impl(name, self._run, key)
        torch.library.register_fake(f"warpknit::{name}", make_outputs, lib=_LIBRARY)
        self._registered = getattr(torch.ops.warpknit, name).default

    def _run(self, *arguments: object) -> Any:
        outputs = self._make_outputs(*arguments)
        self._compute(outputs, *arguments)
        return outputs

    def __call__(self, *arguments: Any) -> Any:
        tensors = arguments[: self._tensor_count]
        if is_unwatched(*tensors) and not is_recorded(*tensors) and not torch._C._is_any_autocast_enabled():
            return self._run(*arguments)
        if forward_ad._current_level >= 0:  # PyTorch would drop the tangents without a word
            raise UnsupportedError("warpknit's operators have no forward-mode derivatives")
        return self._registered(*arguments)

    def differentiate(self, backward: Callable[..., object], setup: Callable[..., None] | None) -> None:
        torch.library.register_autograd(self._registered, backward, setup_context=setup, lib=_LIBRARY)

    def refuse_gradients(self, reason: str) -> None:
        """PyTorch would otherwise warn, and go on with gradients of zero."""

        def backward(*_: object) -> NoReturn:
            raise UnsupportedError(reason)

        self.differentiate(backward, None)

    def on_autocast(self, device: str, change: Callable[..., Sequence[object]]) -> None:
        """Under autocast, `change` takes autocast's type and the arguments, and gives those to use."""
        key = _AUTOCAST_KEYS[device]
        keys = _KEYS(key)

        def kernel(*arguments: object) -> object:
            with torch._C._ExcludeDispatchKeyGuard(keys):
                return self._registered(*change(torch.get_autocast_dtype(device), *arguments))

        _LIBRARY.impl(self._registered, kernel, key.name)

    def lower_on_autocast(self) -> None:
        count = self._tensor_count
        for device in _AUTOCAST_KEYS:
            self.on_autocast(device, lambda dtype, *given: [*lowered(dtype, given[:count]), *given[count:]])


def allows_tf32(for_convolution: bool) -> bool:
    if hasattr(torch._C, "_get_fp32_precision_getter"):  # whose settings make the older ones raise when read
        setting: str = torch._C._get_fp32_precision_getter("cuda", "conv" if for_convolution else "matmul")
        return setting == "tf32"
    return bool((torch.backends.cudnn if for_convolution else torch.backends.cuda.matmul).allow_tf32)


def math_of(x: Tensor, for_convolution: bool) -> int:
    """WK_MATH_TF32 where PyTorch's own settings allow it."""
    return int(x.dtype is torch.float32 and x.is_cuda and allows_tf32(for_convolution))


def check_type(name: str, dtype: torch.dtype) -> None:
    if dtype not in FLOATS:
        raise UnsupportedError(f"warpknit's {name} takes float32, float16 and bfloat16, not {dtype}")
