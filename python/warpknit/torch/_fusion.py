"""Joins to a convolution or a linear layer the scaling, the residual and the activation that follow it.

The layers themselves stay right for any other caller. A fused layer becomes a child of the plain one, and
only a forward pass that was written for it calls it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, fx, nn

from ._inference_layers import FusedConv, FusedLinear
from ._layers import CONVOLUTIONS, Linear, layer_norm
from ._tracing import has_hooks, replace_forward

FUSIBLE = (*CONVOLUTIONS, Linear)
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_IDLE = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_ADDITIONS = (operator.add, operator.iadd, torch.add, "add")
_PRODUCTS = (operator.mul, operator.imul, torch.mul, "mul", "mul_")
_ACTIVATIONS = {
    **dict.fromkeys([nn.ReLU, nn.functional.relu, torch.relu, torch.relu_, "relu", "relu_"], "relu"),
    **dict.fromkeys([nn.ReLU6, nn.functional.relu6], "clamp:0,6"),
    **dict.fromkeys([nn.SiLU, nn.functional.silu], "silu"),
    **dict.fromkeys([nn.Sigmoid, torch.sigmoid, "sigmoid", "sigmoid_"], "sigmoid"),
    **dict.fromkeys([nn.GELU, nn.functional.gelu], "gelu"),
    **dict.fromkeys([nn.LeakyReLU, nn.functional.leaky_relu, nn.functional.leaky_relu_], "leaky-relu"),
    **dict.fromkeys([nn.Hardtanh, nn.functional.hardtanh, nn.functional.hardtanh_], "clamp"),
}
# In the order of the functions' arguments, with their defaults. The layers have attributes of these names.
_SETTINGS: dict[str, dict[str, object]] = {
    "gelu": {"approximate": "none"},
    "leaky-relu": {"negative_slope": 0.01},
    "clamp": {"min_val": -1.0, "max_val": 1.0},
}


@dataclass
class Fusions:
    """What has been done in one model."""

    joined: dict[nn.Module, dict[str, None]] = field(default_factory=dict)  # to each layer, in order
    absorbed: set[nn.Module] = field(default_factory=set)
    normalising: set[nn.Module] = field(default_factory=set)  # whose calls of layer_norm are now ours
    children: dict[tuple[object, ...], str] = field(default_factory=dict)  # by layer and what is folded in


def _calls(node: fx.Node | None, *targets: object) -> bool:
    """A function, or a method by its name."""
    return node is not None and node.op in ("call_function", "call_method") and node.target in targets


def _numbers_after_input(node: fx.Node) -> list[int] | None:
    """Such as a shape, whether it is one argument or several."""
    rest = node.args[1:]
    numbers = rest[0] if len(rest) == 1 and isinstance(rest[0], tuple | list) else rest
    return list(numbers) if numbers and not node.kwargs and all(type(one) is int for one in numbers) else None


class _Fusion:
    def __init__(self, module: nn.Module, graph: fx.Graph, done: Fusions) -> None:
        self.module, self.graph, self.done = module, graph, done
        self.parameters: dict[fx.Node, Tensor] = {}  # and views of them

    def layer_of(self, node: fx.Node) -> nn.Module | None:
        """That of a plain call with one input."""
        if node.op != "call_module" or len(node.args) != 1 or node.kwargs:
            return None
        layer = self.module.get_submodule(node.target)
        return None if has_hooks(layer) else layer

    def follower(self, node: fx.Node) -> fx.Node | None:
        """The only use of a result, if nothing happens before it that could change another operand."""
        return node.next if list(node.users) == [node.next] else None

    def absorb(self, node: fx.Node, follower: fx.Node) -> None:
        if (layer := self.layer_of(follower)) is not None:
            self.done.absorbed.add(layer)
        follower.replace_all_uses_with(node)
        self.graph.erase_node(follower)

    def is_idle(self, node: fx.Node) -> bool:
        if not node.args or not isinstance(node.args[0], fx.Node):
            return False
        if getattr(node.target, "__module__", None) == "torchvision.ops.stochastic_depth":
            return node.args[3:] == (False,)  # not training
        if _calls(node, nn.functional.dropout):
            return node.kwargs.get("training") is False
        return type(self.layer_of(node)) in _IDLE

    def gather_parameters(self) -> None:
        """At the start, so that none stands between a layer and what follows it."""
        named, last = dict(self.module.named_parameters(remove_duplicate=False)), next(iter(self.graph.nodes))
        for node in list(self.graph.nodes):
            if node.op == "get_attr" and node.target in named:
                self.parameters[node] = named[node.target]
            elif _calls(node, "reshape", "view") and node.args[0] in self.parameters:
                if (shape := _numbers_after_input(node)) is None:
                    continue
                self.parameters[node] = self.parameters[node.args[0]].reshape(shape)
            else:
                continue
            if last.next is not node:
                last.append(node)
            last = node

    def call_child(self, node: fx.Node, key: tuple[object, ...], make: Callable[[], nn.Module]) -> None:
        layer = self.module.get_submodule(node.target)
        if (layer, *key) not in self.done.children:
            name = self.done.children[(layer, *key)] = f"fused{len(layer._modules) or ''}"
            layer.add_module(name, make().eval())
        node.target += f".{self.done.children[(layer, *key)]}"

    def fold_norm(self, node: fx.Node, layer: nn.Module) -> bool:
        follower = self.follower(node)
        norm = follower and self.layer_of(follower)
        if norm is None or type(norm) is not _NORMS[len(layer.stride) - 1] or norm.running_mean is None:
            norm = None
        self.call_child(node, (norm,), lambda: FusedConv(layer, norm))
        if follower and norm:
            self.absorb(node, follower)
        return norm is not None

    def take_order(self, node: fx.Node) -> tuple[int, ...] | None:
        follower = self.follower(node)
        if not follower or not _calls(follower, torch.permute, "permute"):
            return None
        axes = _numbers_after_input(follower)
        if axes is None or sorted(axes) != list(range(len(axes))):
            return None
        self.absorb(node, follower)
        return tuple(axes)

    def factors_of(self, node: fx.Node, layer: nn.Module, order: tuple[int, ...] | None) -> fx.Node | None:
        """A parameter with a value for each output of the layer, by which its result is multiplied."""
        follower = self.follower(node)
        if not follower or not _calls(follower, *_PRODUCTS) or len(follower.args) != 2 or follower.kwargs:
            return None
        first, second = follower.args
        other = second if first is node else first
        is_in_place = follower.target in (operator.imul, "mul_")
        if not isinstance(other, fx.Node) or other not in self.parameters or (is_in_place and other is first):
            return None
        values, wanted = self.parameters[other], [layer.out_features]
        if order is not None:
            wanted = [layer.out_features if axis == len(order) - 1 else 1 for axis in order]
        shape = [1] * (len(wanted) - values.dim()) + list(values.shape)
        return other if (shape, values.dtype) == (wanted, layer.weight.dtype) else None

    def fold_factors(self, node: fx.Node, layer: nn.Module) -> bool:
        order = self.take_order(node)
        found = self.factors_of(node, layer, order)
        factors = self.parameters[found].flatten() if found else None
        key = order, None if factors is None else tuple(factors.tolist())
        self.call_child(node, key, lambda: FusedLinear(layer, factors, order))
        if found:
            self.absorb(node, node.next)
        return found is not None

    def join_addend(self, node: fx.Node) -> bool:
        follower = self.follower(node)
        if not follower or not _calls(follower, *_ADDITIONS) or len(follower.args) != 2 or follower.kwargs:
            return False
        others = [one for one in follower.args if one is not node]
        if len(others) != 1 or not isinstance(others[0], fx.Node):
            return False
        # `other += node` must leave its mark, unless nobody else can see the other.
        if (
            follower.target is operator.iadd
            and follower.args[0] is not node
            and not self.is_private(others[0])
        ):
            return False
        node.update_kwarg("addend", others[0])
        self.absorb(node, follower)
        return True

    def is_private(self, node: fx.Node) -> bool:
        layer = self.module.get_submodule(node.target) if node.op == "call_module" else None
        return isinstance(layer, FusedConv | FusedLinear) and not has_hooks(layer) and len(node.users) == 1

    def activation_of(self, node: fx.Node) -> str | None:
        layer = self.layer_of(node)
        name = _ACTIVATIONS.get(type(layer) if node.op == "call_module" else node.target)
        if name is None or node.all_input_nodes != list(node.args[:1]):
            return None
        defaults = _SETTINGS.get(name, {})
        given = (
            vars(layer)
            if layer is not None
            else dict(zip(defaults, node.args[1:], strict=False)) | node.kwargs
        )
        if layer is None and not given.keys() <= {*defaults, "inplace"}:
            return None
        values = [given.get(key, default) for key, default in defaults.items()]
        if name == "gelu":
            return {"none": "gelu", "tanh": "gelu-tanh"}.get(values[0])
        return f"{name}:{','.join(map(str, values))}" if values else name

    def join_activation(self, node: fx.Node) -> bool:
        follower = self.follower(node)
        activation = follower and self.activation_of(follower)
        if not follower or not activation:
            return False
        node.update_kwarg("activation", activation)
        self.absorb(node, follower)
        return True

    def run(self) -> bool:
        """False if there was nothing to do."""
        for node in list(self.graph.nodes):
            if self.is_idle(node):
                self.absorb(node.args[0], node)
        self.gather_parameters()
        layers = [(node, self.layer_of(node)) for node in self.graph.nodes]
        fusible = [(node, layer) for node, layer in layers if layer is not None and type(layer) in FUSIBLE]
        for node, layer in fusible:
            is_linear = type(layer) is Linear
            joined = {
                "batch norm": not is_linear and self.fold_norm(node, layer),
                "scale": is_linear and self.fold_factors(node, layer),
                "residual": self.join_addend(node),
                "activation": self.join_activation(node),
            }
            self.done.joined.setdefault(layer, {}).update({name: None for name in joined if joined[name]})
        for node in reversed(self.parameters):
            if not node.users:
                self.graph.erase_node(node)

        norms = [node for node in self.graph.nodes if _calls(node, nn.functional.layer_norm)]
        for node in norms:
            node.target = layer_norm
            self.done.normalising.add(self.module)
        return bool(fusible or norms)


def fuse(module: nn.Module, graph: fx.Graph, done: Fusions) -> None:
    if _Fusion(module, graph, done).run():
        replace_forward(module, graph)
