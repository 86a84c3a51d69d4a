"""The graphs of a model's forward passes, where a trace can be trusted, and a forward pass from a graph."""

import functools
import importlib
import inspect
import operator
import random
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import fx, nn

from ._copying import copy_modules
from ._inference_layers import NormThenActivation


class UntraceableError(Exception):
    pass


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _in_place(function: Callable[..., object]) -> Callable[..., object]:
    return lambda self, other: self.tracer.create_proxy("call_function", function, (self, other), {})


class _Value(fx.Proxy):
    """fx would take `a += b` for `a = a + b`, and answer the model's isinstance() as if for no tensor."""

    __iadd__, __isub__, __imul__, __itruediv__ = map(
        _in_place, (operator.iadd, operator.isub, operator.imul, operator.itruediv)
    )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        asker = sys._getframe(1)
        if not asker.f_globals["__name__"].startswith(("torch.", __package__)):
            raise UntraceableError("it asks for a value's type")
        return _Value


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return int(torch.autocast_decrement_nesting())


class _Tracer(fx.Tracer):
    """It looks into the children that are named."""

    proxy_buffer_attributes = True  # or a change to one would happen once, now

    def __init__(self, opened: set[str]) -> None:
        super().__init__()
        self.opened, self.depth = opened, _autocast_depth()

    def is_leaf_module(self, _module: nn.Module, name: str) -> bool:
        return name not in self.opened

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if _autocast_depth() != self.depth:
            raise UntraceableError("it sets autocast")
        node.type = None
        return _Value(node, self)


def _state(model: nn.Module) -> dict[tuple[str, str], tuple[int, int]]:
    return {
        (path, name): (id(value), len(value) if isinstance(value, list | dict | set) else 0)
        for path, module in model.named_modules()
        for name, value in [*vars(module).items(), *module._buffers.items()]
    }


def _trace(module: nn.Module, chains: set[nn.Module]) -> fx.Graph:
    """Raises UntraceableError with the reason."""
    parameters: list[Any] = list(inspect.signature(module.forward).parameters.values())
    if len(parameters) != 1 or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        raise UntraceableError("it takes other arguments than one input")  # which a trace would fix for good
    if "forward" in vars(module) or parameters[0].default is not inspect.Parameter.empty:
        raise UntraceableError("it is not its class's own, or its input is optional")
    stand_in = copy_modules(module)
    before = _state(stand_in), random.getstate()
    try:
        graph = _Tracer({name for name, inner in module.named_modules() if inner in chains}).trace(stand_in)
    except Exception as error:  # the model's own code runs here, and may raise anything
        raise UntraceableError(str(error).splitlines()[0] if str(error) else type(error).__name__) from error
    if (_state(stand_in), random.getstate()) != before:
        raise UntraceableError("it changes its module, draws a random number or makes a constant tensor")
    return graph


def _is_layer(module: nn.Module) -> bool:
    """One of PyTorch's or ours, or a container that is never called."""
    if isinstance(module, torch.jit.ScriptModule):
        return True
    forward = type(module).forward
    home = getattr(forward, "__module__", None) or "torch."
    return forward not in (nn.Sequential.forward, NormThenActivation.forward) and home.startswith(
        ("torch.", __package__)
    )


def trace_all(model: nn.Module) -> dict[nn.Module, fx.Graph | UntraceableError]:
    """For each module that is no plain layer. A graph holds the steps of those children that are chains, as a
    sequence is. Any other child is one step, and has a graph of its own."""
    graphs: dict[nn.Module, fx.Graph | UntraceableError] = {}
    chains: set[nn.Module] = set()

    def visit(module: nn.Module) -> None:
        for child in module.children():
            visit(child)
        if module in graphs or _is_layer(module):
            return
        try:
            graph = graphs[module] = _trace(module, chains)
        except UntraceableError as reason:
            graphs[module] = reason
            return
        if not has_hooks(module) and all(len(node.users) <= 1 for node in graph.nodes):
            chains.add(module)

    visit(model)
    return graphs


class _Code:
    """A function that can be pickled, as its source and the names that it uses."""

    def __init__(self, source: str, values: dict[str, Any], modules: dict[str, str]) -> None:
        self.parts = source, values, modules
        names: dict[str, Any] = dict(values)
        names |= {name: importlib.import_module(path) for name, path in modules.items()}
        exec(source, names)
        self.function = names["forward"]

    def __call__(self, *arguments: object, **keywords: object) -> object:
        return self.function(*arguments, **keywords)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Code, self.parts


def replace_forward(module: nn.Module, graph: fx.Graph) -> None:
    code = graph.python_code("self")
    modules = {name: one.__name__ for name, one in code.globals.items() if isinstance(one, ModuleType)}
    values = {name: one for name, one in code.globals.items() if name not in modules and name in code.src}
    module.forward = functools.partial(_Code(code.src, values, modules), module)
