"""warpknit.torch.optimize and quantize, on small models that each hold a trap."""

import copy
import pickle
import random
import sys
import time
from collections import OrderedDict

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import warpknit as wk
from warpknit.torch import FusedConv, optimize, quantize, report

MODES = ["training", "inference"]


class Operators(TorchDispatchMode):
    """Lists those that run."""

    def __init__(self, model, *inputs):
        super().__init__()
        self.names = []
        with self, torch.no_grad():
            model(*inputs)

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.names.append(operator.name())
        return operator(*arguments, **(keywords or {}))


def trained(model):
    """With norms that do something."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats:
            for values in (module.running_mean, module.running_var, *module.parameters()):
                values.data.uniform_(0.5, 2)
    return model.eval()


def same_results(model, *inputs, mode="inference"):
    made = optimize(model, mode)
    with torch.no_grad():
        ours, theirs = ([one.clone() for one in inputs] for _ in range(2))
        assert_close((made(*ours), ours), (model(*theirs), theirs), rtol=1e-4, atol=1e-5)
    return made


class Residual(nn.Module):
    def __init__(self, shortcut):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.Dropout())
        self.shortcut = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)) if shortcut else nn.Identity()
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.body(x)
        y += self.shortcut(x)
        return self.relu(y)


def network():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
        nn.ReLU6(),
        Residual(shortcut=False),
        Residual(shortcut=True),
        parametrizations.weight_norm(nn.ConvTranspose2d(4, 6, 2, stride=2, groups=2)),
        nn.BatchNorm2d(6),
        nn.LeakyReLU(0.2),
        nn.MaxPool2d(4),
        nn.Flatten(),
        nn.LayerNorm(24),
        nn.Linear(24, 8),
        nn.GELU("tanh"),
        nn.RMSNorm(8),
        nn.Softmax(-1),
    )


def image(device="cpu", channels=3):
    return torch.randn(2, channels, 5, 5, device=device)


def test_training_shares_parameters_and_gives_the_same_steps(device):
    model, x = network().to(device), image(device)
    twin, made = copy.deepcopy(model), optimize(model)
    assert list(made.state_dict()) == list(model.state_dict())
    assert all(ours is theirs for ours, theirs in zip(made.parameters(), model.parameters(), strict=True))
    for runner, owner in ((made, model), (twin, twin)):
        optimiser = torch.optim.SGD(owner.parameters(), 0.1)
        torch.manual_seed(1)
        runner(x)[:, 0].log().sum().backward()
        optimiser.step()
    assert_close(model.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-4)
    names = set(Operators(made, x).names)
    assert {f"warpknit::{name}" for name in ("convolution", "linear", "norm", "softmax")} <= names
    assert not names & {"aten::convolution", "aten::addmm", "aten::native_layer_norm", "aten::_softmax"}


@pytest.mark.parametrize("mode", MODES)
def test_the_original_is_left_alone(mode):
    model, x = network(), image()
    text, state = repr(model), copy.deepcopy(model.state_dict())
    optimize(model, mode).eval()(x)
    assert (repr(model), model.training) == (text, True)
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(one.requires_grad and one.is_contiguous() for one in model.parameters())
    assert not any(name.startswith("warpknit") for name in Operators(model, x).names)


def test_inference_fuses_all_that_follows_a_layer(device):
    model, x = trained(network()).to(device), image(device)
    made = same_results(model, x)
    names = Operators(made, x).names
    assert names.count("warpknit::fused_convolution") == 5
    assert not [
        name for name in names if any(word in name for word in ("batch_norm", "add", "relu", "elu", "tanh"))
    ]
    assert not {one.data_ptr() for one in made.parameters()} & {one.data_ptr() for one in model.parameters()}
    assert all(
        layer._packed is not None
        for layer in made.modules()
        if isinstance(layer, FusedConv) and not layer.transposed
    )
    found = report(made)
    assert found.taken["2.body.0"] == "Conv2d + batch norm + residual + activation"
    assert found.left == {"8": "warpknit has no Flatten"}
    assert "  8: warpknit has no Flatten" in str(found)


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


CONVNEXT = [torchvision.models.convnext.CNBlockConfig(*stage) for stage in [(8, 16, 2), (16, None, 1)]]
INVERTED = [[1, 8, 1, 1], [6, 8, 2, 2]]
NETWORKS = {
    "resnet": lambda: torchvision.models.ResNet(
        torchvision.models.resnet.Bottleneck, [2, 1, 1, 1], width_per_group=4
    ),
    "mobilenet": lambda: torchvision.models.MobileNetV2(inverted_residual_setting=INVERTED),
    "convnext": lambda: torchvision.models.ConvNeXt(CONVNEXT, stochastic_depth_prob=0.5),
    "timm's mobilenet": lambda: timm.create_model("mobilenetv2_035"),
    "timm's convnext": lambda: timm.create_model("convnext_atto", conv_mlp=False, depths=(1, 1, 1, 1)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_known_network_leaves_pytorch_only_its_mean(device, name):
    model = trained(NETWORKS[name]()).to(device, memory_format=torch.channels_last)
    for label, parameter in model.named_parameters():
        if label.endswith(("layer_scale", "gamma")) or ("convnext" in name and label.endswith("bias")):
            parameter.data.uniform_(-2, 2)
    made, x = optimize(model, "inference"), torch.randn(2, 3, 32, 32, device=device)
    expected = model(x)
    assert (made(x) - expected).norm() < 1e-4 * expected.norm()
    views = {f"aten::{view}" for view in ("permute", "view", "as_strided_")}
    assert [one for one in Operators(made, x).names if "aten" in one and one not in views] == [
        "aten::mean.dim"
    ]


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels-last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "reversed": lambda x: x.transpose(1, -1).contiguous().transpose(1, -1),
    "one channel, repeated": lambda x: x[:, :1].expand(x.shape),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layers_lay_out_their_results_as_pytorchs_do(mode, layout):
    """Or a model's view() could fail."""
    last = [kind(3, 4, 2).to(memory_format=torch.channels_last) for kind in (nn.Conv2d, nn.ConvTranspose2d)]
    for layer in (
        nn.Conv1d(3, 4, 2),
        nn.Conv2d(3, 4, 2),
        *last,
        nn.LayerNorm(5),
        nn.Softmax(1),
        nn.MaxPool2d(2),
    ):
        x = LAYOUTS[layout](image()[..., 0] if isinstance(layer, nn.Conv1d) else image())
        assert same_results(layer, x, mode=mode)(x).stride() == layer(x).stride(), layer


def test_a_layer_that_nothing_joins_is_still_packed():
    made = same_results(nn.Conv2d(3, 4, 2), image())
    assert Operators(made, image()).names == ["warpknit::fused_convolution"]
    assert made.fused._packed is not None


def test_an_inference_model_can_be_cast_loaded_copied_and_autocast(device):
    first, second, x = trained(Residual(True)), trained(Residual(True)), image(device, 4)
    made = optimize(first, "inference").to(device)
    made.load_state_dict(optimize(second, "inference").state_dict())
    expected = second.to(device)(x)
    for again in (made, copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
        assert_close(again(x), expected, rtol=1e-4, atol=1e-5)
        assert Operators(again, x).names == ["warpknit::fused_convolution"] * 2
    with torch.autocast(device, torch.float16):
        assert_close(made(x), expected.half(), rtol=0, atol=0.02)
    assert_close(made.half()(x.half()), expected.half(), rtol=0, atol=0.02)


@pytest.mark.parametrize("mode", MODES)
def test_it_composes_with_compile(device, mode):
    torch._dynamo.reset()
    made, x = optimize(trained(network()).to(device), mode), image(device)
    compiled = torch.compile(made, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    assert_close(compiled(x), made(x), rtol=1e-4, atol=1e-5)


class Recorder(list):
    def hook(self, module, inputs, output):
        self.append(output.clone())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", ["body.0", "body.1", "body", "relu"])
def test_hooks_see_what_they_saw(mode, place):
    model, seen = trained(Residual(False)), Recorder()
    model.get_submodule(place).register_forward_hook(seen.hook)
    same_results(model, image(channels=4), mode=mode)
    assert len(seen) == 2
    assert_close(*seen, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_layers_in_their_less_usual_forms(mode):
    same_results(
        nn.utils.spectral_norm(nn.Conv1d(3, 4, 2, padding="same", padding_mode="circular")).eval(),
        torch.randn(3, 7),
        mode=mode,
    )
    same_results(
        trained(nn.Sequential(nn.Conv3d(2, 2, 1), nn.BatchNorm3d(2, affine=False), nn.Hardtanh(0, 1))),
        torch.randn(1, 2, 2, 2, 2),
        mode=mode,
    )
    same_results(
        nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2, track_running_stats=False)).eval(),
        image(),
        mode=mode,
    )
    same_results(nn.Sequential(nn.Conv2d(3, 2, 1), nn.SiLU()), image()[0], mode=mode)
    assert optimize(nn.ConvTranspose2d(3, 2, 3, 2), mode)(image(), output_size=(12, 11)).shape[2:] == (12, 11)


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


@pytest.mark.parametrize("mode", MODES)
def test_models_that_were_transformed_already(mode):
    model, x = trained(Residual(True)), image(channels=4)
    same_results(optimize(model, mode), x)
    same_results(nn.Sequential(torch.jit.script(model), nn.Conv2d(4, 4, 1), nn.ReLU()), x, mode=mode)
    same_results(torch.fx.symbolic_trace(model), x, mode=mode)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    same_results(nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 3, 8), mode=mode)
    with pytest.raises(wk.InvalidError, match="optimize it first"):
        optimize(torch.compile(model), mode)


@pytest.mark.parametrize("batch_first", [False, True])
def test_the_report_knows_of_pytorchs_fast_path(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first).eval()
    layer.self_attn.out_proj = nn.Linear(8, 8)
    made = optimize(layer, "inference")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        made(torch.randn(2, 3, 8))  # a mode, as Operators is, would turn the fast path off
    ours = [one for one in profile.events() if one.name.startswith("warpknit::")]
    assert len(report(made).taken) == len(ours) == (0 if batch_first else 4)
    assert "without calling it" in report(made).left["self_attn.out_proj"]
    assert ("except on the fast path" in report(optimize(layer)).taken["linear1"]) == batch_first


@pytest.mark.parametrize("mode", MODES)
def test_a_layer_that_only_lends_its_weights_is_not_reported_as_taken(mode):
    attention = torchvision.models.swin_transformer.ShiftedWindowAttention(8, [2, 2], [0, 0], 2).eval()
    found = report(same_results(attention, torch.randn(1, 2, 2, 8), mode=mode))
    assert (found.taken, found.left["qkv"]) == (
        {},
        "ShiftedWindowAttention uses its weights without calling it",
    )


def test_what_cannot_be_taken_stays_with_pytorch():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(nn.Linear(3, 3), Doubled(3, 3), nn.Softmax(-1)).double()
    assert report(same_results(model, torch.randn(2, 3).double())).left == {
        "0": "it has a Parameter of torch.float64",
        "1": "Doubled is its own kind of Linear",
    }
    with pytest.raises(wk.InvalidError, match="mode is 'eval'"):
        optimize(model, "eval")


@pytest.mark.parametrize(("dtype", "largest"), [("s8", 127), ("f8e4m3", 448), ("s4", 7)])
def test_a_quantised_layer_is_exact_on_values_of_its_type(device, dtype, largest):
    layer, step = nn.Conv2d(6, 4, 3, padding=1, groups=2, padding_mode="replicate").to(device), largest / 7
    values = torch.tensor([-7, -1, 0, 2, 3, 7] if dtype != "s8" else [-7, 0, 7], device=device) * step
    x = values[torch.randint(len(values), (2, 6, 5, 5))] / 4
    layer.weight.data = values[torch.randint(len(values), layer.weight.shape)]
    layer.weight.data[:, 0, 0, 0] = largest
    layer.weight.data *= torch.tensor([1, 0.5, 0, 2**-9], device=device)[:, None, None, None]
    made = quantize(layer, largest / 4, dtype)
    expected = layer.double()(x.double()).float()
    assert_close(made(x), expected, rtol=1e-5, atol=1e-3)
    assert_close(made.half().float()(x), expected, rtol=1e-5, atol=1e-3)
    assert sum(one.numel() for one in made.state_dict().values()) < 2 * layer.weight.numel()


def test_what_cannot_be_quantised_is_named():
    with pytest.raises(wk.UnsupportedError, match="not transposed"):
        quantize(nn.ConvTranspose2d(1, 1, 1), 1.0)
    with pytest.raises(wk.InvalidError, match="the inputs reach 0"):
        quantize(nn.Conv2d(1, 1, 1), torch.zeros(3))
