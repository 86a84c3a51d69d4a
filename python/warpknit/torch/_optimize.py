"""A model on warpknit's kernels."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._errors import InvalidError
from ._bypasses import find_bypassed
from ._copying import copy_modules, unshare_tensors
from ._fusion import FUSIBLE, Fusions, fuse
from ._inference_layers import FusedConv, MaxPool2d, NormThenActivation
from ._layers import CONVOLUTIONS, REPLACEMENTS
from ._library import FLOATS
from ._tracing import has_hooks, trace_all
from ._watching import UntraceableError


@dataclass(kw_only=True)
class Report:
    """By each module's name: what runs on warpknit, what stays with PyTorch and why, and why some forward
    passes were not searched for layers to fuse. Functions that a forward pass calls are not listed."""

    taken: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    unfused: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for title, notes in (
            ("On warpknit", self.taken),
            ("With PyTorch", self.left),
            ("Not fused", self.unfused),
        ):
            lines += [f"{title}: {len(notes)}"] * bool(notes)
            lines += [f"  {name or '(the model)'}: {note}" for name, note in notes.items()]
        return "\n".join(lines)


def _obstacle(module: nn.Module) -> str | None:
    kind = parametrize.type_before_parametrizations(module)
    if kind in REPLACEMENTS.values():
        return None
    if kind is nn.MaxPool2d:
        return "warpknit takes a MaxPool2d only for inference, without ceil_mode or indices"
    if kind not in REPLACEMENTS:
        bases = [base.__name__ for base in REPLACEMENTS if issubclass(kind, base)]
        return (
            f"{kind.__name__} is its own kind of {bases[0]}" if bases else f"warpknit has no {kind.__name__}"
        )
    if "forward" in vars(module):
        return "its forward pass was replaced"
    for parameter in module.parameters():
        if parameter.dtype not in FLOATS or type(parameter) is not nn.Parameter:
            return f"it has a {type(parameter).__name__} of {parameter.dtype}"
    return None


def _replace_class(module: nn.Module) -> None:
    kind = parametrize.type_before_parametrizations(module)
    ours = REPLACEMENTS.get(kind, kind)
    if parametrize.is_parametrized(module):  # whose class was made for it, and holds the properties
        ours = type(type(module).__name__, (ours,), dict(vars(type(module))))
    module.__class__ = ours


def _remove_parametrizations(layer: nn.Module) -> None:
    if parametrize.is_parametrized(layer) and not has_hooks(layer):  # a hook may need the layer as it is
        for name in list(layer.parametrizations):
            parametrize.remove_parametrizations(layer, name)


def _call_packed(layer: nn.Module, input: Tensor) -> Tensor:
    return layer.fused(input)


def _fuse_all(model: nn.Module, found: Report) -> Fusions:
    done, graphs = Fusions(), trace_all(model)
    for name, module in list(model.named_modules()):
        graph = graphs.get(module)
        if isinstance(graph, UntraceableError):
            if any(type(inner) in FUSIBLE for inner in module.modules()):
                found.unfused[name] = f"its forward pass cannot be traced: {graph}"
        elif graph is not None:
            fuse(module, graph, done)
    return done


@torch.no_grad()
def _prepare_for_inference(model: nn.Module, found: Report) -> set[nn.Module]:
    """Gives the modules whose work has joined another's."""
    modules = dict(model.named_modules())
    for name in found.taken:
        _remove_parametrizations(modules[name])
    for module in modules.values():
        NormThenActivation.take_over(module)
    done = _fuse_all(model, found)
    for name, module in modules.items():
        if module in done.joined:
            found.taken[name] = " + ".join(
                [found.taken.get(name, type(module).__name__), *done.joined[module]]
            )
        elif type(module) in CONVOLUTIONS and not (module.transposed or module._modules or has_hooks(module)):
            module.fused = FusedConv(module).eval()
            module.forward = partial(_call_packed, module)
        elif type(module) is nn.MaxPool2d and not (module.ceil_mode or module.return_indices):
            module.__class__, found.taken[name] = MaxPool2d, "MaxPool2d"
        elif module in done.normalising and not module._modules:
            found.taken[name] = f"the layer_norm of {type(module).__name__}"
        elif type(module) is NormThenActivation and module.norm in done.absorbed:
            done.absorbed.add(module)
    return done.absorbed


def optimize(model: nn.Module, mode: Literal["training", "inference"] = "training") -> nn.Module:
    """A model with the same results whose convolutions, linear layers, softmaxes and layer and RMS norms run
    on warpknit. The original stays as it is, and report() says what was done.

    For training it shares the original's parameters and buffers, under the same names. For inference it has
    copies, behaves as after eval(), and has its batch norms, residuals and activations fused."""
    if mode not in ("training", "inference"):
        raise InvalidError(f"optimize: mode is {mode!r}; it must be 'training' or 'inference'")
    if isinstance(model, torch.jit.ScriptModule) or any(
        hasattr(module, "_orig_mod") for module in model.modules()
    ):
        raise InvalidError("optimize: the model is compiled; optimize it first, and compile the result")
    made, found = copy_modules(model), Report()
    if mode == "inference":
        unshare_tensors(made)
        made.eval().requires_grad_(False)
    modules = {name: one for name, one in made.named_modules() if "parametrizations" not in name.split(".")}
    bypassed, caveats = find_bypassed(made, mode == "inference")
    obstacles = {name: _obstacle(module) or bypassed.get(module) for name, module in modules.items()}
    for name, module in modules.items():
        if obstacles[name] is None:
            _replace_class(module)
            found.taken[name] = parametrize.type_before_parametrizations(module).__name__

    absorbed = _prepare_for_inference(made, found) if mode == "inference" else set()
    for name, module in modules.items():
        is_layer = not module._modules or any(one is not None for one in module._parameters.values())
        is_idle = module in absorbed or type(module) in (nn.Identity, nn.Sequential)
        if is_layer and not is_idle and name not in found.taken:
            found.left[name] = obstacles[name] or ""
        elif name in found.taken:
            found.taken[name] += caveats.get(module, "")
    made._warpknit_report = found
    return made


def report(model: nn.Module) -> Report:
    """Of a model that optimize() returned."""
    found = getattr(model, "_warpknit_report", None)
    if not isinstance(found, Report):
        raise InvalidError("report: the model did not come from warpknit.torch.optimize")
    return found
