"""The graphs of a model's forward passes, where a trace can be trusted, and a forward pass from a graph."""

import functools
import importlib
import inspect
import operator
import random
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NoReturn

import torch
from torch import fx, nn

from ._copying import copy_modules
from ._inference_layers import NormThenActivation
from ._watching import UntraceableError, Watcher, is_probing

_IN_PLACE = [
    getattr(operator, f"i{name}")
    for name in (
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    )
]


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _refuse_the_model(asker: FrameType, reason: str) -> None:
    """fx itself may ask anything."""
    if not asker.f_globals.get("__name__", "").startswith(("torch.", __package__)):
        raise UntraceableError(reason)


class _Value(fx.Proxy):
    """It refuses the questions that fx's own would answer as if for no tensor."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        _refuse_the_model(sys._getframe(1), "it asks for a value's type")
        return type(self)

    def __hash__(self) -> int:
        _refuse_the_model(sys._getframe(1), "it looks a value up in a set or a dict")
        return id(self)

    def __repr__(self) -> str:
        if "_assert" not in (asker := sys._getframe(1)).f_code.co_names:  # whose message changes no result
            _refuse_the_model(asker, "it makes text of a value")
        return "?"

    @property
    def keys(self) -> NoReturn:
        raise UntraceableError("it takes a value for a dict")

    def __getattr__(self, name: str) -> fx.Proxy:
        if name == "grad" or (not name.startswith("__") and is_probing(sys._getframe(1))):
            raise UntraceableError(f"it asks whether a value has {name}")
        if inspect.isdatadescriptor(getattr(torch.Tensor, name, None)):  # fx would read it only where used
            return self.tracer.create_proxy("call_function", getattr, (self, name), {})
        return _Attribute(self, name)


class _Attribute(_Value, fx.proxy.Attribute):
    pass


def _in_place(function: Callable[..., object]) -> Callable[..., object]:
    return lambda self, other: self.tracer.create_proxy("call_function", function, (self, other), {})


for _function in _IN_PLACE:  # fx would take `a += b` for `a = a + b`
    setattr(_Value, f"__{_function.__name__}__", _in_place(_function))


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

    def create_arg(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, dict | list) and kind.__module__ not in (
            "builtins",
            "torch.fx.immutable_collections",
        ):
            raise UntraceableError(f"its {kind.__name__} would become a plain dict or list")
        # The graph's source would spell NumPy's float by a name that it lacks.
        return super().create_arg(float(value) if issubclass(kind, float) else value)

    def may_be_none(self, node: fx.Node) -> bool:
        if node.op == "call_module":
            return not _is_layer(self.root.get_submodule(node.target))
        return node.target in (getattr, operator.getitem)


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
    tracer = _Tracer({name for name, inner in module.named_modules() if inner in chains})
    try:
        with Watcher(tracer.may_be_none).watching():
            graph = tracer.trace(stand_in)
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


def _update(name: str, value: object, other: object) -> object:
    return getattr(operator, name)(value, other)


def replace_forward(module: nn.Module, graph: fx.Graph) -> None:
    for node in graph.nodes:
        # fx writes `a += b`, which for a number or a shape would also change `a` for its other users.
        if node.target in _IN_PLACE and len(node.args[0].users) > 1:
            node.target, node.args = _update, (node.target.__name__, *node.args)
    code = graph.python_code("self")
    modules = {name: one.__name__ for name, one in code.globals.items() if isinstance(one, ModuleType)}
    values = {name: one for name, one in code.globals.items() if name not in modules and name in code.src}
    module.forward = functools.partial(_Code(code.src, values, modules), module)
