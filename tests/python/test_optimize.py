"""warpknit.torch.optimize: what it takes, shares, fuses and reports."""

import copy
import pickle

import pytest
import timm
import torch
import torchvision
from optimizing import Operators, image, same_results, trained
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import warpknit as wk
from warpknit.torch import FusedConv, optimize, report

MODES = ["training", "inference"]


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
