"""Whole networks through warpknit.torch.optimize, beside PyTorch: channels-last, replayed from CUDA graphs.

It needs a GPU, PyTorch, torchvision and the warpknit package. Set WARPKNIT_TUNE=1 for tuned plans. Inference
is in f16, beside torch.compile with the batch norms folded. A training step is under bf16 autocast, and each
mode is held against the same mode. The status is 1 if an output is wrong."""

import argparse
import copy
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torchvision
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

import warpknit.torch

from .case_report import verdict
from .timing import bracket

Step = Callable[[], Sequence[Tensor]]
DEVICE = "cuda"
ROUNDS = 15
HOST_CALLS = 200
TOLERANCE = 0.05  # of the distance from the result in f32, as a share of that result's length


def _convolutions(inputs: int, outputs: int) -> nn.Module:
    pairs = [
        (nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs))
        for width in (inputs, outputs)
    ]
    return nn.Sequential(*pairs[0], nn.ReLU(), *pairs[1], nn.ReLU())


class UNet(nn.Module):  # type: ignore[misc]
    """Ronneberger's, with padding and batch norms."""

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512, 1024)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_convolutions, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(_convolutions(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 8, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped: list[Tensor] = []
        for block in self.down:
            skipped.append(block(nn.functional.max_pool2d(skipped[-1], 2) if skipped else x))
        x = skipped.pop()
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([skipped.pop(), widen(x)], 1))
        return self.head(x)


class _Mean(nn.Module):  # type: ignore[misc]
    """In place of adaptive pooling, behind which PyTorch 2.11 compiles ConvNeXt's gradients to zeros."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)


def _convnext() -> nn.Module:
    """With no random depth, so that the sides can be compared, and with blocks that count from the start."""
    model = torchvision.models.convnext_tiny(stochastic_depth_prob=0.0, layer_scale=0.1)
    model.avgpool = _Mean()
    return model


def _resnet() -> nn.Module:
    """Untrained, it would otherwise magnify every rounding."""
    model = torchvision.models.resnet50()
    for name, weight in model.named_parameters():
        if name.endswith("bn3.weight"):
            nn.init.constant_(weight, 0.1)
    return model


@dataclass(frozen=True)
class Row:
    make: Callable[[], nn.Module]
    batch: int
    trains: bool
    bar: float
    goal: float
    side: int = 224


ROWS = {
    "resnet50": Row(_resnet, 32, False, 1.2, 1.6),
    "resnet50-batch1": Row(_resnet, 1, False, 1.4, 2),
    "mobilenet_v2": Row(torchvision.models.mobilenet_v2, 32, False, 1.1, 1.6),
    "convnext_tiny": Row(_convnext, 32, False, 1.1, 1.6),
    "resnet50-training": Row(_resnet, 64, True, 1.05, 1.3),
    "convnext_tiny-training": Row(_convnext, 64, True, 1, 1.3),
    "unet-training": Row(UNet, 8, True, 1, 1.3, side=256),
}


def training_step(model: nn.Module, x: Tensor, autocast: bool = True) -> Step:
    """It gives a sample's output and the first layer's gradient. The rate is 0, so all steps agree."""
    optimiser, first = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9), next(model.parameters())

    def step() -> list[Tensor]:
        optimiser.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, autocast, cache_enabled=False):
            y = model(x)
            loss = nn.functional.cross_entropy(y, y.new_zeros(y[:, 0].shape, dtype=torch.long))
        loss.backward()
        optimiser.step()
        return [y[0].detach(), first.grad]

    return step


def inference_step(model: nn.Module, x: Tensor) -> Step:
    return lambda: [model(x)]


def sides_of(row: Row, compiles: bool) -> tuple[Sequence[Tensor], dict[str, Step]]:
    """The result in f32, and each side's step."""
    torch.manual_seed(0)
    model = row.make().to(DEVICE, memory_format=torch.channels_last)
    x = torch.randn(row.batch, 3, row.side, row.side, device=DEVICE).contiguous(
        memory_format=torch.channels_last
    )
    if row.trains:
        expected = training_step(model, x, autocast=False)()
        models = {"PyTorch": model, "warpknit": warpknit.torch.optimize(copy.deepcopy(model))}
    else:
        torch.optim.swa_utils.update_bn([torch.randn_like(x[:1].expand(8, -1, -1, -1))], model)
        expected, x = [model.eval().requires_grad_(False)(x)], x.half()
        folded = fuse(model).requires_grad_(False).to(memory_format=torch.channels_last)
        models = {"PyTorch": folded.half(), "warpknit": warpknit.torch.optimize(model, "inference").half()}
    if compiles:
        models |= {f"compiled {name}": torch.compile(one, dynamic=False) for name, one in models.items()}
    make_step = training_step if row.trains else inference_step
    return expected, {name: make_step(one, x) for name, one in models.items()}


def captured(step: Step) -> tuple[Callable[[], None], Sequence[Tensor]]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        result = step()
    torch.cuda.synchronize()
    return graph.replay, result


def distances(results: Sequence[Tensor], expected: Sequence[Tensor]) -> list[float]:
    return [
        float((one.float() - each).norm() / each.norm()) for one, each in zip(results, expected, strict=True)
    ]


def are_right(ours: Sequence[float], pytorchs: Sequence[float]) -> bool:
    """Each result by itself, since rounding moves a first layer's gradient far more than an output."""
    return all(one <= max(TOLERANCE, 1.5 * theirs) for one, theirs in zip(ours, pytorchs, strict=True))


def ratios(row: Row, times: dict[str, float]) -> dict[str, float]:
    if row.trains:
        modes = [mode for mode in ("", "compiled ") if f"{mode}PyTorch" in times]
        return {mode.strip() or "eager": times[f"{mode}PyTorch"] / times[f"{mode}warpknit"] for mode in modes}
    ours = min(time for name, time in times.items() if "warpknit" in name)
    return {"over torch.compile": times["compiled PyTorch"] / ours} if "compiled PyTorch" in times else {}


def measure(name: str, row: Row, compiles: bool) -> bool:
    """False if one of our results is wrong."""
    torch.compiler.reset()
    expected, steps = sides_of(row, compiles)
    graphs = {side: captured(step) for side, step in steps.items()}
    events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {side: [] for side in graphs}
    for _ in range(ROUNDS):
        for side, (replay, _) in graphs.items():
            events[side].append(bracket(replay))
    torch.cuda.synchronize()
    times = {
        side: 1e3 * statistics.median(a.elapsed_time(b) for a, b in pairs) for side, pairs in events.items()
    }
    errors = {side: distances(result, expected) for side, (_, result) in graphs.items()}
    print(name)
    for side, taken in times.items():
        print(f"  {side:18}{taken:10.1f} us; from f32:", *(f"{error:.1e}" for error in errors[side]))
    for mode, ratio in ratios(row, times).items():
        found = verdict(ratio >= row.bar, ratio >= row.goal)
        print(f"  {mode}: {ratio:.2f} against {row.bar}/{row.goal}: {found}")
    return all(are_right(errors[side], errors["PyTorch"]) for side in errors if "warpknit" in side)


def measure_host() -> None:
    """One eager call on a layer so small that the GPU keeps up, without and with autograd."""
    shapes = (1, 8, 8, 32), (32, 3, 3, 32)
    x, w = (torch.randn(shape, device=DEVICE).half().permute(0, 3, 1, 2) for shape in shapes)
    calls = nn.functional.conv2d, warpknit.torch.functional.conv2d
    for name, weight in (("host", w), ("host, recorded for autograd", nn.Parameter(w))):
        times: tuple[list[float], ...] = [], []
        for _ in range(ROUNDS):
            for call, taken in zip(calls, times, strict=True):
                start = time.perf_counter()
                for _ in range(HOST_CALLS):
                    y = call(x, weight, None, 1, 1)
                taken.append((time.perf_counter() - start) / HOST_CALLS * 1e6)
                y.cpu()
        theirs, ours = map(statistics.median, times)
        found = verdict(ours <= 1.25 * theirs, ours <= theirs / 2)
        print(f"{name}: {ours:.1f} us beside {theirs:.1f}, {ours / theirs:.2f} against 1.25/0.5: {found}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m bench.networks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"host, {', '.join(ROWS)}; all by default")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes minutes"
    )
    arguments, all_right = parser.parse_args(), True
    for name in set(arguments.rows) - {"host", *ROWS}:
        parser.error(f"there is no row {name}")
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, "cuDNN", torch.backends.cudnn.version())
    for name in arguments.rows or ["host", *ROWS]:
        try:
            if name == "host":
                measure_host()
            elif not measure(name, ROWS[name], not arguments.no_compile):
                print(f"FAILED {name}: a result is wrong")
                all_right = False
        except Exception:  # the other rows are still worth having
            print(f"FAILED {name}: {traceback.format_exc()}")
            all_right = False
        sys.stdout.flush()
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
