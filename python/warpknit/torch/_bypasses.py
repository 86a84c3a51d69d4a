"""Layers whose parent uses their weights without calling them, so that replacing them would do nothing."""

import dis
import functools
import inspect
from collections.abc import Iterator

from torch import nn

_FAST_PATH = "the fast path of PyTorch's TransformerEncoderLayer"


def _uses(member: object) -> Iterator[tuple[str, list[str]]]:
    """For each `self.a.b.c` of a method or a property, "a" and ["b", "c"]."""
    function = member.fget if isinstance(member, property) else member
    codes = [inspect.unwrap(function).__code__] if inspect.isfunction(function) else []
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        chain: list[str] | None = None
        for step in dis.get_instructions(code):
            if chain is not None and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chain.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                if chain:
                    yield chain[0], chain[1:]
                last = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
                chain = [] if last == "self" else None


@functools.lru_cache
def _only_read(kind: type) -> set[str]:
    """The children whose weight the forward pass takes, and that no method calls or hands on."""
    read = {child for child, rest in _uses(getattr(kind, "forward", None)) if rest == ["weight"]}
    for base in kind.__mro__ if read else ():
        for name, member in vars(base).items():
            if name != "__init__":
                read -= {child for child, rest in _uses(member) if rest in ([], ["forward"])}
    return read


def _has_fast_path(layer: nn.Module) -> bool:
    """What PyTorch asks of the layer itself. The rest depends on the call."""
    if not isinstance(layer, nn.TransformerEncoderLayer) or not isinstance(
        layer.self_attn, nn.MultiheadAttention
    ):
        return False
    attention = layer.self_attn
    return bool(
        attention.batch_first
        and attention.in_proj_bias is not None
        and attention.num_heads % 2 == 0
        and layer.activation_relu_or_gelu
        and not any(one._forward_hooks or one._forward_pre_hooks for one in layer.modules())
    )


def find_bypassed(model: nn.Module, for_inference: bool) -> tuple[dict[nn.Module, str], dict[nn.Module, str]]:
    """The layers to leave, each with the reason, and those that only some calls pass by, each with a note."""
    always: dict[nn.Module, str] = {}
    at_times: dict[nn.Module, str] = {}
    for parent in model.modules():
        is_fast = _has_fast_path(parent)
        for name, child in parent.named_children():
            if name in _only_read(type(parent)):  # type: ignore[arg-type]
                always[child] = f"{type(parent).__name__} uses its weights without calling it"
            elif is_fast and for_inference and type(parent).forward is nn.TransformerEncoderLayer.forward:
                always[child] = f"{_FAST_PATH} does its work"
            elif is_fast:
                at_times[child] = f", except on {_FAST_PATH} (after eval, without gradients)"
    return always, at_times
