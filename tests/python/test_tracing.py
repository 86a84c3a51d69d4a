"""Fusing traces a forward pass. Each of these holds a trap for that."""

import random
import sys
import time
from collections import OrderedDict

import numpy as np
import pytest
import torch
from optimizing import Operators, image, same_results, trained
from torch import nn

from warpknit.torch import optimize, report


class Trap(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.ReLU())
        self.other, self.function, self.kept = nn.BatchNorm2d(3), function, []
        self.linear, self.row = nn.Linear(5, 5), nn.Parameter(torch.randn(5))
        self.attention = nn.MultiheadAttention(5, 1)

    def forward(self, x):
        return self.function(self, *self.layers, x)


def adds_in_place(self, conv, norm, relu, x):
    alias = x
    x += conv(x)
    return alias


def updates_a_view(self, conv, norm, relu, x):
    y = conv(x)
    view = y.view(-1)
    y **= 2
    y %= 0.25
    return view


def updates_a_number(self, conv, norm, relu, x):
    first = second = x.size(0)
    second += 1
    return conv(x) * first + second


def reads_a_shape_early(self, conv, norm, relu, x):
    y = conv(x)
    shape = y.shape
    return y.unsqueeze_(0).reshape(shape)


def sets_data(self, conv, norm, relu, x):
    y = conv(x)
    y.data = x
    return y


def catches_an_error(self, conv, norm, relu, x):
    try:
        return conv(x.tensors)
    except AttributeError:
        return conv(x)


def finds_no_weights(self, conv, norm, relu, x):
    y, weights = self.attention(x[0], x[0], x[0], need_weights=False)
    return conv(y) if weights is None else conv(-y)


def branch(question):
    return lambda self, conv, norm, relu, x: conv(x) if question(x) else conv(-x)


TRAPS = {
    "any operator in place": updates_a_view,
    "a number that is updated": updates_a_number,
    "a shape that changes later": reads_a_shape_early,
    "an assignment to data": sets_data,
    "an error that is caught": catches_an_error,
    "a result that is None": finds_no_weights,
    "a slope that is computed": lambda self, conv, norm, relu, x: nn.functional.leaky_relu(
        conv(x), x.size(0)
    ),
    "a float of NumPy's": lambda self, conv, norm, relu, x: conv(x) * np.sqrt(2),
    "a branch on a dtype's identity": branch(lambda x: x.dtype is torch.float32),
    "a branch on a tensor's identity": branch(lambda x: x.contiguous() is x),
    "a branch on a set of dtypes": branch(lambda x: x.dtype in {torch.float32}),
    "a branch on a set of devices": branch(lambda x: x.device.type in {"cpu", "cuda"}),
    "a branch on a device's name": branch(lambda x: str(x.device) == "cpu"),
    "a branch on an attribute's type": branch(lambda x: isinstance(x.shape, tuple)),
    "a branch on an exact type": branch(lambda x: type(x) in [torch.Tensor]),
    "a branch on hasattr": branch(lambda x: hasattr(x, "tensors")),
    "a branch on having keys": branch(lambda x: hasattr(x, "keys")),
    "a branch on a gradient": branch(lambda x: x.grad is None),
    "a result with two uses": lambda self, conv, norm, relu, x: norm(y := conv(x)) + y,
    "one layer before two norms": lambda self, conv, norm, relu, x: norm(conv(x)) * self.other(conv(x)),
    "an addend that broadcasts": lambda self, conv, norm, relu, x: relu(x[:, :1] + conv(x)),
    "an addend that is a number": lambda self, conv, norm, relu, x: (conv(x) + x.size(0)).sigmoid(),
    "an addend with a factor": lambda self, conv, norm, relu, x: torch.add(conv(x), x, alpha=2),
    "an input that changes meanwhile": lambda self, conv, norm, relu, x: conv(x) + x.mul_(2),
    "an addition in place": adds_in_place,
    "a scale for each channel": lambda self, conv, norm, relu, x: self.linear(x) * self.row + x,
    "a scale along another axis": lambda self, conv, norm, relu, x: self.linear(x) * self.row.view(5, 1),
    "a scale after a permutation": lambda self, conv, norm, relu, x: relu(
        self.row.view(-1, 1) * self.linear(x).permute(0, 1, 3, 2) + x
    ),
    "a scale that misses the permutation": lambda self, conv, norm, relu, x: (
        self.linear(x).permute(0, 1, 3, 2) * self.row
    ),
    "a parameter as the addend": lambda self, conv, norm, relu, x: conv(x) + self.row,
    "dropout that is always on": lambda self, conv, norm, relu, x: nn.functional.dropout(conv(x), 1.0),
    "a branch on data": lambda self, conv, norm, relu, x: conv(x) if x.square().sum() > 0 else norm(x),
    "a branch on a type": lambda self, conv, norm, relu, x: (
        conv(x) if isinstance(x, torch.Tensor) else conv(-x)
    ),
    "a branch on is_tensor": lambda self, conv, norm, relu, x: conv(x) if torch.is_tensor(x) else conv(-x),
}


@pytest.mark.parametrize("name", TRAPS)
def test_fusing_changes_no_result(name):
    same_results(trained(Trap(TRAPS[name])), image())


def test_a_forward_pass_with_effects_is_kept():
    model = trained(Trap(lambda self, conv, norm, relu, x: self.kept.append(conv(x))))
    made = optimize(model, "inference")
    made(image())
    assert [torch.is_tensor(one) for one in made.kept] == [True]
    assert model.kept == []
    assert "changes its module" in report(made).unfused[""]


GENERATOR, FEATURES = np.random.default_rng(0), {}


def test_what_a_forward_pass_stores_elsewhere_is_real():
    made = optimize(Trap(lambda self, conv, norm, relu, x: FEATURES.setdefault("y", conv(x))), "inference")
    assert FEATURES == {}
    assert made(image()) is FEATURES.pop("y")


def test_a_debuggers_hook_survives():
    earlier, hook = sys.gettrace(), lambda *_: None
    sys.settrace(hook)
    try:
        optimize(Trap(TRAPS["a branch on data"]), "inference")
        assert sys.gettrace() is hook
    finally:
        sys.settrace(earlier)


@pytest.mark.parametrize(
    "tensor_of",
    [
        lambda self: next(self.parameters()),
        lambda self: next(self.buffers()),
        lambda self: self.layers[0].weight,
        lambda self: self.other.running_mean,
        lambda self: self.state_dict()["row"],
    ],
)
def test_the_models_type_and_device_follow_a_cast(tensor_of):
    def function(self, conv, norm, relu, x):
        return self.linear(x.to(tensor_of(self).dtype)), tensor_of(self).device

    made = optimize(Trap(function), "inference").half()
    assert made(image())[0].dtype == torch.float16
    assert made.to("meta")(image("meta"))[1].type == "meta"


def under_autocast(self, conv, norm, relu, x):
    with torch.autocast("cpu", enabled=False):
        return conv(x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (under_autocast, "sets autocast"),
        (lambda self, conv, norm, relu, x: conv(x) * random.random(), "random"),
        (lambda self, conv, norm, relu, x: conv(x) + torch.rand(1), "constant tensor"),
        (lambda self, conv, norm, relu, x: conv(x) * torch.rand(1).item(), "random"),
        (lambda self, conv, norm, relu, x: conv(x) * np.random.rand(), "random"),
        (lambda self, conv, norm, relu, x: conv(x) * GENERATOR.normal(), "random"),
        (lambda self, conv, norm, relu, x: conv(x) * time.time(), "clock"),
        (lambda self, conv, norm, relu, x: conv(x) * torch.is_grad_enabled(), "is_grad_enabled"),
        (lambda self, conv, norm, relu, x: conv(x) * torch.is_autocast_enabled("cpu"), "is_autocast_enabled"),
        (lambda self, conv, norm, relu, x: OrderedDict(y=conv(x)), "OrderedDict"),
    ],
)
def test_what_a_trace_would_lose_is_not_fused(function, reason):
    assert reason in report(optimize(Trap(function), "inference")).unfused[""]


def test_a_buffer_that_counts_calls_goes_on_counting():
    model = Trap(lambda self, conv, norm, relu, x: (norm.num_batches_tracked.add_(1), conv(x))[1])
    made = optimize(model, "inference")
    made(image()), made(image())
    assert [int(one.layers[1].num_batches_tracked) for one in (model, made)] == [0, 2]


@pytest.mark.parametrize(
    "activation",
    [
        nn.functional.leaky_relu,
        lambda y: nn.functional.leaky_relu(y, 0.3, True),
        lambda y: nn.functional.leaky_relu_(y, 0.3),
        nn.functional.hardtanh,
        lambda y: nn.functional.hardtanh(y, max_val=0.25),
        lambda y: nn.functional.hardtanh_(y, 0, 0.25),
        nn.functional.gelu,
        lambda y: nn.functional.gelu(y, approximate="tanh"),
        nn.functional.sigmoid,
    ],
)
def test_an_activation_that_is_a_function_is_fused(activation):
    made = same_results(Trap(lambda self, conv, norm, relu, x: activation(conv(x))), 3 * image())
    assert Operators(made, image()).names == ["warpknit::fused_convolution"]
