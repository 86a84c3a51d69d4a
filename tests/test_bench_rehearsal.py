"""The benchmark's sections on shrunken layers and the CPU, where PyTorch is installed.

Our side, the operands and the checks are the real ones. Graphs, events and cuDNN are stood in for."""

import dataclasses
from types import SimpleNamespace

import pytest

from bench.report import Results, summary
from bench.work import WORK

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.pytorch

from bench import convolution, operands  # noqa: E402


class Graph:
    """Nothing is recorded, so a replay is a call for each copy of the latest side."""

    def capture_begin(self, capture_error_mode):
        self.side = Graph.latest

    def capture_end(self):
        pass

    def replay(self):
        for copy in range(self.side.operands.copies):
            self.side.call(copy)


def event(enable_timing):
    return SimpleNamespace(record=lambda: None, synchronize=lambda: None, elapsed_time=lambda end: 1.0)


def rough_us(side):
    Graph.latest = side
    return 1e6


def cudnn_convolution(x, w, pad, stride, dilation, *, groups, out, **settings):
    out.copy_(
        torch.convolution(x.float(), w.float(), None, stride, pad, dilation, False, [0] * len(pad), groups)
    )


@pytest.fixture
def bench(cpu, monkeypatch):
    cuda = {
        "CUDAGraph": Graph,
        "Event": event,
        "synchronize": lambda: None,
        "get_device_name": lambda: "H100",
    }
    for name, stand_in in (cuda | {"current_stream": lambda: SimpleNamespace(cuda_stream=0)}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch, "cudnn_convolution", cudnn_convolution)
    monkeypatch.setattr("bench.timing.rough_us", rough_us)
    monkeypatch.setattr(operands, "DEVICE", "cpu")
    monkeypatch.setattr(operands, "ROTATED_BYTES", 0)
    monkeypatch.setattr(operands, "CHECKED_ELEMENTS", 5000)
    monkeypatch.setattr(convolution, "ROUNDS", 1)
    stand_in = SimpleNamespace(pool=None, side=lambda layer: None)  # for cuDNN's int8
    return convolution.Bench(cpu.device, 2, 0, False, Results(), stand_in)


def shrunken(layer):
    groups, taps = min(layer.groups, 3), [min(size, 5) for size in layer.w[1:-1]]
    image = [
        (size - 1) * gap + 4 + axis for axis, (size, gap) in enumerate(zip(taps, layer.dilation, strict=True))
    ]
    c, k = min(layer.w[-1], 6), min(layer.w[0] // layer.groups, 4)
    return dataclasses.replace(layer, x=(min(layer.x[0], 3), *image, c * groups), w=(k * groups, *taps, c))


@pytest.mark.parametrize("default_only", [False, True])
@pytest.mark.parametrize("name", sorted(WORK.keys() - {"s8"}))
def test_a_section_runs_and_its_outputs_are_right(bench, name, default_only, monkeypatch, tmp_path):
    monkeypatch.setenv("WARPKNIT_TUNING_FILE", str(tmp_path / "tuning.txt"))
    work = dataclasses.replace(WORK[name], pin=WORK[name].pin and "family=conv_cpu")
    layers = list({dataclasses.replace(one, name=""): one for one in map(shrunken, work.layers())}.values())
    bench.default_only = default_only
    bench.run(name, work, layers)
    assert (bench.results.failures, bench.results.notes) == ({}, [])
    assert len(bench.results.rows[name]) == len(layers)
    for row in bench.results.rows[name]:
        assert (row.tuned_us is not None) == (work.tuned and not default_only)
        assert (row.best_peer_us is not None) == (work.both_layouts and not default_only)
    assert f"\n{name} " in summary(bench.results)


def test_a_wrong_output_fails_its_layer(bench, monkeypatch):
    monkeypatch.setattr(torch, "cudnn_convolution", lambda *given, out, **settings: out.zero_())
    bench.run("mixed", WORK["mixed"], [shrunken(WORK["mixed"].layers()[0])])
    assert "stem7x7: cuDNN: " in bench.results.failures["mixed"][0]
