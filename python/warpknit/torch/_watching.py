"""Watches a model's Python while it is traced, for what the stand-ins for its tensors cannot notice."""

import builtins
import copy
import dis
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import BuiltinMethodType, CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode


class UntraceableError(Exception):
    pass


_TRUSTED_PACKAGES = {"torch", "warpknit", *sys.stdlib_module_names}
_CHANCE_AND_TIME = ("random.", "_random.", "numpy.random.", "secrets.", "uuid.", "time.", "datetime.")
_SETTINGS = (
    *("is_grad_enabled", "is_inference_mode_enabled", "is_autocast_enabled", "is_autocast_cpu_enabled"),
    *("get_autocast_dtype", "get_autocast_cpu_dtype", "get_autocast_gpu_dtype"),
    *("get_default_dtype", "get_default_device"),
)
_REFUSED_FUNCTIONS = {
    **{id(one): "it asks for a value's type" for one in (type, callable, torch.jit.isinstance)},
    **{id(getattr(torch, name)): f"it calls {name}" for name in _SETTINGS if hasattr(torch, name)},
    id(torch.cuda.current_device): "it calls current_device",
    id(id): "it compares by identity",
    id(print): "it prints",
}
_REFUSED_INSTRUCTIONS = {
    **dict.fromkeys(["STORE_GLOBAL", "DELETE_GLOBAL"], "it sets a global variable"),
    **dict.fromkeys(["STORE_ATTR", "DELETE_ATTR"], "it sets an attribute"),
    **dict.fromkeys(["MATCH_SEQUENCE", "MATCH_MAPPING"], "it asks for a value's type"),
}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def _is_the_models(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _TRUSTED_PACKAGES


def is_probing(frame: FrameType) -> bool:
    """Whether the model wants an attribute by hasattr() or getattr(), and so may expect there is none."""
    return _is_the_models(frame) and dis.opname[frame.f_code.co_code[frame.f_lasti]] not in _ATTRIBUTE_LOADS


def _is_a(value: object, kind: type) -> bool:
    """isinstance() would ask a stand-in for its class."""
    return issubclass(type(value), kind)


def _holds(value: Any, kind: type, depth: int = 3) -> bool:
    if depth and (_is_a(value, list) or _is_a(value, tuple)):
        return any(_holds(one, kind, depth - 1) for one in value)
    return _is_a(value, kind)


def _home(value: Any) -> str:
    """The module that an object or a function comes from."""
    if type(value) is BuiltinMethodType and value.__self__ is not None:
        value = value.__self__
    if _is_a(value, ModuleType):
        return value.__name__
    return str(
        value.__module__ if callable(value) and hasattr(value, "__module__") else type(value).__module__
    )


def _attribute(owner: object, name: str) -> object:
    """None where it would take the model's code to find."""
    if _is_a(owner, nn.Module) and name in vars(owner)["_modules"]:
        return vars(owner)["_modules"][name]
    return inspect.getattr_static(owner, name, None)


def _items(container: Any) -> list[int]:
    return [*map(id, container), *map(id, container.values() if isinstance(container, dict) else ())]


class Watcher(TorchFunctionMode):
    """Raises UntraceableError before a line or a call whose outcome a graph would fix for good."""

    def __init__(self, may_be_none: Callable[[fx.Node], bool]) -> None:
        super().__init__()
        self.may_be_none = may_be_none
        self.lines: dict[CodeType, dict[int | None, list[dis.Instruction]]] = {}
        self.cells: set[str] = set()  # the pass's own variables that inner functions see
        self.containers: dict[int, tuple[Any, Any]] = {}  # that outlive the pass, each with a copy

    @contextmanager
    def watching(self) -> Iterator[None]:
        earlier = sys.gettrace()
        try:
            with self:
                sys.settrace(self.on_call)
                yield
        finally:
            sys.settrace(earlier)
            changed = [pair for pair in self.containers.values() if _items(pair[0]) != _items(pair[1])]
            for container, original in changed:  # or the user would find stand-ins there
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(original)
        if changed:
            raise UntraceableError("it changes its module, or a list or a dict that outlives it")

    def __torch_function__(
        self, function: Any, _types: object, arguments: Sequence[object] = (), keywords: Any = None
    ) -> object:
        """A graph has no step for work on real tensors, such as those of parameters()."""
        given = *arguments, *(keywords or {}).values()
        is_recorded = _holds(given, fx.Proxy)
        if not is_recorded and _holds(given, Tensor):
            raise UntraceableError("it reads a tensor that is no named parameter or buffer")
        result = function(*arguments, **(keywords or {}))
        if not is_recorded and _holds(result, Tensor):
            raise UntraceableError("it makes a random or a constant tensor")
        return result

    def on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        code, caller = frame.f_code, frame.f_back
        if not _is_the_models(frame):
            return None
        if not (caller and caller.f_code in self.lines) and not _holds([*frame.f_locals.values()], fx.Proxy):
            return None  # such as an import hook
        if code not in self.lines:
            steps = list(dis.get_instructions(code))
            if any(step.opname in ("POP_EXCEPT", "SETUP_FINALLY") for step in steps):
                raise UntraceableError("it has a `with` or a `try`, as when it sets autocast")
            numbers = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
            self.lines[code] = {}
            for step in steps:
                if step.opname != "EXTENDED_ARG":
                    self.lines[code].setdefault(numbers.get(step.offset), []).append(step)
            self.cells.update(code.co_cellvars)
        return self.on_line

    def on_line(self, frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line":
            steps = self.lines[frame.f_code].get(frame.f_lineno, [])
            self.check_instructions(frame, steps)
            tests_none = any(step.opname == "IS_OP" or step.opname.endswith("NONE") for step in steps)
            for value, is_local in self.named_values(frame, steps):
                self.check_value(value, is_local, tests_none)
        return self.on_line

    def check_instructions(self, frame: FrameType, steps: list[dis.Instruction]) -> None:
        follows_none = False
        for step in steps:
            if step.opname == "IS_OP" and not follows_none:
                raise UntraceableError("it compares by identity")
            follows_none = step.opname == "LOAD_CONST" and step.argval is None
            if step.opname == "STORE_DEREF" and step.argval not in self.cells:
                raise UntraceableError("it sets a nonlocal variable")
            if step.opname in _REFUSED_INSTRUCTIONS and frame.f_code.co_name != "__init__":
                raise UntraceableError(_REFUSED_INSTRUCTIONS[step.opname])

    def named_values(self, frame: FrameType, steps: list[dis.Instruction]) -> Iterator[tuple[object, bool]]:
        """Those of the variables and their attributes, each with whether it is a variable of the pass."""
        value: object = None
        variables = frame.f_locals
        for step in steps:
            if step.opname in _ATTRIBUTE_LOADS:
                yield (value := _attribute(value, step.argval)), False
            elif step.opname == "LOAD_GLOBAL":
                yield (value := frame.f_globals.get(step.argval, vars(builtins).get(step.argval))), False
            elif step.opname == "LOAD_DEREF":
                yield (value := variables.get(step.argval)), step.argval in self.cells
            elif "LOAD_FAST" in step.opname:  # which from Python 3.13 may name two
                for name in step.argval if isinstance(step.argval, tuple) else [step.argval]:
                    yield (value := variables.get(name)), True
            else:
                value = None

    def check_value(self, value: Any, is_local: bool, tests_none: bool) -> None:
        if _is_a(value, fx.Proxy):
            if tests_none and "node" in vars(value) and self.may_be_none(value.node):
                raise UntraceableError("it asks whether a result is None")
        elif id(value) in _REFUSED_FUNCTIONS:
            raise UntraceableError(_REFUSED_FUNCTIONS[id(value)])
        elif f"{_home(value)}.".startswith(_CHANCE_AND_TIME):
            raise UntraceableError("it draws a random number or reads the clock")
        elif not is_local and isinstance(value, list | dict | set) and id(value) not in self.containers:
            self.containers[id(value)] = value, copy.copy(value)
