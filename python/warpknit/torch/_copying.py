"""A copy of a model's modules that shares all else with the original."""

import copy
from functools import partial
from types import MethodType

import torch
from torch import jit, nn


def _plain_modules(model: nn.Module) -> list[nn.Module]:
    """A scripted one keeps its state in C++."""
    return [module for module in model.modules() if not isinstance(module, jit.ScriptModule)]


def copy_modules(model: nn.Module) -> nn.Module:
    """copy.deepcopy would also copy the objects behind hooks, which would then report to nobody."""
    copies = {id(module): object.__new__(type(module)) for module in _plain_modules(model)}

    def moved(value: object) -> object:
        if isinstance(value, MethodType) and id(value.__self__) in copies:
            return MethodType(value.__func__, copies[id(value.__self__)])
        if type(value) is partial:
            return partial(value.func, *map(moved, value.args), **value.keywords)
        return copies.get(id(value), value)

    def copied(value: object) -> object:
        if isinstance(value, dict):
            made = copy.copy(value)
            made.update({key: moved(item) for key, item in value.items()})
            return made
        if type(value) is list or type(value) is set:
            return type(value)(map(moved, value))
        return moved(value)

    for module in _plain_modules(model):
        vars(copies[id(module)]).update({name: copied(value) for name, value in vars(module).items()})
        vars(copies[id(module)]).pop("_compiled_call_impl", None)  # which would call the original
    return copies[id(model)]


def unshare_tensors(model: nn.Module) -> None:
    """Gives a copy parameters and buffers of its own. Those that were tied stay so."""
    memo: dict[int, object] = {}
    for module in _plain_modules(model):
        for tensors in (module._parameters, module._buffers):
            tensors.update({name: copy.deepcopy(one, memo) for name, one in tensors.items()})
        for name, child in module._modules.items():
            if isinstance(child, jit.ScriptModule):
                with torch.no_grad():  # or its copied parameters would be no leaves
                    module._modules[name] = copy.deepcopy(child, memo)
