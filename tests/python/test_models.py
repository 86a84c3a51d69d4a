"""Whole models: a trained one on photographs, and training in one process and in two.

The trained model is timm/resnet18.a1_in1k, which is downloaded; prepare_real_layer.py gives its credit. The
photographs are those that scikit-image bundles."""

import socket
import sys

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from compiler import output_of
from examples.train_distributed import make_batch, make_model
from targets import ROOT
from warpknit.torch import FusedConv, optimize, quantize, report

WEIGHTS, PHOTOGRAPHS = ROOT / ".test-data" / "resnet18.safetensors", ROOT / ".test-data" / "photographs.npy"
CAT, ESPRESSO = range(281, 286), 967


def load_resnet(device):
    """With its input."""
    if not WEIGHTS.exists():
        pytest.skip(f"no {WEIGHTS}; `make test-data` downloads it")
    model = timm.create_model("resnet18", checkpoint_path=WEIGHTS)
    x = torch.tensor(np.load(PHOTOGRAPHS), device=device).contiguous(memory_format=torch.channels_last)
    return model.eval().requires_grad_(False).to(device), x


@pytest.mark.parametrize("mode", ["training", "inference"])
def test_a_trained_model_gives_pytorchs_top_five(device, mode):
    model, x = load_resnet(device)
    made = optimize(model, mode)
    expected, got = model(x).topk(5).indices, made(x).topk(5).indices
    assert torch.equal(got, expected)
    assert (int(got[0, 0]) in CAT, int(got[1, 0])) == (True, ESPRESSO)
    assert (len(report(made).taken), report(made).unfused) == (21 + (mode == "inference"), {})


@pytest.mark.gpu
def test_it_gives_the_top_class_in_f16_from_a_graph():
    model, x = load_resnet("cuda")
    made, graph, given = (
        optimize(model, "inference").half(),
        torch.cuda.CUDAGraph(),
        torch.zeros_like(x).half(),
    )
    made(given)
    with torch.cuda.graph(graph):
        y = made(given)
    given.copy_(x)
    graph.replay()
    assert torch.equal(y, made(given))
    assert torch.equal(y[:2].argmax(1), model(x[:2]).argmax(1))


def test_it_keeps_its_top_class_in_s8(device):
    model, x = load_resnet(device)
    made, samples = optimize(model, "inference"), {}
    layers = {name: layer for name, layer in made.named_modules() if isinstance(layer, FusedConv)}
    for layer in layers.values():
        layer.register_forward_pre_hook(lambda layer, inputs: samples.update({layer: inputs[0]}))
    made(x)
    for name, layer in layers.items():
        made.set_submodule(name, quantize(layer, samples[layer], "s8"))
    assert len(layers) == 20
    # The astronaut is of no class, and the model's two best guesses for her are within 0.04 of each other.
    assert torch.equal(made(x[:2]).argmax(1), model(x[:2]).argmax(1))


def train(model, steps, device="cpu"):
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for step in range(steps):
        images, labels = (part.to(device) for part in make_batch(step))
        optimiser.zero_grad()
        losses.append(nn.functional.cross_entropy(model(images), labels))
        losses[-1].backward()
        optimiser.step()
    return torch.stack(losses).detach()


def test_a_small_cnn_trains_to_pytorchs_loss(device):
    theirs, ours = (
        train(change(make_model().to(device)), 100, device) for change in (lambda one: one, optimize)
    )
    assert theirs[-10:].mean() < theirs[0] / 4
    assert_close(ours[-10:].mean(), theirs[-10:].mean(), rtol=0.02, atol=0)


def check_distributed(ranks, environment, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += [
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        ROOT / "examples" / "train_distributed.py",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    printed = output_of(*command, "--steps=2", "--save", folder / "gradients.pt", env=environment | loopback)
    train(model := make_model(), 2)
    expected = [one.grad for one in model.parameters()]
    assert_close(torch.load(folder / "gradients.pt"), expected, rtol=1e-4, atol=1e-6)
    return printed


@pytest.mark.long
def test_two_ranks_get_one_processs_gradients(environment, tmp_path):
    assert "2 ranks on gloo" in check_distributed(2, environment | {"CUDA_VISIBLE_DEVICES": ""}, tmp_path)


@pytest.mark.gpu
def test_so_do_ranks_on_gpus(environment, tmp_path):
    assert "on nccl" in check_distributed(min(torch.cuda.device_count(), 2), environment, tmp_path)
