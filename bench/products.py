"""Our gradients and matrix products beside their peers. They are planned and timed as convolutions are."""

import contextlib
import dataclasses

import torch

from support.python.binding import Desc, Gradient, Plan

from . import convolution
from .layers import Layer, byte_count, bytes_per_us
from .operands import Pool, device_bytes
from .product_operands import GemmOperands, GradientOperands, ResultOperands
from .product_work import GemmWork, GradientWork, Product, describe_product
from .report import Row
from .timing import Replay, Side, race
from .work import Peer, Work


def our_side(name: str, plan: Plan, operands: ResultOperands) -> Side:
    stream, workspace = torch.cuda.current_stream().cuda_stream, device_bytes(plan.workspace_bytes)
    arguments = [operands.args(copy) for copy in range(operands.copies)]
    return Side(
        f"{name} ({plan.choice})", lambda i: plan.run(arguments[i], workspace.data_ptr(), stream), operands
    )


def operands_of(work: Work, pool: Pool, layer: Layer) -> ResultOperands:
    if isinstance(work, GradientWork):
        return GradientOperands(pool, layer, work.gradient)
    assert isinstance(work, GemmWork)
    assert isinstance(layer, Product)
    return GemmOperands(pool, layer, work)


def floor_us(work: Work, layer: Layer) -> float:
    gpu = torch.cuda.get_device_name()
    if isinstance(work, GradientWork) and work.gradient == Gradient.BIAS_GRADIENT:
        return byte_count(layer.y, work.dtype) / bytes_per_us(gpu)
    return layer.floor_us(work.dtype, gpu, work.math)


class Bench(convolution.Bench):
    def describe(self, work: Work, layer: Layer) -> Desc:  # type: ignore[override]
        return describe_product(self.device.library, work, layer)

    def row_of(self, work: Work, operands: ResultOperands) -> Row:
        layer = operands.layer
        with contextlib.ExitStack() as stack:
            sides = {} if work.peer == Peer.FLOOR else {"peer": operands.peer()}
            plans = self.our_plans(work, layer, stack)
            sides |= {name: our_side(name, plan, operands) for name, plan in plans.items()}
            rounds = convolution.QUICK_ROUNDS if self.default_only else convolution.ROUNDS
            times = dict(zip(sides, race([*map(Replay, sides.values())], rounds), strict=True))
        counted, floor = next(iter(plans.values())), floor_us(work, layer)
        peer = sides["peer"].name if "peer" in sides else work.peer.value
        return Row(
            layer.name,
            str(layer),
            floor,
            *(times.get("peer", floor), times.get("tuned"), times["default"], times.get("no overlap")),
            *(peer, counted.choice, plans["default"].choice, counted.workspace_bytes),
        )

    def run(self, name: str, work: Work, layers: list[Layer]) -> None:
        torch.cuda.empty_cache()
        self.compile_ahead(work, layers)
        pool = convolution.pool_for(work, layers)
        print(f"{'microseconds':40}   floor    peer   tuned default  no-PDL  ratio   best  choice")
        rows = self.results.rows[name] = []
        for layer in layers:
            try:
                rows.append(self.row_of(work, operands_of(work, pool, layer)))
                print(rows[-1])
            except convolution.FAILURES as error:
                self.results.fail(name, f"{layer.name}: {error}")
        if rows and rows[0].peer != "cuDNN":
            self.results.notes.append(f"the peer of {name} is {rows[0].peer}")


def beside(bench: convolution.Bench) -> Bench:
    """With the same device, settings and results."""
    return Bench(**{field.name: getattr(bench, field.name) for field in dataclasses.fields(bench)})
