"""The networks' benchmark on the CPU and on small images. Graphs and events are stood in for."""

import dataclasses
import sys
from types import SimpleNamespace

import pytest
import torch

from bench import networks


@pytest.fixture
def run(monkeypatch, capsys):
    event = SimpleNamespace(elapsed_time=lambda end: 1.0)
    rows = {name: dataclasses.replace(row, batch=2, side=32) for name, row in networks.ROWS.items()}
    rows["unet-training"] = dataclasses.replace(rows["unet-training"], make=lambda: networks.UNet((8, 16)))
    stand_ins = {"captured": lambda step: (None, step()), "bracket": lambda work: (event, event)}
    for name, value in (stand_ins | {"DEVICE": "cpu", "ROUNDS": 1, "HOST_CALLS": 1, "ROWS": rows}).items():
        monkeypatch.setattr(networks, name, value)
    for name in ("synchronize", "get_device_name"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["networks", *arguments])
        return networks.main(), capsys.readouterr().out

    return run


def test_a_rehearsal(run):
    status, printed = run("host", "mobilenet_v2", "unet-training", "--no-compile")
    assert status == 0, printed
    assert (printed.count("from f32"), printed.count("against 1.25/0.5")) == (4, 2)
    assert "eager: 1.00 against 1/1.3: bar" in printed


def test_a_wrong_result_fails_the_run(run, monkeypatch):
    monkeypatch.setattr(networks.warpknit.torch, "optimize", lambda model: networks.UNet((8, 16)))
    status, printed = run("unet-training", "--no-compile")
    assert (status, "FAILED unet-training: a result is wrong" in printed) == (1, True)


def test_like_is_held_against_like():
    times = {"PyTorch": 12, "warpknit": 6, "compiled PyTorch": 9, "compiled warpknit": 3}
    assert networks.ratios(networks.ROWS["unet-training"], times) == {"eager": 2, "compiled": 3}
    assert networks.ratios(networks.ROWS["resnet50"], times) == {"over torch.compile": 3}
